"""`samefit diff`, `assert_same_fit` and `replay`, on NumPy code."""

import json
import re
import time
import tomllib
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import samefit
from samefit.errors import ExitStatus
from samefit.oracles.dense.diff.causes.catalogue import CAUSES, UNLISTED
from samefit.testing import assert_same_fit
from tests.conftest import ROOT
from tests.functions import write_function


def by_hand(problem, rate=lambda step, right: right, pull=lambda gradient: gradient):
    kernel, bias = problem.weights
    for step, rows in enumerate(problem.batches, start=1):
        x, size = problem.x[rows], rate(step, problem.recipe.learning_rate)
        residual = 1 / (1 + np.exp(-(x @ kernel + bias))) - problem.y[rows, None].astype(x.dtype)
        kernel = kernel - size * pull(x.T @ residual / len(rows))
        bias = bias - size * pull(residual.mean(axis=0))
    return [kernel, bias]


def at_rate(rate):
    return partial(by_hand, rate=rate)


diff = partial(samefit.diff, rows=4000, batch_size=100, epochs=5, out=None)


@settings(max_examples=10)
@given(st.integers(1, 195), st.floats(0.1, 0.9), st.integers(0, 1000))
def test_a_changed_rate_is_found_at_its_step_with_its_size(onset, share, seed):
    found = diff(at_rate(lambda step, right: right * share if step >= onset else right), seed=seed)
    assert (found.same, found.first_step, found.cause) == (False, onset, "learning-rate")
    assert found.fitted == pytest.approx([0.4 * share], rel=1e-3)


def with_residuals(residuals):
    def fit(problem):
        kernel, bias = problem.weights
        for rows in problem.batches:
            x, y = problem.x[rows], problem.y[rows, None].astype(kernel.dtype)
            step = problem.recipe.learning_rate * residuals(x @ kernel + bias, y) / len(rows)
            kernel, bias = kernel - x.T @ step, bias - step.sum(axis=0)
        return [kernel, bias]

    return fit


@pytest.mark.parametrize(
    ("study", "residuals", "words"),
    [
        ("biopsy", lambda z, y: (expit(z) - y) * (abs(z) < 16.118), "clipped or rounded"),
        ("biopsy", lambda z, y: 2 * (expit(z) - y) * expit(z) * expit(-z), "a squared error"),
        ("biopsy", lambda z, y: 3 * (expit(z) - y) * expit(z) * expit(-z), "no known cause"),
        ("biopsy", lambda z, y: (expit(z) - y) * (abs(z) < 12), "no known cause"),
        ("linear", lambda z, y: 2 * (z - y), "not halved"),
    ],
)
def test_another_loss_gets_no_listed_cause_even_from_a_saturated_start(study, residuals, words):
    found = samefit.diff(with_residuals(residuals), study=study, out=None)
    assert (found.same, found.cause, words in found.explanation) == (False, None, True)


@pytest.mark.parametrize("fault", [0.01, np.nan])
def test_the_weight_that_is_named_is_not_one_of_a_softmax_s_harmless_shift(fault):
    right = with_residuals(lambda z, y: softmax(z, axis=1) - (y == np.arange(z.shape[1])))

    def shifted(problem):
        kernel, bias = right(problem)
        return [kernel + 0.5, bias + np.array([0, fault, 0, 0, 0], bias.dtype)]

    found = diff(shifted, study="softmax")
    assert (found.first_step, found.weight) == (1, "b1[1]")


def test_a_function_may_be_named_reference():
    def reference(problem):
        return by_hand(problem, rate=lambda step, right: right / 2)

    for sides in ([reference], [by_hand, reference]):
        assert (diff(*sides).cause, diff(*sides).strayed) == ("learning-rate", ["reference"])


def test_a_fault_that_has_healed_by_the_end_is_found():
    skipping = at_rate(lambda step, right: right * (step != 150))
    found = samefit.diff(skipping, out=None)
    assert (found.first_step, found.cause, found.layer) == (150, "dropped-batch", 1)
    assert "epoch 2, batch 50" in found.explanation


def test_a_short_batch_tells_a_summed_loss_from_a_larger_rate():
    larger = diff(at_rate(lambda step, right: right * 100), learning_rate=0.01)
    assert (larger.cause, larger.coinciding) == ("learning-rate", [])
    assert "learning rate 1, not 0.01" in larger.explanation


def test_a_faint_fault_is_named_in_float64():
    def backwards(problem):
        return by_hand(replace(problem, batches=problem.batches[::-1]))

    found = diff(backwards, learning_rate=0.005, epochs=20)
    assert (found.cause, "float64" in found.explanation) == ("batch-order", True)


