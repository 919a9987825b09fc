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


def test_no_framework_falls_back_from_a_missing_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = samefit.run("logistic", impl=NEURAL, method="sgd", device="gpu", out=None)
    assert [(r.status, "sees no gpu" in r.reason) for r in run.cells] == [("error", True)] * 3
