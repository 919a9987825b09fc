import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import samefit
from samefit.cell import Cell
from samefit.report.summary import crossovers

RUNGS = [1000, 100_000, 10_000_000]


def crossover_of(on_cpu, on_gpu):
    [found] = crossovers(
        {
            Cell("logistic", "jax", "sgd", "tuned", device, "float32", rows, 1): seconds(rows)
            for rows in RUNGS
            for device, seconds in (("cpu", on_cpu), ("gpu:1", on_gpu))
        }
    )
    return found


@given(st.floats(1100, 9e6), st.floats(0, 0.9))
def test_two_power_laws_cross_where_they_are_equal(rows, power):
    assume(rows not in RUNGS)
    found = crossover_of(lambda n: n / rows, lambda n: (n / rows) ** power)
    assert found.point == pytest.approx((rows, 1))


@pytest.mark.parametrize(
    ("on_gpu", "words"),
    [
        ([0.5, 0.5, 0.25], "the GPU is faster on every rung, with 4× the CPU's speed"),
        ([0.5, 0.5, 2], "the CPU is faster on the top rung"),
        ([0.5, 2, 0.5], "overtakes at about 1,000,000 rows"),
    ],
)
def test_the_last_crossing_counts(on_gpu, words):
    assert words in crossover_of(lambda _: 1, lambda n: on_gpu[RUNGS.index(n)]).description


def test_each_rung_is_a_run_of_its_own_rows(install, samefit_command):
    install(right="toys:TOY")
    line = "run logistic --method mle --rows 500 --rows 2e2,500 --deterministic --junit junit.xml"
    _, out, err = samefit_command(f"{line} --json")
    ladder = json.loads(out)
    assert [cell["rows"] for cell in ladder["cells"]] == ladder["options"]["rows"] == [200, 500]
    assert "logistic  200 rows" in err
    for cell in ladder["cells"]:
        alone = samefit.run("logistic", method="mle", rows=cell["rows"], out=None)
        assert list(alone.cells[0].verdict.estimate) == cell["estimate"]
        hashes = ladder["studies"]["logistic"]["data_hashes"]
        assert hashes[str(cell["rows"])] == alone.studies["logistic"].data_hash
    cases = ElementTree.parse(Path("junit.xml")).iter("testcase")
    assert len({case.get("name") for case in cases}) == 2

    summary = samefit_command("report --markdown")[1]
    assert "| logistic | mle, 200 rows |" in summary
    again = json.loads(samefit_command([*shlex.split(summary.splitlines()[-1])[1:], "--json"])[1])
    assert again["options"] == ladder["options"] | {"impl": ["right"]}
