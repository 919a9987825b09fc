"""`samefit replay`"""

from collections import Counter
from typing import Any

from rich.text import Text

from samefit.cell import is_ladder
from samefit.commands.terminal import plain_table, progress_line, show
from samefit.repetition import replay

_COLOURS = {"bit-identical": "green", "within rounding": "green", "different": "bold red"}


def main(*, as_json: bool, **options: Any) -> int:
    with progress_line() as progress:
        found = replay(progress=progress, **options)
    with_rows = is_ladder(found.cells)
    table, reasons = plain_table("cell", "answer", "largest gap"), []
    for cell in found.cells:
        name = cell.name(with_rows=with_rows)
        verdict = Text(cell.verdict or "no verdict", _COLOURS.get(cell.verdict or "", "yellow"))
        table.add_row(name, verdict, f"{cell.gap:.2g}" if cell.gap else "")
        reasons += [f"{name}: {cell.reason}"] * bool(cell.reason)
    changes = dict.fromkeys(f"  {change}" for cell in found.cells for change in cell.changes)
    counts = Counter(cell.verdict or "with no verdict" for cell in found.cells)
    tally = ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    show(
        "",
        table,
        "",
        *reasons,
        *(
            ["Changed since then:", *changes]
            if changes
            else ["Nothing that was recorded has changed."]
        ),
        f"Replayed {found.run}: {tally}.",
        stderr=as_json,
    )
    if as_json:
        print(found.to_json())
    return found.exit_status
