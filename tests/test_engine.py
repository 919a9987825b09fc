"""The engine on a workload that is not dense, and the rules that every command shares."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import samefit
from samefit import testing
from samefit.errors import ExitStatus
from tests.conftest import ROOT
from tests.functions import write_function
from tests.test_diff import by_hand


class TestAWorkloadThatIsNotDense:
    @pytest.fixture(autouse=True)
    def installed(self, install):
        ours = dict.fromkeys(["right", "twin", "lazy"], "toy_workload:IMPLEMENTATION")
        install("filter = tests.toy_workload:STUDY", dense="toys:TOY", **ours)

    def test_run_report_and_replay(self, samefit_command):
        status, out, _ = samefit_command("run filter --json")
        cells = {cell["impl"]: cell for cell in json.loads(out)["cells"]}
        assert status == ExitStatus.WRONG_ANSWER
        assert cells["dense"]["reason"] == "dense cannot fit a filter workload"
        assert cells["lazy"]["reason"].startswith("same-path: after step 7, conv.offset[0] is")
        assert (cells["lazy"]["seconds"]["fit"], cells["right"]["oracle"]) == ([], "filter")
        assert len(cells["right"]["seconds"]["fit"]) >= 3
        assert "conv.kernel" in Path("reports/report.html").read_text()
        assert [cell.verdict for cell in samefit.replay("reports").cells] == ["bit-identical"] * 3

    @pytest.mark.parametrize(
        ("new", "answer", "wrong"), [("twin", "same", None), ("lazy", "changed", "new")]
    )
    def test_compare(self, new, answer, wrong):
        [cell] = samefit.compare("right", new, "filter", budget=0.1, out=None).cells
        assert (cell.answer, cell.wrong, bool(cell.ratio)) == (answer, wrong, not wrong)

    def test_diff(self):
        assert samefit.diff("right", study="filter", out=None).exit_status == ExitStatus.OK
        found = samefit.diff("right", "lazy", "filter", out=None)
        assert (found.first_step, found.weight, found.strayed) == (7, "conv.offset[0]", ["lazy"])
        assert samefit.diff("lazy", "lazy", "filter", out=None).wrong == "both"

    def test_none_of_these_loads_the_dense_oracle(self):
        script = """
