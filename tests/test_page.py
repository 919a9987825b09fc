"""The HTML report, opened from disk in headless Chromium."""

import json
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pynvml
import pytest
from playwright.sync_api import Error, sync_playwright

from samefit.errors import ExitStatus
from tests.conftest import table
from tests.histories import fail, find_cell, scale_times, upgrade, write_history

HOSTILE = "<script>window.hacked=1</script><img src=x onerror='window.hacked=1'>\"'{{7*7}}"
# Data marks, as against axes and legends.
MARKS = "svg .role-mark > :is(path, line, text)"


@pytest.fixture(scope="module")
def browser():
    names = "chromium", "chromium-browser", "google-chrome"
    on_path = next(filter(None, map(shutil.which, names)), None)
    with sync_playwright() as playwright:
        try:
            yield playwright.chromium.launch(executable_path=on_path)
        except Error as error:
            stop = pytest.fail if os.environ.get("CI") else pytest.skip
            stop(f"the report is untested, as Chromium would not start: {error}")


@contextmanager
def opened(browser, name="reports/report.html", **options):
    """Open a page, and require that it draws everything quietly and offline."""
    file = Path(name).resolve()
    page = browser.new_page(**options)
    complaints, requests = [], []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri())
    page.wait_for_selector("body[data-drawn]", timeout=120_000)
    yield page
    assert complaints == []
    assert requests == [file.as_uri()]
    assert all(chart.locator(MARKS).count() for chart in page.locator(".chart").all())
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert file.stat().st_size < 3_000_000
    page.close()


def charts_by_section(page):
    return {
        section.get_attribute("id"): section.locator(".chart").count()
        for section in page.locator("section").all()
    }


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_every_chart_is_drawn(browser, samefit_command, width, scheme):
    def edit(number, run):
        upgrade(run, "jax", "0.11.0" if number >= 8 else "0.10.2")
        scale_times(find_cell(run), 1.1 if number >= 8 else 1)

    write_history("reports", 15, edit)
    assert samefit_command("report")[:2] == (ExitStatus.OK, "Report: reports/report.html\n")
    with opened(browser, viewport={"width": width, "height": 800}, color_scheme=scheme) as page:
        assert page.inner_text("h1") == "Every answer is verified"
        counts = {"verdict": 0, "speed": 6, "recovery": 10, "studies": 12, "history": 6}
        assert list(charts_by_section(page).items()) == [*counts.items(), ("environment", 0)]
        assert "jax: 0.10.2 → 0.11.0" in page.inner_text("#history table")
        [marked] = page.locator("#history .mark-rule.role-mark line").all()
        assert "run number: 8" in marked.get_attribute("aria-label")
        label = page.locator("#speed .role-axis-label text").first
        assert label.get_attribute("fill") == {"light": "#1c2128", "dark": "#e4e8ee"}[scheme]


def test_users_text_stays_text(browser, samefit_command):
    def edit(number, run):
        if number == 3:
            fail(find_cell(run, "tanh"), HOSTILE)
        run["environment"]["machine"].update(name=HOSTILE, cpu=HOSTILE)
        run["studies"]["logistic"].update(summary=HOSTILE, terms=[HOSTILE, "x"])
        text = json.dumps(run)
        for name in ("logistic", "keras"):
            text = text.replace(f'"{name}"', json.dumps(HOSTILE + name))
        run.update(json.loads(text))

    write_history("reports", 3, edit)
    samefit_command("report")
    with opened(browser) as page:
        page.locator("#speed .mark-symbol path").nth(1).hover()
        assert HOSTILE in page.inner_text("#vg-tooltip-element")
        assert page.locator("#verdict tr").nth(1).locator("th").inner_text() == HOSTILE + "logistic"
        assert HOSTILE in page.inner_text("#verdict .notes")
        assert page.evaluate("window.hacked") is None
        assert page.locator("img").count() == 0


def test_failures_give_their_reasons(browser, install, samefit_command):
    toys = dict.fromkeys(["right", "wrong", "wild", "raises"], "toys:TOY")
    install(**toys, absent="toys:ABSENT")
    samefit_command("run logistic softmax tanh-features --rows 3000 --mode stock,tuned")
    with opened(browser) as page:
        assert page.inner_text("h1") == "Wrong answers"
        assert "same-path: epoch 1 ends" in page.inner_text("#verdict .notes")
        assert "NotImplementedError" in page.inner_text("#verdict .notes")
        assert "pip install no_such_framework" in page.inner_text("#verdict .notes")
        assert "wrong" not in page.inner_text("#speed")


