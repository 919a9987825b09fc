import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samefit
from samefit.errors import ExitStatus
from samefit.records.history import level_shifts
from tests.histories import REAL_RUN, fail, find_cell, scale_times, upgrade, write_history


@pytest.fixture
def steps(samefit_command):
    def steps(count, edit, **options):
        write_history("reports", count, edit, **options)
        status, out, _ = samefit_command("history --json")
        assert status == ExitStatus.OK
        return json.loads(out)["steps"]

    return steps


def shifts(seconds, explained=()):
    return [index for index, *_ in level_shifts(list(seconds), explained.__contains__)]


def noisy(seed, count, noise):
    return np.exp(noise * np.random.default_rng(seed).normal(size=count))


def test_a_planted_step_is_marked_at_its_run_with_what_changed(steps, samefit_command):
    def edit(number, run):
        upgrade(run, "torch", "3.0" if number >= 18 else "2.0")  # Nothing to do with JAX.
        upgrade(run, "jax", "0.11.0" if number >= 18 else "0.10.2")
        scale_times(find_cell(run), 1.1 if number >= 18 else 1)

    [step] = steps(40, edit)
    assert (step["run"], step["study"], step["impl"], step["kind"]) == (
        "run18",
        "logistic",
        "jax",
        "slower",
    )
    assert step["ratio"] == pytest.approx(1.1, abs=0.01)
    assert step["changes"] == ["jax: 0.10.2 → 0.11.0"]

    _, out, _ = samefit_command("history")
    assert ["18", "run18", "21", "passed,", "3", "skipped", "slower"] in map(
        str.split, out.splitlines()
    )
    assert "changed: jax: 0.10.2 → 0.11.0" in out
    assert "19 earlier runs have no step" in out


def test_a_flat_noisy_history_has_no_step(steps):
    assert steps(60, lambda *_: None, noise=0.05) == []


@given(
    seed=st.integers(0, 2**32),
    before=st.integers(5, 60),
    after=st.integers(5, 60),
    faster=st.booleans(),
    unit=st.sampled_from([1e-4, 1, 100]),
)
def test_a_ten_percent_step_is_found_anywhere(seed, before, after, faster, unit):
    seconds = unit * noisy(seed, before + after, 0.01)
    seconds[before:] *= 1 / 1.1 if faster else 1.1
    assert shifts(seconds) == [before]


@given(seed=st.integers(0, 2**32), count=st.integers(2, 300), noise=st.floats(0, 0.1))
def test_noise_alone_is_not_a_step(seed, count, noise):
    assert shifts(noisy(seed, count, noise)) == []


def test_one_slow_run_is_a_hiccup_unless_something_changed():
    seconds = noisy(1, 21, 0.01)
    seconds[[7, 20]] *= 2
    assert shifts(seconds) == []
    assert shifts(seconds, explained={7}) == []
    assert shifts(seconds, explained={20}) == [20]
    assert shifts([1.0, 3.0], explained={1}) == [1]
    assert shifts([1.0, 1.1], explained={1}) == []


def test_a_lasting_change_under_five_percent_is_not_marked():
    assert shifts(noisy(1, 200, 0.002) * np.repeat([1, 1.03], 100)) == []


@pytest.mark.parametrize("change", [{"cpu": "Another"}, {"cores": 64}, {"gpus": ["A GPU"]}])
def test_unlike_machines_are_never_pooled(steps, change):
    def edit(number, run):
        if number > 10:
            run["environment"]["machine"].update(change)
            scale_times(find_cell(run), 0.5)

    assert steps(20, edit) == []


def test_other_rows_or_seeds_are_other_series(steps):
    def edit(number, run):
        if number > 10:
            find_cell(run).update(rows=7)
            find_cell(run, impl="keras").update(seed=7, estimate=[0, 0])
            scale_times(find_cell(run), 0.5)

    assert steps(20, edit) == []


def test_steps_in_the_answer(steps):
    def edit(number, run):
        cell = find_cell(run)
        cell["estimate"][0] += 1e-6 * number + (0.5 * cell["std_error"][0] if number >= 7 else 0)
        if number == 3:
            fail(cell)

    assert [(step["number"], step["description"], step["changes"]) for step in steps(9, edit)] == [
        (3, "the answer went wrong (same-path: epoch 3 strays)", []),
        (4, "the answer is right again", []),
        (7, "the answer moved by 0.5 standard errors", []),
    ]


