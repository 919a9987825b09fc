"""Sweeps, on stand-ins for a framework, and their statistics."""

import json
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import samefit
from samefit.cell import Cell
from samefit.engine.registry import load_study
from samefit.engine.runner import Runner
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.errors import ExitStatus, OutOfMemoryError
from samefit.jobs.sweep import lane
from samefit.jobs.sweep.journal import Journal
from samefit.jobs.sweep.statistics import Tally, pairs_of
from samefit.jobs.sweep.trial import SeedResult
from samefit.oracles.dense.reference.descent import replay
from samefit.problem import draw_problem

CELL = Cell("logistic", "a", "mle", "tuned", "cpu", "float64", 100_000, 1)
LOGISTIC = load_study("logistic")


def figures(sweep):
    return [replace(cell, seconds={}) for cell in sweep.cells], sweep.falls, sweep.pairs


def tally_of(cell, seeds, results):
    tally = Tally(cell, LOGISTIC, seeds)
    for result in results:
        tally.add(result)
    return tally


def simulated(width=1.0, accuracy=0.0, cell=CELL, seeds=1000):
    random = np.random.default_rng(1)
    errors, accuracies = 0.01 * random.normal(size=(seeds, 2)), random.normal(0.85, 0.004, seeds)
    results = (
        SeedResult(
            1 + it,
            "passed",
            None,
            tuple(LOGISTIC.truth + errors[it]),
            (0.01 * width,) * 2,
            (accuracies + accuracy)[it],
            False,
        )
        for it in range(seeds)
    )
    return tally_of(cell, seeds, results)


def test_figures_and_their_monte_carlo_errors_are_those_of_theory():
    found = simulated().summary()
    assert found.status == "passed"
    for name, ideal, error in (
        ("bias", 0, 0.01 / 1000**0.5),
        ("rmse", 0.01, 0.01 / 2000**0.5),
        ("coverage", 0.95, 0.0069),
    ):
        assert getattr(found, name) == pytest.approx([ideal] * 2, abs=3 * error)
        assert getattr(found, f"{name}_error") == pytest.approx([error] * 2, rel=0.2)


@pytest.mark.parametrize("width", [0.8, 1.5])
def test_intervals_of_the_wrong_width_are_caught(width):
    found = simulated(width).summary()
    assert (found.status, "hold the truth on" in found.reason) == ("failed", True)


@pytest.mark.parametrize(
    ("shift", "seeds", "verdict"),
    [
        (0.0005, 50, "equivalent"),
        (0.002, 50, "different"),
        (np.array([0.01, -0.01]), 2, "inconclusive"),
    ],
)
def test_the_paired_test_sees_through_the_spread_between_seeds(shift, seeds, verdict):
    [pair] = pairs_of(
        [
            simulated(seeds=seeds),
            simulated(accuracy=shift, cell=replace(CELL, impl="b"), seeds=seeds),
        ]
    )
    assert (pair.verdict, pair.difference) == (verdict, pytest.approx(-np.mean(shift)))


def test_a_sweep_over_grids(install, samefit_command):
    install(toy="toys:TOY", twin="toys:MLE_ONLY")
    status, out, _ = samefit_command(
        "sweep logistic --seeds 40 --rows 500 --rows 8000 --learning-rate 0.2,0.4 --epochs 2 --json"
    )
    document = json.loads(out)
    ran = [cell for cell in document["cells"] if cell["status"] != "skipped"]
    assert (status, [cell["counts"] for cell in ran]) == (ExitStatus.OK, [{"passed": 40}] * 8)
    assert all(len(cell["coverage"]) == 2 for cell in ran)
    slopes = [
        (fall["slope"], fall["slope_error"]) for fall in document["falls"] if "mle" in fall["fit"]
    ]
    assert [abs(slope + 0.5) < 3 * error for slope, error in slopes] == [True] * 2
    assert [pair["verdict"] for pair in document["pairs"]] == ["equivalent"] * 2
    assert {cell["missed"] for cell in ran if cell["rows"] == 8000} == {
        0,
        1,
    }  # Two epochs fall short.
    assert "Coverage: logistic" in Path("reports/report.html").read_text()
    assert "| 95% coverage |" in samefit_command("report --markdown")[1]

    # A seed of a sweep is the same fit as that seed of a run.
    [journal] = Path("reports/sweeps").glob("*.jsonl")
    fits = map(json.loads, journal.read_text().splitlines())
    swept = next(it for it in fits if (it["seed"], it["method"], it["rows"]) == (7, "mle", 500))
    [alone] = samefit.run("logistic", impl="toy", method="mle", seed=7, rows=500, out=None).cells
    assert swept["estimate"] + swept["std_error"] == pytest.approx(
        [*alone.verdict.estimate, *alone.verdict.std_error]
    )


