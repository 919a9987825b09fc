"""`samefit diff`"""

from pathlib import Path
from typing import Any

from rich.text import Text

from samefit.commands.new_page import write_page
from samefit.commands.terminal import progress_line, show
from samefit.divergence.driver import diff

_TONES = {True: "green", False: "bold red", None: "bold yellow"}


def main(*, as_json: bool, out: str, **options: Any) -> int:
    with progress_line() as progress:
        found = diff(out=out, progress=progress, **options)
    _, *lines = str(found).splitlines()
    show("", *lines, Text(found.conclusion, _TONES[found.same]), stderr=as_json)
    if as_json:
        print(found.to_json(), flush=True)
    folder = Path(out).expanduser()
    show(write_page(lambda report: report.report_on_new(folder, diff=found)), stderr=as_json)
    return found.exit_status
