"""The report's files and text forms. test_page.py opens the page in a browser."""

import json
import shlex
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import samefit
from samefit.errors import ExitStatus
from samefit.report.charts import vega
from tests.histories import fail, find_cell, scale_times, upgrade, write_history


def test_a_run_ends_by_writing_its_own_report(install, samefit_command):
    install(right="toys:TOY")
    write_history(
        "kept", 2, lambda number, run: run.update(started=f"{1000 + 1000 * number}-01-01T00:00:00Z")
    )
    status, out, _ = samefit_command("run deviance --rows 500 --out kept")
    page = Path("kept/report.html").read_text()
    assert (status, out.splitlines()[-1]) == (ExitStatus.OK, "Report: kept/report.html")
    assert "samefit run deviance --impl right" in page
    assert "2 runs since 2000-01-01" in page


def test_the_verdict_stands_where_no_page_can_be_made(install, samefit_command, monkeypatch):
    install(right="toys:TOY")
    monkeypatch.setitem(sys.modules, "samefit.report.page", None)
    status, out, _ = samefit_command("run logistic --rows 500")
    assert (status, "No report was written" in out) == (ExitStatus.OK, True)


def test_the_printed_command_repeats_the_run(install, samefit_command):
    install(right="toys:TOY")
    first = json.loads(samefit_command("run tanh --rows 2000 --seed 0 --dtype float64 --json")[1])
    command = shlex.split(samefit_command("report --markdown")[1].splitlines()[-1])
    again = json.loads(samefit_command([*command[1:], "--json"])[1])
    assert [cell["estimate"] for cell in again["cells"]] == [c["estimate"] for c in first["cells"]]


def test_the_stored_summaries_describe_the_rows_and_the_fit(install, r_answers):
    install(right="toys:TOY")
    run = json.loads(samefit.run("tanh", method="sgd", out=None).to_json())
    study, [cell] = run["studies"]["tanh"], run["cells"]
    ones = r_answers["rows_19880923"]["responses"]["y2"]["sum"]

    counts = np.array(study["rate_bins"]["counts"])
    assert (counts.shape, counts[:, 1].sum(), set(counts.sum(axis=1))) == (
        (70, 2),
        ones,
        {1428, 1429},
    )
    assert 2e5 * study["optimum_loss"] == pytest.approx(r_answers["tanh"]["deviance"])
    assert 2e5 * study["rival"]["loss"] == pytest.approx(r_answers["tanh-features"]["deviance"])
    observed = np.array(study["curve_bins"]["counts"])[:, 1:] / 2000
    ours, rival = (
        np.abs(observed - fit["curve"]).max() for fit in (cell["diagnostics"], study["rival"])
    )
    assert ours < 0.045 < rival  # Four standard errors of a bin's rate, at most.

    confusion = np.array(cell["diagnostics"]["confusion"])
    assert (confusion[1].sum(), confusion.trace() / 1e5) == (ones, cell["accuracy"])
    start, *_, end = losses = cell["diagnostics"]["loss_by_epoch"]
    assert (len(losses), 2e5 * end) == (21, pytest.approx(cell["deviance"]))
    assert start > end > study["optimum_loss"]


def test_markdown(samefit_command):
    def edit(number, run):
        if number == 9:
            upgrade(run, "keras", "4.0")
            scale_times(find_cell(run, impl="keras"), 3)
            fail(find_cell(run, "tanh"), "a | b\n<img src=x> [link](y) @team")

    write_history("reports", 9, edit)
    status, out, _ = samefit_command("report --markdown")
    lines = out.splitlines()
    assert (status, lines[0]) == (ExitStatus.OK, "### ❌ samefit: Wrong answers")
    assert "| study | fit | jax | keras | statsmodels | torch |" in lines
    assert any(line.startswith("| tanh | sgd | ❌ wrong | **") for line in lines)
    assert r"a \| b \<img src=x\> \[link\](y) \@team" in out
    assert any("slower" in line and "keras: 3.16.0 → 4.0" in line for line in lines)
    assert len(lines) < 30
    samefit_command("report --markdown --out summary.md")
    assert Path("summary.md").read_text() == out


def test_junit(install, samefit_command):
    install(right="toys:TOY", wrong="toys:TOY", raises="toys:TOY", classic="toys:MLE_ONLY")
    status, *_ = samefit_command("run logistic --method sgd --rows 500 --junit ci/junit.xml")
    root = ElementTree.parse("ci/junit.xml").getroot()
    assert status == ExitStatus.WRONG_ANSWER
    assert root.attrib == {
        "name": "samefit",
        "tests": "4",
        "failures": "1",
        "errors": "1",
        "skipped": "1",
    }
    cases = {case.get("name").split()[0]: case for case in root.iter("testcase")}
    outcomes = {name: [child.tag for child in case] for name, case in cases.items()}
    assert outcomes == {
        "classic": ["skipped"],
        "raises": ["error"],
        "right": [],
        "wrong": ["failure"],
    }
    assert cases["wrong"][0].get("message").startswith("same-path: epoch 1")
    assert float(cases["right"].get("time")) > 0


@pytest.mark.parametrize(
    "command",
    ["report --out {}", "report --markdown --out {}", "history --csv {}", "run --junit {}"],
)
@pytest.mark.parametrize("target", ["reports/runs/run1.json", "reports", "/dev/null/file"])
def test_an_output_that_cannot_or_must_not_be_written_is_refused(samefit_command, command, target):
    write_history("reports", 1)
    status, _, err = samefit_command(command.format(target))
    assert (status, target in err) == (ExitStatus.BAD_USAGE, True)
    assert len(samefit.load_runs()) == 24


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_cached_script_that_was_cut_short_is_made_again(tmp_path, monkeypatch, kept):
    monkeypatch.setenv("SAMEFIT_CACHE_DIR", str(tmp_path))
    whole = vega.script()
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    assert vega.script() == whole