def test_each_fit_is_checked(install):
    install(wrong="toys:TOY", raises="toys:TOY")
    found = samefit.sweep("logistic", seeds=3, rows=2000, out=None)
    assert found.exit_status == ExitStatus.WRONG_ANSWER
    assert [(it.status, it.estimate) for it in found.cells] == [("error", []), ("failed", [])] * 2


def test_a_seed_with_no_verdict_costs_no_other():
    """On seed 10, the reference itself does not converge."""
    [cell] = samefit.sweep(
        "tanh", seed=9, seeds=4, rows=200, impl="statsmodels", method="mle", out=None
    ).cells
    assert (cell.counts["error"], cell.counts["passed"] > 1, "on seed 10" in cell.reason) == (
        1,
        True,
        True,
    )
    assert min(cell.coverage_error) > 0.1


def test_an_interrupted_sweep_resumes_to_the_same_figures(install, tmp_path):
    install(toy="toys:MLE_ONLY")
    options = {"seeds": 50, "rows": 2000, "method": "mle"}

    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        samefit.sweep(out=tmp_path / "out", progress=interrupt, **options)
    [journal] = (tmp_path / "out/sweeps").iterdir()
    kept = journal.read_bytes().count(b"\n") - 1
    journal.write_bytes(journal.read_bytes()[:-20])  # As if it was killed while it wrote.
    with Journal(journal), pytest.raises(samefit.UsageError, match="already running"):
        samefit.sweep(out=tmp_path / "out", **options)

    resumed = samefit.sweep(out=tmp_path / "out", **options)
    whole = samefit.sweep(out=tmp_path / "out", threads=1, **options)
    assert (resumed.resumed, whole.resumed) == (kept, 0)
    assert figures(resumed) == figures(whole)


def test_seeds_that_crash_are_tried_again(install, tmp_path, monkeypatch):
    install(dies="toys:MLE_ONLY")
    monkeypatch.chdir(tmp_path)
    Path("fatal").write_text("1.1")
    options = {"seeds": 30, "rows": 2000, "method": "mle"}
    crashed = samefit.sweep(**options)
    assert (crashed.exit_status, "crashed" in crashed.cells[0].reason) == (
        ExitStatus.NO_VERDICT,
        True,
    )
    Path("fatal").unlink()
    mended = samefit.sweep(**options)
    assert (mended.resumed, mended.cells[0].counts) == (
        crashed.cells[0].counts["passed"],
        {"passed": 30},
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--seeds -1", "from 1 to 100000"),
        ("--seeds 1e12", "from 1 to 100000"),
        ("--rows 1e12", "from 1 to 50000000"),
        ("--rows 0", "from 1 to 50000000"),
        ("--seed 2147483647 --seeds 2", "to 2147483646"),
        ("--learning-rate 0.1,fast", "not 'fast'"),
        ("--method bayes", "not bayes"),
    ],
)
def test_absurd_options_are_refused(samefit_command, options, message):
    status, _, err = samefit_command(f"sweep {options}")
    assert (status, message in err) == (ExitStatus.BAD_USAGE, True)


def test_jax_s_batched_fits_are_its_single_ones():
    """This is what a GPU runs."""
    selection = select(
        "tanh", impl="jax", method="sgd", device="cpu", rows=1050, epochs=2, optimizer="adam"
    )
    problems = [
        draw_problem(selection.sources["tanh"].study, "sgd", seed=it, rows=1050)[0]
        for it in range(3)
    ]
    with Session() as session:
        _, paths = Runner(session, *selection.tasks).fit_together(problems)
    assert np.abs(np.subtract(paths, list(map(replay, problems)))).max() < 2e-6


