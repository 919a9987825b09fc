"""Write a run or a comparison as JUnit XML: a suite for each study, and a case for each cell."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from samefit.cell import Cell, Status
from samefit.errors import ExitStatus
from samefit.records.comparison import Comparison
from samefit.records.run import Run
from samefit.report.comparison_blocks import trouble_with

_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}
_STATUSES: dict[ExitStatus, Status] = {
    ExitStatus.OK: "passed",
    ExitStatus.WRONG_ANSWER: "failed",
    ExitStatus.NO_VERDICT: "error",
}
# A crashed framework's last output can hold colour codes, which XML cannot.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Case(NamedTuple):
    suite: str
    name: str
    status: Status
    message: str | None
    seconds: float | None = None
    warnings: Sequence[str] = ()


def render_junit(record: Run | Comparison) -> str:
    """Return a record as a JUnit XML document. A case's time is its (new) steady time."""
    cases = list(_cases_of_run(record) if isinstance(record, Run) else _cases_of_comparison(record))
    suites = defaultdict(list)
    for case in cases:
        suites[case.suite].append(case)
    root = ElementTree.Element("testsuites", _counts(cases), name="samefit")
    for study, members in suites.items():
        suite = ElementTree.SubElement(root, "testsuite", _counts(members), name=study)
        for case in members:
            element = ElementTree.SubElement(
                suite,
                "testcase",
                classname=f"samefit.{study}",
                name=case.name,
                time=f"{case.seconds or 0:.6f}",
            )
            if case.status != "passed":
                tag = _ELEMENTS[case.status]
                ElementTree.SubElement(element, tag, message=case.message or "").text = case.message
            if case.warnings:
                ElementTree.SubElement(element, "system-err").text = "\n".join(case.warnings)
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode", xml_declaration=True))


def _cases_of_run(run: Run) -> Iterator[_Case]:
    for cell in run.cells:
        seconds = cell.timing.steady if cell.timing else None
        yield _Case(*_names(cell, run.is_ladder), cell.status, cell.reason, seconds, cell.warnings)


def _cases_of_comparison(comparison: Comparison) -> Iterator[_Case]:
    for cell in comparison.cells:
        trouble = trouble_with(cell, f"{comparison.threshold * 100:g}%")
        yield _Case(
            *_names(cell, comparison.is_ladder),
            _STATUSES[cell.outcome],
            "\n".join(filter(None, [f"it {trouble}", cell.reason])),
            cell.new.steady_seconds,
            [*cell.base.warnings, *cell.new.warnings],
        )
    if not comparison.cells:  # A file with no cases would read as a pass.
        yield _Case("compare", "any fit", "error", "\n".join(["nothing ran", *comparison.notes]))


def _names(cell: Cell, with_rows: bool) -> tuple[str, str]:
    return cell.study, cell.name(with_rows=with_rows).removeprefix(f"{cell.study} ")


def _counts(cases: list[_Case]) -> dict[str, str]:
    counts = Counter(case.status for case in cases)
    return {
        "tests": str(len(cases)),
        "failures": str(counts["failed"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
