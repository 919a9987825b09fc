"""`samefit compare`"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType
from rich.table import Column
from rich.text import Text

from samefit.commands.new_page import write_page
from samefit.commands.terminal import plain_table, progress_line, show
from samefit.comparison.driver import compare
from samefit.comparison.record import Comparison
from samefit.errors import ExitStatus
from samefit.report.comparison import side_by_side

_COLOURS = {"same": "green", "faster": "green", "slower": "bold red", "inconclusive": "yellow"}
_TONES = {ExitStatus.OK: "green", ExitStatus.WRONG_ANSWER: "bold red"}


def main(*, studies: list[str], as_json: bool, out: str, **options: Any) -> int:
    with progress_line() as progress:
        comparison = compare(studies=studies or None, out=out, progress=progress, **options)
    show(*describe_comparison(comparison), stderr=as_json)
    if as_json:
        print(comparison.to_json(), flush=True)
    show(write_comparison_page(comparison, out), stderr=as_json)
    return comparison.exit_status


def write_comparison_page(comparison: Comparison, out: str) -> str:
    folder = Path(out).expanduser()
    return write_page(lambda report: report.report_on_new(folder, comparison=comparison))


def describe_comparison(comparison: Comparison) -> Iterator[RenderableType]:
    yield ""
    yield Text.assemble(("base ", "bold"), comparison.base, ("   new ", "bold"), comparison.new)
    yield "Versions that differ: " + (", ".join(map(str, comparison.versions)) or "none")
    for cell in comparison.cells:
        yield ""
        yield Text(cell.name(with_rows=comparison.is_ladder), "bold")
        table = plain_table(Column(""), "")
        table.show_header = False
        tone = (
            "bold red" if cell.answer == "changed" or cell.wrong else "green" if cell.answer else ""
        )
        table.add_row("  answer", Text(cell.answer_in_words, tone))
        speed = Text(cell.speed or "not compared", _COLOURS.get(cell.speed or "", ""))
        table.add_row("  speed", Text.assemble(speed, " ", cell.ratio_in_words))
        for name, figures in side_by_side(cell).items():
            if figures:
                table.add_row(f"  {name}", figures)
        yield table
        if cell.reason:
            yield Text("\n".join(f"  {line}" for line in cell.reason.splitlines()))
        for warning in dict.fromkeys([*cell.base.warnings, *cell.new.warnings]):
            yield Text(f"  warning: {warning}", "yellow")
    yield ""
    yield from comparison.notes
    conclusion = comparison.conclusion, _TONES.get(comparison.exit_status, "bold yellow")
    threshold = f"{comparison.threshold * 100:g}%"
    yield Text.assemble(conclusion, f": {comparison.tally}, at a threshold of {threshold}.")
