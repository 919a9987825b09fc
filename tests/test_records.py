"""Stored records of every kind, the rule for the same answer, and the three writers of blocks."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samefit.errors import ExitStatus
from samefit.records import store
from samefit.records.answers import compare_answers
from samefit.records.blocks import Notes, Styled, TextTable, as_html, as_markdown, as_text
from tests.conftest import ROOT
from tests.histories import REAL_RUN

RELEASED = [REAL_RUN, *sorted((ROOT / "tests/data/format-1").iterdir())]


def lost(stored, read, where=""):
    """Yields each place at which `read` does not hold what was `stored`."""
    if isinstance(stored, dict) and isinstance(read, dict):
        for key, value in stored.items():
            yield from lost(value, read.get(key, "missing"), f"{where}.{key}")
    elif isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        for index, pair in enumerate(zip(stored, read, strict=True)):
            yield from lost(*pair, f"{where}[{index}]")
    elif stored != read:
        yield where


@pytest.mark.parametrize("file", RELEASED, ids=lambda file: file.stem)
def test_a_released_record_opens_whole(samefit_command, file):
    record = store.read(file)
    assert record.kind == file.stem.partition("-")[0]
    assert list(lost(json.loads(file.read_text()), record.to_dict())) == []
    Path("again.json").write_text(record.to_json())
    assert store.read(Path("again.json")) == record
    assert samefit_command(f"report {file} --out page.html")[0] == ExitStatus.OK
    assert record.conclusion in samefit_command(f"report {file} --markdown")[1]


def test_a_record_of_another_kind_is_not_taken_for_a_run(samefit_command):
    status, _, err = samefit_command(f"replay {ROOT}/tests/data/format-1/diff.json")
    assert (status, "it is a diff, and not a run" in err) == (ExitStatus.BAD_USAGE, True)


CELL = store.read(REAL_RUN).cells[0]


@given(st.floats(1e-9, 1), st.floats(0, 1), st.floats(0, 4), st.sampled_from(["passed", "failed"]))
def test_two_answers_may_be_twice_the_larger_tolerance_apart(tolerance, share, gap, status):
    a = replace(CELL, status=status, evidence=None, estimate=(0, 0), tolerance=(tolerance,) * 2)
    b = replace(a, estimate=(0, gap * tolerance), tolerance=(share * tolerance,) * 2)
    assert compare_answers(a, b) == compare_answers(b, a) == (gap <= 2, gap * tolerance, None)


def test_only_right_answers_are_excused_by_having_no_limit():
    a = replace(CELL, evidence=None, estimate=(0, 0), tolerance=(None, None))
    b = replace(a, estimate=(5, 5))
    assert compare_answers(a, b).same
    assert not compare_answers(a, replace(b, status="failed")).same
    assert not compare_answers(replace(a, status="failed"), replace(b, status="failed")).same


def test_each_writer_keeps_text_as_text():
    text = "<b>*x*|\x1b[2J"
    blocks = [text, TextTable([["a", text], [Styled((text, "bad")), "1"]]), Notes([text], "Title")]
    assert as_text(blocks).count("<b>*x*| [2J") == 4
    assert as_markdown(blocks).count(r"\<b\>\*x\*\|") == 4
    assert as_html(blocks).count("&lt;b&gt;*x*|") == 4
