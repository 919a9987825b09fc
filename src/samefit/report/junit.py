"""Write a run as JUnit XML: a suite for each study, and a test case for each cell."""

import re
from collections import Counter
from itertools import groupby
from xml.etree import ElementTree

from samefit.records.run import CellResult, Run

_ELEMENTS = {"failed": "failure", "error": "error", "skipped": "skipped"}
# A crashed framework's last output can hold colour codes, which XML cannot.
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render_junit(run: Run) -> str:
    """Return a run as a JUnit XML document. A test case's time is its cell's steady time."""
    root = ElementTree.Element("testsuites", _counts(run.cells), name="samefit")
    for study, group in groupby(run.cells, key=lambda result: result.cell.study):
        results = list(group)
        suite = ElementTree.SubElement(root, "testsuite", _counts(results), name=study)
        for result in results:
            cell = result.cell
            case = ElementTree.SubElement(
                suite,
                "testcase",
                classname=f"samefit.{study}",
                name=cell.name(with_rows=run.is_ladder).removeprefix(f"{study} "),
                time=f"{result.timing.steady if result.timing else 0:.6f}",
            )
            if result.status != "passed":
                ElementTree.SubElement(
                    case, _ELEMENTS[result.status], message=result.reason or ""
                ).text = result.reason
            if result.warnings:
                ElementTree.SubElement(case, "system-err").text = "\n".join(result.warnings)
    ElementTree.indent(root)
    return _NOT_XML.sub("\ufffd", ElementTree.tostring(root, "unicode", xml_declaration=True))


def _counts(results: list[CellResult]) -> dict[str, str]:
    counts = Counter(result.status for result in results)
    return {
        "tests": str(len(results)),
        "failures": str(counts["failed"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
    }