@pytest.mark.parametrize("options", ["--device gpu", "--rows 1", "--impl wild"])
def test_a_run_with_little_to_show(browser, install, samefit_command, options):
    install(right="toys:TOY", wild="toys:TOY")
    samefit_command(f"run logistic --rows 500 {options}")
    with opened(browser) as page:
        assert len(charts_by_section(page)) == 6


def test_a_thousand_runs(browser, samefit_command):
    write_history(
        "reports", 1000, lambda number, run: scale_times(find_cell(run), 1 + 0.1 * (number >= 700))
    )
    samefit_command("report")
    with opened(browser) as page:
        assert "1,000 runs" in page.inner_text("#history")
        assert page.locator("#history td:first-child").all_inner_texts() == ["700 2021-12-01"]


@pytest.mark.parametrize("width", [1280, 360])
def test_a_gpu_ladder_with_its_evidence(browser, install, nvml, samefit_command, width):
    install(right="toys:GPU_TOY")
    nvml.set(throttle_mask=pynvml.nvmlClocksEventReasonSwPowerCap)
    samefit_command("run logistic --method sgd --rows 1e3,1e4 --precision tf32 --json")
    [stored] = Path("reports/runs").iterdir()
    run = json.loads(stored.read_text())
    for cell, seconds in zip(run["cells"], [0.001, 0.002, 0.010, 0.005], strict=True):
        cell["seconds"]["fit"] = [seconds]
    stored.write_text(json.dumps(run))
    samefit_command("report")
    with opened(browser, viewport={"width": width, "height": 800}) as page:
        assert "overtakes at about 3,200 rows" in page.inner_text("#verdict")
        assert page.locator("#speed .chart").first.locator("[aria-label*=overtakes]").count() == 1
        assert "gpu float32 tf32, 10,000 rows: " in page.inner_text("#verdict")
        assert "power cap" in page.inner_text("#gpu")
        assert "throttled (power cap)" in page.inner_text("#verdict")


def test_a_study_with_no_estimate(browser, install, samefit_command):
    install(right="toys:TOY", wrong="toys:TOY")
    assert samefit_command("run wide --rows 300")[0] == ExitStatus.WRONG_ANSWER
    with opened(browser) as page:
        assert "not identified" in page.inner_text("#recovery")
        assert "GPU not found" in page.inner_text("#verdict")


@pytest.mark.parametrize(("runs", "width"), [(0, 1280), (2, 360)])
def test_a_comparison(browser, samefit_command, runs, width):
    def edit(number, run):
        if number == 2:
            scale_times(find_cell(run), 3)
            fail(find_cell(run, "tanh"), HOSTILE)
            upgrade(run, "jax", HOSTILE)

    write_history("stored", 2, edit)
    write_history("reports", runs)
    line = "compare stored/runs/run1.json stored/runs/run2.json"
    assert samefit_command(line)[0] == ExitStatus.WRONG_ANSWER
    with opened(browser, viewport={"width": width, "height": 800}) as page:
        assert page.locator("h1").first.inner_text() == "The answers changed"
        charts = charts_by_section(page)
        assert (len(charts), charts["comparison"]) == (7 if runs else 1, 1)
        assert f"jax 0.10.2 → {HOSTILE}" in page.inner_text("#comparison")
        assert "changed, gap 0, new is wrong" in page.inner_text("#comparison table")
        assert page.evaluate("window.hacked") is None


def test_claims_a_diff_and_a_sweep_are_drawn(browser, install, samefit_command):
    install(toy="toys:TOY", wrong="toys:TOY")
    samefit_command("run linear svm pca credit --impl toy --rows 20000 --batch-size 200")
    samefit_command("diff wrong --rows 5000")
    samefit_command("sweep --impl toy --method mle --seeds 5 --rows 500 --rows 5000")
    with opened(browser, viewport={"width": 360, "height": 800}) as page:
        counts = charts_by_section(page)
        assert list(counts.items())[:2] == [("sweep", 5), ("diff", 1)]
        assert page.inner_text("#studies").count("The claim:") == 3
        assert "By threshold" in page.inner_text("#studies")


def test_a_table_s_names_stay_text_in_its_fit_s_page(browser, samefit_command):
    text = table("birthwt.csv").read_text().replace("lwt", '"' + HOSTILE.replace('"', '""') + '"')
    Path("t.csv").write_text(text)
    assert samefit_command(["fit", "t.csv", "low ~ . - bwt", "--report", "fit.html"])[0] == 0
    with opened(browser, "fit.html") as page:
        assert page.locator(".chart").count() == 8
        assert HOSTILE in page.inner_text("#summary")
        assert page.evaluate("window.hacked") is None
