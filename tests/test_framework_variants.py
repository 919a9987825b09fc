"""The real frameworks, in each mode and dtype, on awkward numbers of rows."""

import pytest

import samefit

NEURAL = ["jax", "keras", "torch"]


@pytest.fixture(scope="module")
def every_variant():
    """The rows leave a short last batch. tanh covers all that the logistic studies use."""
    options = {"mode": "stock,tuned", "dtype": "float32,float64", "rows": 5555, "seed": 42}
    run = samefit.run("tanh,softmax", impl=NEURAL, device="cpu", out=None, **options)
    return {str(result.cell): result for result in run.cells}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("mode", ["stock", "tuned"])
@pytest.mark.parametrize("method", ["sgd", "mle"])
@pytest.mark.parametrize("impl", NEURAL)
@pytest.mark.parametrize("study", ["tanh", "softmax"])
def test_every_variant_passes(every_variant, study, impl, method, mode, dtype):
    result = every_variant[f"{study} {impl} {method} {mode} cpu {dtype}"]
    assert result.status == "passed", result.reason


def test_fewer_rows_than_one_batch():
    run = samefit.run(
        "softmax", impl=NEURAL, method="sgd", mode="stock,tuned", device="cpu", rows=7, out=None
    )
    assert [(result.status, result.reason) for result in run.cells] == [("passed", None)] * 6


def test_keras_on_its_other_back_ends():
    options = {"rows": 2345, "device": "cpu", "out": None}
    runs = [
        samefit.run("tanh,softmax", impl="keras-jax", mode="stock,tuned", **options),
        samefit.run(
            "softmax", impl="keras-torch", mode="stock", dtype="float32,float64", **options
        ),
        samefit.run("logistic", impl="keras-torch", method="sgd", **options | {"rows": 2000}),
    ]
    outcomes = [(result.status, result.reason) for run in runs for result in run.cells]
    assert outcomes == [("passed", None)] * 13


def test_wide_is_judged_on_its_path_and_predictions():
    """These are also the only layers that tuned fits compute as matrix products."""
    run = samefit.run("wide", impl=NEURAL, device="cpu", rows=1000, out=None)
    assert [result.status for result in run.cells] == ["passed"] * 3 + ["skipped"] * 3
    for result in run.cells[:3]:
        assert [check.status for check in result.verdict.checks] == ["passed", "skipped", "passed"]
        assert result.verdict.estimate == ()
        losses = result.diagnostics["loss_by_epoch"]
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
    switches = {worker["impl"]: worker["switches"] for worker in run.environment["workers"]}
    assert switches["jax"]["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert switches["jax"]["JAX_DEFAULT_MATMUL_PRECISION"] == "highest"
    assert switches["keras"]["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
