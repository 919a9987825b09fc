"""The real frameworks, in each mode and dtype, on awkward numbers of rows."""

from importlib.metadata import version

import pytest
from packaging.version import Version

import samefit

pytestmark = pytest.mark.variants

NEURAL = ["jax", "keras", "torch"]


OPTIONS = {"dtype": "float32,float64", "rows": 5555, "seed": 42, "device": "cpu", "out": None}


def assert_all_pass(run, count):
    assert [(it.status, it.reason) for it in run.cells] == [("passed", None)] * count


@pytest.mark.parametrize(
    ("impl", "mode"),
    [
        ("jax", "stock,tuned"),
        ("keras", "stock,tuned"),
        ("torch", "stock"),
        pytest.param("torch", "tuned", marks=pytest.mark.slow),  # Sixteen compiles.
    ],
)
def test_every_variant_passes(impl, mode):
    """The rows leave a short last batch. tanh covers all that the logistic studies use."""
    run = samefit.run("tanh,softmax", impl=impl, mode=mode, **OPTIONS)
    assert_all_pass(run, 8 * len(mode.split(",")))


def test_tuned_pytorch_takes_a_short_batch_in_float64():
    options = OPTIONS | {"dtype": "float64"}
    assert_all_pass(samefit.run("softmax", impl="torch", method="sgd", **options), 1)


@pytest.mark.parametrize("impl", ["jax", "keras", pytest.param("torch", marks=pytest.mark.slow)])
def test_fewer_rows_than_one_batch(impl):
    options = {"method": "sgd", "mode": "stock,tuned", "device": "cpu", "rows": 7, "out": None}
    assert_all_pass(samefit.run("softmax", impl=impl, **options), 2)


def test_keras_on_its_other_back_ends():
    options = {"rows": 2345, "device": "cpu", "out": None}
    runs = [
        samefit.run("tanh,softmax", impl="keras-jax", mode="stock,tuned", **options),
        samefit.run(
            "softmax", impl="keras-torch", mode="stock", dtype="float32,float64", **options
        ),
    ]
    outcomes = [(result.status, result.reason) for run in runs for result in run.cells]
    assert outcomes == [("passed", None)] * 12


@pytest.mark.skipif(
    Version(version("keras")) < Version("3.16"), reason="below the keras-torch extra's lower bound"
)
def test_tuned_keras_on_pytorch():
    options = {"method": "sgd", "rows": 2000, "device": "cpu", "out": None}
    [result] = samefit.run("logistic", impl="keras-torch", **options).cells
    assert (result.status, result.reason) == ("passed", None)


def test_wide_is_judged_on_its_path_and_predictions():
    """These are also the only layers that tuned fits compute as matrix products."""
    run = samefit.run("wide", impl=NEURAL, device="cpu", rows=1000, out=None)
    assert [result.status for result in run.cells] == ["passed"] * 3 + ["skipped"] * 3
    for result in run.cells[:3]:
        assert [check.status for check in result.verdict.checks] == ["passed", "skipped", "passed"]
        assert result.verdict.estimate == ()
        losses = result.diagnostics.loss_by_epoch
        assert losses[-1] < losses[0] - 0.05


def test_determinism_is_switched_on_and_costed():
    run = samefit.run(
        "softmax", impl=NEURAL, method="sgd", mode="stock", rows=1500, deterministic=True, out=None
    )
    for result in run.cells:
        assert result.cell.deterministic
        assert result.evidence.bit_identical, result.reason
        assert result.cost.plain_seconds > 0


def test_no_framework_falls_back_from_a_card_that_it_cannot_use(nvml):
    """This also starts each framework with its GPU switches, which an unknown flag would abort."""
    run = samefit.run("logistic", impl=NEURAL, method="sgd", device="gpu", out=None)
    assert [(r.status, "sees no GPU" in r.reason) for r in run.cells] == [("error", True)] * 3
    switches = {worker.impl: worker.switches for worker in run.environment.workers}
    assert switches["jax"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert switches["jax"]["JAX_DEFAULT_MATMUL_PRECISION"] == "highest"
    assert switches["keras"]["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