DAMAGE = {
    "empty": lambda text: "",
    "cut short": lambda text: text[:5000],
    "a list": lambda text: "[1]",
    "nested without end": lambda text: "[" * 100_000,
    "no cells": lambda text: text.replace('"cells"', '"sells"'),
    "a word for a time": lambda text: text.replace('"fit": [', '"fit": ["fast", ', 1),
    "a negative time": lambda text: text.replace('"fit": [', '"fit": [-1, ', 1),
    "a weight too many": lambda text: text.replace('"std_error": [', '"std_error": [1, ', 1),
    "a time without a pass": lambda text: text.replace(
        '"status": "passed"', '"status": "error"', 1
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_left_out(samefit_command, damage):
    write_history("reports", 3)
    victim = Path("reports/runs/run3.json")
    victim.write_text(DAMAGE[damage](victim.read_text()))
    status, out, err = samefit_command("history --json")
    assert status == ExitStatus.OK
    assert [run["run"] for run in json.loads(out)["runs"]] == ["run1", "run2"]
    assert f"left out {victim}: damaged" in err

    status, _, err = samefit_command(f"report {victim}")
    assert status == ExitStatus.BAD_USAGE
    assert f"{victim}: damaged" in err


def test_a_newer_format_is_refused_with_the_reason(samefit_command):
    write_history("reports", 2, lambda number, run: run.update(format=number))
    reason = "run2.json: it is in format 2, and this samefit reads up to 1; upgrade samefit"
    status, _, err = samefit_command("report reports/runs/run1.json reports/runs/run2.json")
    assert (status, reason in err) == (ExitStatus.BAD_USAGE, True)
    status, _, err = samefit_command("report")
    assert (status, reason in err) == (ExitStatus.OK, True)
    with pytest.warns(UserWarning, match=reason):
        assert set(samefit.load_runs()["run"]) == {"run1"}


@pytest.mark.parametrize("command", ["history", "report", "report elsewhere.json"])
def test_having_no_run_says_how_to_get_one(samefit_command, command):
    status, _, err = samefit_command(command)
    assert (status, "`samefit run` stores" in err) == (ExitStatus.BAD_USAGE, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1_opens_whole_as_a_tidy_frame(tmp_path, encoding):
    """PowerShell's `>` writes the last of these encodings."""
    stored = json.loads(REAL_RUN.read_text())
    (tmp_path / "run.json").write_text(json.dumps(stored), encoding=encoding)
    shutil.copy(tmp_path / "run.json", tmp_path / "the same again.json")
    frame = samefit.load_runs(tmp_path)

    assert len(frame) == len(stored["cells"]) == 24
    assert frame["started"].dt.tz is not None
    row = frame.query("study == 'logistic' and impl == 'jax' and method == 'mle'").squeeze()
    times = find_cell(stored, method="mle")["seconds"]
    assert (row["accuracy"], row["rows"], row["status"]) == (0.85061, 100_000, "passed")
    assert (row["fit_seconds"], row["import_seconds"]) == (np.median(times["fit"]), times["import"])
    assert "jax 0.10.2" in row["versions"]
    assert frame["fit_seconds"].isna().equals(frame["status"] != "passed")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "  =1", "\r=1", "\xa0=1"])
def test_csv_keeps_formulas_as_text(samefit_command, text):
    def edit(_, run):
        run["environment"]["machine"]["name"] = text
        fail(find_cell(run), f'{text},"\n=2')

    write_history("reports", 1, edit)
    assert samefit_command("history --csv runs.csv")[0] == ExitStatus.OK
    with Path("runs.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second, *_ = csv.DictReader(file)
    assert (first["host"], first["reason"]) == (f"'{text}", f"'{text},\"\n=2")
    assert (second["study"], float(second["fit_seconds"]) > 0) == ("logistic", True)


def test_a_byte_that_is_not_utf_8_in_an_error_is_exported(samefit_command):
    write_history("reports", 1, lambda _, run: fail(find_cell(run), "no such file: caf\udce9"))
    assert samefit_command("history --csv runs.csv")[0] == ExitStatus.OK
    assert "no such file: caf?" in Path("runs.csv").read_text()
    assert samefit.load_runs().reason[0] == "no such file: caf?"
