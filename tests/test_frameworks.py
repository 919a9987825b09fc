"""The real frameworks, on the main studies at full size."""

import json

import numpy as np
import pytest

import samefit
from samefit.errors import ExitStatus

NEURAL = ["jax", "keras", "torch"]
ALL = [*NEURAL, "statsmodels"]
STUDIES = ["logistic", "tanh", "tanh-features", "deviance", "softmax"]


@pytest.fixture(scope="module")
def full_size():
    """PyTorch's compiler is slow, so it fits two more logistic studies eagerly."""
    runs = [
        samefit.run(STUDIES, impl="jax,keras,statsmodels", device="cpu", out=None),
        samefit.run(impl="torch", device="cpu", out=None),
        samefit.run("tanh-features,deviance", impl="torch", mode="stock", device="cpu", out=None),
    ]
    return {(it.cell.study, it.cell.impl, it.cell.method): it for run in runs for it in run.cells}


def optimum(results, study, impl):
    result = results[study, impl, "mle"]
    assert result.status == "passed", result.reason
    return result.verdict


@pytest.mark.parametrize("impl", ALL)
@pytest.mark.parametrize("study", ["logistic", "tanh", "tanh-features", "deviance"])
def test_mle_matches_r(full_size, r_answers, study, impl):
    verdict, expected = optimum(full_size, study, impl), r_answers[study]
    errors = np.subtract(verdict.estimate, expected["estimate"]) / expected["std_error"]
    assert np.abs(errors).max() < 0.001
    assert verdict.accuracy == expected["accuracy"]


@pytest.mark.parametrize("impl", NEURAL)
def test_softmax_mle_matches_statsmodels(full_size, impl):
    ours, classical = (optimum(full_size, "softmax", name) for name in (impl, "statsmodels"))
    errors = np.subtract(ours.estimate, classical.estimate) / classical.std_error
    assert np.abs(errors).max() < 0.001


@pytest.mark.parametrize("impl", NEURAL)
@pytest.mark.parametrize("study", STUDIES)
def test_sgd_keeps_the_path_and_recovers_the_truth(full_size, study, impl):
    result = full_size[study, impl, "sgd"]
    recovery = "skipped" if study == "tanh-features" else "passed"
    statuses = [check.status for check in result.verdict.checks]
    assert statuses == ["passed", recovery, "passed"] + ["passed"] * (study == "deviance"), (
        result.reason
    )


def test_every_time_has_its_evidence(full_size):
    for result in full_size.values():
        if result.cell.impl in NEURAL:
            evidence = result.evidence
            assert (evidence.weights_on, evidence.matmul) == ("cpu", "full")
            assert (evidence.steady_compiles, evidence.gpu) == (0, None)


@pytest.mark.usefixtures("full_size")
def test_a_new_seed_finds_pytorch_s_code_on_disk():
    run = samefit.run("logistic", impl="torch", device="cpu", seed=3, out=None)
    assert [result.timing.compile_cache for result in run.cells] == ["warm", "warm"]


def test_without_a_compiler_only_tuned_pytorch_is_lost(samefit_command, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    status, out, _ = samefit_command(
        "run logistic --impl torch --mode stock,tuned --device cpu --rows 2000 --json"
    )
    cells = json.loads(out)["cells"]
    assert status == ExitStatus.NO_VERDICT
    assert [cell["status"] for cell in cells] == ["passed", "error"] * 2
    assert "C++ compiler" in cells[1]["reason"]
    assert "--mode stock" in cells[1]["reason"]

    status, out, _ = samefit_command("doctor --json")
    found = json.loads(out)["implementations"]
    assert status == ExitStatus.OK
    assert all("cpu" in found[impl]["devices"] for impl in ALL)
    assert "no-such-compiler" in found["torch"]["advice"][0]