@pytest.mark.parametrize(
    ("impl", "mode", "seeds", "batches"),
    [
        ("jax", "tuned", 40, [40, 20, 10, 10, 10, 10]),  # Halved until they fit.
        ("jax", "tuned", 5, [5]),
        ("keras-jax", "tuned", 5, [5]),
        ("jax", "stock", 3, [1, 1, 1]),
        ("torch", "tuned", 5, [1] * 5),
    ],
)
def test_a_gpu_fits_only_the_seeds_asked_for(monkeypatch, impl, mode, seeds, batches):
    sizes = []

    def fit_on_a_small_card(runner, problems):
        sizes.append(len(problems))
        if len(problems) > 15:
            raise OutOfMemoryError
        return 1.0, [replay(it).astype("float32") for it in problems]

    monkeypatch.setattr(Runner, "fit_together", fit_on_a_small_card)
    monkeypatch.setattr(Runner, "pinned", lambda runner: runner)
    changes = {"method": "sgd", "device": "gpu", "dtype": "float32", "rows": 1000}
    cell = replace(CELL, impl=impl, mode=mode, **changes)
    with closing(lane.Lane()) as on_card:
        reply = on_card.fit_chunk({"impl": impl, "epochs": 1}, vars(cell), [*range(seeds)], 60, ".")
    found = [(it["seed"], it["status"]) for it in reply["results"]]
    assert found == [(seed, "passed") for seed in range(seeds)]
    assert sizes == batches


def test_each_fit_of_a_batch_has_its_own_time_out(install, nvml):
    install(slow="toys:SLOW_BATCHES")
    options = {"method": "sgd", "device": "gpu", "rows": 500, "epochs": 1, "out": None}
    [cell] = samefit.sweep(seeds=8, timeout=3, **options).cells
    assert cell.counts == {"passed": 8}, cell.reason


def test_a_numeric_response_on_ten_rows_is_covered_and_recovered(install, samefit_command):
    """By z and χ², coverage would be 0.91, and seed 58 would fail."""
    install(toy="toys:MLE_ONLY")
    generator = "[generator]\nrows = 10\nfeatures = { a = {} }\ntruth = [1, 2]"
    Path("few.toml").write_text(f"family = 'gaussian'\n{generator}")
    [cell] = samefit.sweep("few.toml", seeds=1000, method="mle", out=None).cells
    assert (cell.counts, cell.missed) == ({"passed": 1000}, 0)
    assert cell.coverage == pytest.approx([0.95] * 2, abs=0.02)


def test_a_seed_with_no_optimum_is_skipped_even_if_its_fit_raises():
    [cell] = samefit.sweep(
        "softmax", impl="statsmodels", method="mle", rows=20, seeds=12, out=None
    ).cells
    assert cell.counts == {"skipped": 12}


def test_a_sweep_asks_for_the_framework_s_own_loss(install):
    install(summing="toys:SUMS_ITS_LOSS")
    [cell] = samefit.sweep("deviance", method="mle", rows=500, seeds=2, out=None).cells
    assert (cell.counts, "claim: " in cell.reason) == ({"failed": 2}, True)


def test_a_seed_that_was_tried_again_is_not_blamed():
    results = [
        SeedResult(1, "error", "old"),
        SeedResult(2, "error", "new"),
        SeedResult(1, "passed"),
    ]
    assert "on seed 2, new" in tally_of(CELL, 2, results).summary().reason


def test_resuming_parses_each_line_of_the_journal_once(install, tmp_path, monkeypatch):
    install(toy="toys:TOY")
    options = {"method": "sgd", "rows": 200, "epochs": 1, "learning_rate": [0.1, 0.2, 0.3]}
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "keep_as", lambda *_: None)
        samefit.sweep(seeds=4, out=tmp_path, **options)
    parsed = []
    counting = SimpleNamespace(loads=lambda line: parsed.append(line) or json.loads(line))
    monkeypatch.setattr("samefit.jobs.sweep.journal.json", counting)
    assert samefit.sweep(seeds=4, out=tmp_path, **options).resumed == len(parsed) == 12