import sys, samefit
samefit.run("filter", impl="right", out=None)
samefit.compare("right", "twin", "filter", budget=0.1, out=None)
samefit.diff("right", study="filter", out=None)
print([name for name in sys.modules if "dense" in name])
"""
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

    def test_a_sweep_and_a_recipe_are_refused(self, samefit_command):
        assert "which filter lacks" in samefit_command("sweep filter")[2]
        assert "--epochs is not an option of filter" in samefit_command("run filter --epochs 2")[2]


def test_compare_replay_and_history_agree_where_a_fit_amplifies_rounding(samefit_command):
    """The two differ in rounding alone, which at this rate decides where the fit ends."""
    options = "--rows 20000 --learning-rate 1000 --seed 1"
    write_function("own.py")
    samefit_command(f"run --impl own.py:fit {options}")
    [first] = Path("reports/runs").iterdir()
    Path("narrow.py").write_text(Path("own.py").read_text())
    write_function("own.py", each_step="kernel, bias = kernel.astype(float), bias.astype(float)")

    line = f"compare narrow.py:fit own.py:fit {options} --budget 0.1 --json"
    [cell] = json.loads(samefit_command(line)[1])["cells"]
    assert (cell["answer"], cell["wrong"], cell["gap"] > 1) == ("same", None, True)
    [replayed] = samefit.replay(first).cells
    assert (replayed.verdict, replayed.gap > 0.01) == ("within rounding", True)
    assert samefit_command(f"run --impl own.py:fit {options}")[0] == ExitStatus.OK
    steps = json.loads(samefit_command("history --json")[1])["steps"]
    assert "answer" not in [step["kind"] for step in steps]


@pytest.mark.parametrize("fault", ["if step == 3: continue", "rate = 0.4"])
def test_diff_and_compare_agree_that_both_sides_are_wrong(samefit_command, fault):
    """A rate that is written into the code shows only in the checks that `run` makes."""
    sides = f"{write_function('a.py', each_step=fault)} {write_function('b.py', each_step=fault)}"
    for command in ("diff", "compare"):
        status, out, _ = samefit_command(f"{command} {sides} --rows 2000")
        assert (status, "both are wrong" in out) == (ExitStatus.WRONG_ANSWER, True)


class TestAPythonFunction:
    def test_is_run_and_compared_in_workers(self):
        def slowed(share):
            return lambda problem: by_hand(problem, lambda step, right: right * share)

        [cell] = samefit.run(impl=by_hand, rows=2000, out=None).cells
        assert (cell.impl, cell.status, len(cell.timing.fits) >= 3) == ("by_hand()", "passed", True)
        found = samefit.compare(slowed(1), slowed(0.5), rows=2000, out=None)
        assert (found.cells[0].wrong, found.command) == ("new", None)

    def test_may_come_from_a_script_or_a_notebook(self, tmp_path):
        write_function(tmp_path / "own.py")
        script = (tmp_path / "own.py").read_text() + (
            "import samefit\nprint(samefit.run(impl=fit, rows=500, out=None).cells[0].status)"
        )
        assert subprocess.check_output([sys.executable, "-c", script], text=True) == "passed\n"

    def test_is_refused_with_the_way_out_where_it_cannot_go(self, tmp_path):
        with (
            (tmp_path / "log").open("w") as log,
            pytest.raises(samefit.UsageError, match=r"file\.py"),
        ):
            samefit.run(impl=lambda problem: log, out=None)
        with pytest.raises(samefit.UsageError, match=r"name it as file\.py:fit"):
            samefit.sweep(impl=by_hand, out=None)
        run = samefit.run(impl=by_hand, rows=500, out=tmp_path)
        assert "was a Python object" in samefit.replay(run.path).cells[0].reason
        again = samefit.compare(run.path, "current", impl=[by_hand], out=None)
        assert (again.cells[0].bit_identical, again.command) == (True, None)


@pytest.mark.parametrize(
    "options",
    ["logistic --rows 100 --batch-size 1 --epochs 300", "chain --depth 9 --rows 500"],
)
def test_a_stored_run_is_compared_as_it_was_made(install, samefit_command, options):
    install(toy="toys:TOY")
    assert samefit_command(f"run {options} --method sgd")[0] == ExitStatus.OK
    for narrowed in ("", options):
        [cell] = json.loads(samefit_command(f"compare reports current {narrowed} --json")[1])[
            "cells"
        ]
        assert (cell["answer"], cell["bit_identical"]) == ("same", True)


@pytest.mark.parametrize("command", ["compare reports current", "replay reports"])
def test_a_table_that_has_lost_rows_gives_no_verdict(install, samefit_command, command):
    install(toy="toys:TOY")
    lines = (ROOT / "tests/data/tables/birthwt.csv").read_text().splitlines()
    Path("t.csv").write_text("\n".join(lines))
    Path("s.toml").write_text("table = 't.csv'\nformula = 'low ~ age'")
    assert samefit_command("run s.toml")[0] == ExitStatus.OK
    Path("t.csv").write_text("\n".join(lines[:-9]))
    status, out, _ = samefit_command(command)
    assert (status, "has only 180 rows now" in out) == (ExitStatus.NO_VERDICT, True)


@pytest.mark.parametrize("command", ["compare reports current", "replay reports"])
def test_an_older_run_never_stands_in_for_a_damaged_one(install, samefit_command, command):
    install(toy="toys:MLE_ONLY")
    samefit_command("run logistic --rows 500")
    Path("reports/runs/20200101T000000Z-00000000.json").write_text("{")
    assert samefit_command(command)[0] != ExitStatus.BAD_USAGE
    Path("reports/runs/29990101T000000Z-00000000.json").write_text("{")
    status, _, err = samefit_command(command)
    assert (status, "29990101T000000Z-00000000.json: damaged" in err) == (
        ExitStatus.BAD_USAGE,
        True,
    )


_FUNCTIONS = [name for name in samefit.__all__ if name.islower() and name != "__version__"]


@pytest.mark.parametrize(
    "function", [*(getattr(samefit, name) for name in _FUNCTIONS), testing.assert_same_fit]
)
def test_a_public_function_names_and_describes_every_argument(function):
    assert function.__name__ in [*dir(samefit), "assert_same_fit"]
    parameters = inspect.signature(function).parameters.values()
    assert inspect.Parameter.VAR_KEYWORD not in [each.kind for each in parameters]
    described = re.findall(r"^    \*?(\w+): ", inspect.getdoc(function), re.MULTILINE)
    assert [each.name for each in parameters if each.name not in described] == []


def test_importing_samefit_does_no_work_in_advance():
    script = (
        "import sys, numpy, samefit; print([m for m in sys.modules if m.startswith('samefit.')])"
    )
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True) == "['samefit.errors']\n"
    )


@pytest.mark.parametrize(
    "line", ["toy classic", "classic toy", "toy current --impl classic", "reports toy"]
)
def test_a_side_keeps_its_mode_beside_one_that_has_only_one(install, samefit_command, line):
    install(toy="toys:TOY", classic="toys:MLE_ONLY")
    samefit_command("run logistic --impl classic --rows 500")
    line = f"compare {line} logistic --method mle --rows 500 --budget 0.1 --json"
    [cell] = json.loads(samefit_command(line)[1])["cells"]
    modes = {cell[role]["impl"]: cell[role]["mode"] for role in ("base", "new")}
    assert modes == {"toy": "tuned", "classic": "stock"}


def test_replay_runs_the_stored_file_and_compare_the_one_that_is_here(tmp_path, monkeypatch):
    for folder, fault in (("then", ""), ("now", "rate /= 2")):
        (tmp_path / folder).mkdir()
        write_function(tmp_path / folder / "own.py", each_step=fault)
    monkeypatch.chdir(tmp_path / "then")
    stored = samefit.run(impl="own.py:fit", rows=500, out=tmp_path).path
    monkeypatch.chdir(tmp_path / "now")
    assert samefit.replay(stored).cells[0].verdict == "bit-identical"
    assert samefit.compare(stored, "current", out=None).cells[0].wrong == "new"


def test_sides_that_agree_but_cannot_be_checked_have_no_verdict(samefit_command):
    name = write_function("own.py", each_step="assert rate == 0.4")
    assert samefit_command(f"diff {name} {name} --rows 500")[0] == ExitStatus.NO_VERDICT


def test_compare_says_when_each_side_is_right_by_a_formula_of_its_own(install):
    install(usual="toys:TOY", other="toys:OTHER_EPSILON")
    options = {"optimizer": "adam", "epsilon": 1e-3, "rows": 500, "budget": 0.1, "out": None}
    [cell] = samefit.compare("usual", "other", "logistic", method="sgd", **options).cells
    assert (cell.answer, cell.wrong, "own documented formula" in cell.reason) == (
        "changed",
        None,
        True,
    )