def test_tf32_is_recognised():
    def truncated(array):
        return (array.astype("float32").view("uint32") & 0xFFFFE000).view("float32")

    def on_tensor_cores(problem):
        kernel, bias = problem.weights
        for rows in problem.batches:
            x, rate = truncated(problem.x[rows]), problem.recipe.learning_rate
            chances = 1 / (1 + np.exp(-(x @ truncated(kernel) + bias)))
            residual = ((chances - problem.y[rows, None]) / len(rows)).astype("float32")
            kernel, bias = kernel - rate * x.T @ truncated(residual), bias - rate * residual.sum(0)
        return [kernel, bias]

    found = diff(on_tensor_cores)
    assert (found.first_step, found.cause, "TF32" in found.explanation) == (1, "precision", True)


@pytest.mark.parametrize("pull", [np.sign, lambda g: g + 0.003, lambda g: g * abs(g)])
def test_an_unlisted_fault_gets_its_step_and_evidence_and_no_cause(pull):
    found = diff(partial(by_hand, pull=pull))
    assert (found.first_step, found.cause) == (1, None)
    assert "and should move" in found.explanation


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_adam_made_anew_at_each_step_is_not_taken_for_a_listed_cause(dtype):
    found = diff(
        partial(by_hand, pull=lambda g: g / (abs(g) + 1e-8)), optimizer="adam", dtype=dtype
    )
    assert (found.first_step, found.cause) == (2, None)
    assert "reset at every step" in found.explanation


def test_no_step_at_all_is_frozen_weights_and_nothing_else():
    found = diff(lambda problem: problem.weights)
    assert (found.cause, found.coinciding) == ("frozen-weights", [])


def test_the_side_that_strayed_is_named_and_a_shared_fault_is_mentioned():
    def slow(problem):
        return by_hand(problem, lambda step, right: right / 2)

    assert diff(by_hand, slow).strayed == diff(slow, by_hand).strayed == ["slow"]
    shared = diff(slow, slow)
    assert (shared.same, shared.wrong, shared.exit_status) == (
        True,
        "both",
        ExitStatus.WRONG_ANSWER,
    )
    with pytest.raises(AssertionError, match="They agree, but both are wrong"):
        assert_same_fit(slow, against=slow, rows=500)
    assert assert_same_fit(by_hand, against=by_hand, rows=500).wrong is None


def test_a_fit_that_amplifies_rounding_is_checked_in_stretches():
    chaotic = partial(diff, learning_rate=40, batch_size=10)
    for seed in range(4):
        found = chaotic(by_hand, seed=seed)
        assert (found.same, "short stretches" in found.explanation) == (True, True)
    assert chaotic(at_rate(lambda step, right: right * 1.01)).first_step == 1


def test_the_assertion_passes_fails_and_lets_exceptions_through(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert assert_same_fit(by_hand, "logistic", rows=2345).same
    with pytest.raises(AssertionError, match=r"(?s)step 1: learning-rate.*rate 0\.05, not 0\.4"):
        assert_same_fit(at_rate(lambda step, right: 0.05), "logistic")
    with pytest.raises(ZeroDivisionError):
        assert_same_fit(lambda problem: 1 / 0)
    with pytest.raises(AssertionError, match="but returned a NoneType"):
        assert_same_fit(lambda problem: None)
    with pytest.raises(TimeoutError):
        assert_same_fit(lambda problem: time.sleep(60), timeout=1)
    assert list(tmp_path.iterdir()) == []


def test_the_command_prints_stores_and_reports(samefit_command):
    name = write_function("<b>own.py", each_step="rate *= 1 + (step >= 7)")
    status, out, err = samefit_command(f"diff {name} --rows 20000 --json")
    document = json.loads(out)
    assert status == ExitStatus.WRONG_ANSWER
    assert [document[key] for key in ("same", "first_step", "cause")] == [False, 8, "learning-rate"]
    assert document["explanation"] in err
    [stored] = Path("reports/diffs").iterdir()
    assert json.loads(stored.read_text()) == document
    page = Path("reports/report.html").read_text()
    assert ("They part at step 8" in page, "<b>own" in page) == (True, False)
    assert "They part at step 8" in samefit_command(f"report {stored} --markdown")[1]


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({"each_step": "1 / (step - 5)"}, 3, r"given 8 batches: ZeroDivisionError.*\n.*own.py:10"),
        ({"each_step": "time.sleep(600)"}, 3, r"timed out after 2 s.*\n.*own.py:10"),
        ({"each_step": "problem.y[3] = 0"}, 3, r"read-only\n.*own.py:10"),
        (
            {"at_end": "problem.x.flags.writeable = True; problem.x[5] = 9"},
            3,
            r"changed its input problem.x: problem.x\[5, 0\] was .* now 9",
        ),
        ({"at_end": "bias = bias[0]"}, 3, r"b1 is \(\), not \(1,\)"),
        ({"at_end": "bias = ['0']"}, 3, r"b1 holds <U1"),
        ({"at_end": "bias += np.nan if step > 1 else 0"}, 1, r"After step 3 .* b1\[0\] is nan"),
    ],
)
def test_a_broken_function_is_pointed_at(samefit_command, change, status, message):
    found, out, _ = samefit_command(f"diff {write_function('own.py', **change)} --timeout 2 --json")
    assert found == status
    assert re.search(message, json.loads(out)["explanation"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("reference", "other than the reference"),
        ("statsmodels", "has no sgd"),
        ("jax,torch", "is named 'jax,torch'"),
        ("jax --dtype float32,float64", "one value for --dtype"),
        ("current", "one value for --impl: jax or keras or"),
        (f"{ROOT}/tests/data/run-format-1.json", "a stored run holds no steps"),
        ("jax --study logistc", "Did you mean 'logistic'?"),
    ],
)
def test_bad_usage_is_refused(samefit_command, options, message):
    status, _, err = samefit_command(f"diff {options}")
    assert (status, message in err) == (ExitStatus.BAD_USAGE, True)


