"""The real frameworks on a real GPU. `make gpu` and the campaign run these.

With `--device=cpu` they are rehearsed: all but the assertions about the GPU itself still run.
"""

from importlib.util import find_spec

import numpy as np
import pynvml
import pytest

import samefit
from samefit.engine import registry, settings
from samefit.engine.gpus import find_gpu, why_no_gpu

pytestmark = pytest.mark.gpu

TORCH_FUNCTION = """
import os
import torch

def fit(problem):
    device = "cuda" if os.environ["CUDA_VISIBLE_DEVICES"] and {on_gpu} else "cpu"
    arrays = problem.x, problem.y, *problem.weights
    x, y, w, b = (torch.tensor(array, device=device) for array in arrays)
    for rows in problem.batches:
        rows = torch.tensor(rows, device=device)
        errors = torch.sigmoid(x[rows] @ w + b) - y[rows, None]
        w = w - problem.recipe.learning_rate * x[rows].T @ errors / len(rows)
        b = b - problem.recipe.learning_rate * errors.mean(0)
    return [w.cpu(), b.cpu()]
"""


def is_forbidden(evidence):
    """Whether the host forbids profiling. Any other reason for having no profile is a fault."""
    return "lets the profiler see no kernel" in (evidence.why_not_profiled or "")


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("impl")
    names = [chosen] if chosen else ["jax", "keras", "torch", "keras-jax", "keras-torch"]
    metafunc.parametrize("impl", names, scope="module")


@pytest.fixture(scope="module")
def device(pytestconfig, users_environment, impl):
    """The device to test on, with the user's own environment variables back in force."""
    device = pytestconfig.getoption("device")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES")
        for name, value in users_environment.items():
            patch.setenv(name, value)
        if device != "cpu" and (cause := why_no_gpu()):
            (pytest.fail if settings.gpu_is_required() else pytest.skip)(cause)
        if registry.not_installed(impl, registry.load_implementation(impl)):
            pytest.skip(f"{impl} is not installed")
        yield device


@pytest.fixture
def run(pytestconfig, impl, device):
    """Runs the implementation, and requires every cell that applies to pass."""

    def run(studies, **options):
        where = {"impl": impl, "device": device, "out": pytestconfig.getoption("runs")}
        where["timeout"] = 150  # So that one hang leaves time for the other tests.
        tried = [
            it for it in samefit.run(studies, **where | options).cells if it.status != "skipped"
        ]
        assert tried
        assert {str(it.cell): it.reason for it in tried if it.status != "passed"} == {}
        return tried

    return run


def test_each_mode_and_dtype_passes_with_its_evidence(run, device):
    options = {"mode": "stock,tuned", "dtype": "float32,float64", "rows": 5555}
    for result in run("softmax", **options):
        evidence, gpu = result.evidence, result.evidence.gpu
        assert (evidence.matmul, evidence.steady_compiles) == ("full", 0)
        assert evidence.why_flags_dropped is None
        if device != "cpu":
            assert (evidence.weights_on, gpu.uuid) == ("gpu", find_gpu(device).uuid)
            assert gpu.peak_memory_bytes > 0
            assert gpu.framework_cuda
            assert is_forbidden(evidence) or evidence.profile.device_seconds, evidence.warnings


def test_mle_matches_r(run, r_answers):
    for result in run("logistic,tanh", method="mle"):
        expected = r_answers[result.cell.study]
        errors = np.subtract(result.verdict.estimate, expected["estimate"]) / expected["std_error"]
        assert np.abs(errors).max() < 0.001


def test_tf32_costs_accuracy_and_determinism_holds(run, device):
    has_tf32 = device != "cpu" and find_gpu(device).compute_capability() >= (8, 0)
    precision = "tf32" if has_tf32 else "full"
    [result] = run("wide", rows=5000, precision=precision, deterministic=True)
    assert result.evidence.bit_identical
    assert result.evidence.matmul == precision
    assert (result.cost.gap > 10 * result.cost.plain_gap) == has_tf32


def test_the_gpu_is_not_preallocated(run, device):
    if device == "cpu":
        pytest.skip("a rehearsal has no GPU memory")
    card, held = find_gpu(device), []

    def note_memory(step):
        held.append(pynvml.nvmlDeviceGetMemoryInfo(card.handle).used)

    run("logistic", rows=2000, mode="stock", progress=note_memory)
    assert max(held) - held[0] < max(2 * 2**30, card.memory_bytes() / 4)


def test_a_sweep_passes(impl, device):
    swept = samefit.sweep(impl=impl, method="sgd", device=device, seeds=5, rows=5555, out=None)
    assert swept.cells[0].counts == {"passed": 5}, swept.cells[0].reason


def test_bayes_passes(run, impl, device):
    if impl != "jax":
        pytest.skip("only jax has bayes")
    if not (find_spec("blackjax") and find_spec("arviz_stats")):
        pytest.skip("bayes needs blackjax and arviz-stats")
    [result] = run("biopsy", method="bayes")
    assert result.evidence.weights_on == device.partition(":")[0]


def test_a_comparison_finds_the_same_answer(impl, device):
    if impl != "jax":
        pytest.skip("a comparison is the same for every implementation")
    pytest.importorskip("msgspec")
    options = {"impl": impl, "method": "sgd", "device": device, "budget": 1, "out": None}
    [cell] = samefit.compare("current", "current", "logistic", **options).cells
    assert (cell.status, cell.answer) == ("passed", "same"), cell.reason
    assert device == "cpu" or cell.new.warnings or cell.new.profile.device_seconds


def test_a_function_gets_a_gpu_time_only_if_it_uses_the_gpu(
    run, impl, device, tmp_path, monkeypatch
):
    if impl != "torch":
        pytest.skip("the function is written in PyTorch")
    for on_gpu in True, False:
        (tmp_path / f"{on_gpu}.py").write_text(TORCH_FUNCTION.format(on_gpu=on_gpu))
        if python := settings.own_interpreter(impl):
            monkeypatch.setenv(settings.interpreter_setting(f"{tmp_path}/{on_gpu}.py:fit"), python)
    [honest] = run("logistic", impl=f"{tmp_path}/True.py:fit", rows=2000)
    if device != "cpu" and not is_forbidden(honest.evidence):
        assert honest.evidence.profile.device_seconds
        options = {"impl": f"{tmp_path}/False.py:fit", "device": device, "rows": 2000, "out": None}
        assert "it claims the GPU" in samefit.run(**options).cells[0].reason
