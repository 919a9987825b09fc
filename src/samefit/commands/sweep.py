"""`samefit sweep`"""

from pathlib import Path
from typing import Any

from samefit.blocks import as_text
from samefit.cell import DEFAULT_STUDIES
from samefit.commands.new_page import write_page
from samefit.commands.terminal import progress_line, show
from samefit.report.sweep import sweep_blocks
from samefit.sweeping.driver import sweep


def main(*, studies: list[str], as_json: bool, out: str, **options: Any) -> int:
    with progress_line() as progress:
        found = sweep(studies or DEFAULT_STUDIES[0], out=out, progress=progress, **options)
    show(as_text(sweep_blocks(found)), f"{found.conclusion}.", stderr=as_json)
    if as_json:
        print(found.to_json(), flush=True)
    folder = Path(out).expanduser()
    show(write_page(lambda report: report.report_on_new(folder, sweep=found)), stderr=as_json)
    return found.exit_status
