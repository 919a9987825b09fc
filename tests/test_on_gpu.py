"""The real frameworks on a real card. `make gpu` runs these."""

from importlib.util import find_spec

import numpy as np
import pynvml
import pytest

import samefit
from samefit import registry, settings
from samefit.gpu.cards import find_card, why_no_gpu

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["jax", "keras", "torch", "keras-jax", "keras-torch"])
def on_gpu(request, users_environment):
    """Runs one implementation, and requires every cell that applies to pass."""

    def run(studies, **options):
        results = samefit.run(studies, impl=request.param, device="gpu", out=None, **options).cells
        tried = [result for result in results if result.status != "skipped"]
        assert tried
        assert {str(r.cell): r.reason for r in tried if r.status != "passed"} == {}
        return tried

    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES")
        for name, value in users_environment.items():
            patch.setenv(name, value)
        if cause := why_no_gpu():
            (pytest.fail if settings.gpu_is_required() else pytest.skip)(cause)
        if registry.not_installed(request.param, registry.load_implementation(request.param)):
            pytest.skip(f"{request.param} is not installed")
        yield run


def test_each_mode_and_dtype_passes_with_its_evidence(on_gpu):
    options = {"mode": "stock,tuned", "dtype": "float32,float64", "rows": 5555}
    for result in on_gpu("softmax", **options):
        evidence, gpu = result.evidence, result.evidence.gpu
        assert (evidence.weights_on, evidence.matmul, evidence.steady_compiles) == (
            "gpu",
            "full",
            0,
        )
        assert gpu.uuid == find_card("gpu").uuid
        assert gpu.peak_memory_bytes > 0
        assert gpu.framework_cuda


def test_mle_matches_r(on_gpu, r_answers):
    for result in on_gpu("logistic,tanh", method="mle"):
        expected = r_answers[result.cell.study]
        errors = np.subtract(result.verdict.estimate, expected["estimate"]) / expected["std_error"]
        assert np.abs(errors).max() < 0.001


def test_tf32_costs_accuracy_and_determinism_holds(on_gpu):
    has_tf32 = pynvml.nvmlDeviceGetCudaComputeCapability(find_card("gpu").handle) >= (8, 0)
    precision = "tf32" if has_tf32 else "full"
    [result] = on_gpu("wide", rows=5000, precision=precision, deterministic=True)
    assert result.evidence.bit_identical
    assert result.evidence.matmul == precision
    assert (result.cost.gap > 10 * result.cost.plain_gap) == has_tf32


def test_the_card_is_not_preallocated(on_gpu):
    card, held = find_card("gpu"), []

    def note_memory(step):
        held.append(pynvml.nvmlDeviceGetMemoryInfo(card.handle).used)

    on_gpu("logistic", rows=2000, progress=note_memory)
    assert max(held) - held[0] < max(2 * 2**30, card.memory_bytes() / 10)


def test_a_sweep_s_batches_and_bayes_pass_on_the_card(on_gpu, request):
    impl = request.node.callspec.params["on_gpu"]
    swept = samefit.sweep(impl=impl, method="sgd", device="gpu", seeds=5, rows=5555, out=None)
    assert swept.cells[0].counts == {"passed": 5}, swept.cells[0].reason
    if impl == "jax" and find_spec("blackjax") and find_spec("arviz_stats"):
        [result] = on_gpu("biopsy", method="bayes")
        assert result.evidence.weights_on == "gpu"