def test_an_implementation_is_followed_into_a_later_epoch(install):
    install(toy="toys:TOY")
    assert diff("toy", optimizer="adam").same
    late = diff("toy", at_rate(lambda step, right: right * (step != 95)))
    assert (late.first_step, late.strayed, late.cause) == (95, ["the function"], "dropped-batch")


def test_every_cause_is_documented():
    page = (ROOT / "docs/diff.md").read_text(encoding="utf-8").partition("## Causes")[2]
    assert sorted(re.findall(r"^\| `([a-z-]+)` \|", page.partition("## `")[0], re.M)) == sorted(
        CAUSES.keys() - set(UNLISTED)
    )


def test_the_example_package_is_an_implementation(tmp_path, monkeypatch):
    example = ROOT / "examples/fifth_implementation"
    project = tomllib.loads((example / "pyproject.toml").read_text())["project"]
    info = tmp_path / "samefit_numpy-0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 0\n")
    [(group, points)] = project["entry-points"].items()
    (info / "entry_points.txt").write_text(f"[{group}]\nnumpy = {points['numpy']}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(example)
    run = samefit.run(impl="numpy", method="sgd", rows=2345, epochs=2, out=None)
    assert [result.status for result in run.cells] == ["passed"] * 3


class TestReplay:
    @pytest.fixture
    def stored(self, samefit_command):
        name = write_function("own.py")
        samefit_command(f"run --impl {name} --rows 2000 --seed 4 --batch-size 300 --epochs 3")
        [file] = Path("reports/runs").iterdir()
        return file.resolve()

    @pytest.mark.parametrize(
        ("at_end", "verdict", "status"),
        [
            ("", "bit-identical", 0),
            ("bias += 1e-6", "within rounding", 0),
            ("bias += 1e-3", "different", 1),
            ("1 / 0", None, 3),
        ],
    )
    def test_verdicts(self, samefit_command, monkeypatch, stored, at_end, verdict, status):
        write_function("own.py", at_end=at_end)
        monkeypatch.chdir(stored.parent)
        found, out, _ = samefit_command(f"replay {stored} --json")
        [cell] = json.loads(out)["cells"]
        assert (found, cell["verdict"], cell["seed"]) == (status, verdict, 4)
        edited = [change.partition(":")[0] for change in cell["changes"]]
        assert edited == ["SAMEFIT_FUNCTION_SHA256"] * bool(at_end and verdict)
        assert list(stored.parent.iterdir()) == [stored]

    def test_the_environment_s_changes_are_listed(self, samefit_command, stored):
        document = json.loads(stored.read_text())
        document["environment"]["workers"][0]["versions"]["numpy"] = "1.0"
        document["cells"][0]["estimate"][0] += 0.01
        stored.write_text(json.dumps(document))
        status, out, _ = samefit_command("replay reports")
        assert (status, f"numpy: 1.0 → {np.__version__}" in out) == (ExitStatus.WRONG_ANSWER, True)

    @pytest.mark.parametrize(
        "options", ["--mode stock", "--method mle --batch-size 1 --epochs 300"]
    )
    def test_a_run_is_repeated_as_it_was_chosen(self, install, samefit_command, options):
        install(toy="toys:TOY")
        samefit_command(f"run logistic --rows 100 {options}")
        cells = samefit.replay("reports").cells
        assert {(cell.verdict, *cell.changes) for cell in cells} == {("bit-identical",)}

    def test_a_format_1_run_is_repeated_where_its_implementations_are(self, install, tmp_path):
        install(jax="toys:TOY")
        document = json.loads((ROOT / "tests/data/run-format-1.json").read_text())
        document["cells"] = [cell for cell in document["cells"] if cell["study"] == "logistic"]
        (tmp_path / "run.json").write_text(json.dumps(document))
        cells = samefit.replay(tmp_path / "run.json").cells
        assert {(cell.impl == "jax", cell.verdict) for cell in cells} == {
            (True, "within rounding"),
            (False, None),
        }
