"""`samefit run`"""

from typing import Any

from samefit.commands.run_table import describe_run
from samefit.commands.terminal import progress_line, show
from samefit.runner import run


def main(*, studies: list[str], as_json: bool, **options: Any) -> int:
    with progress_line() as progress:
        record = run(studies or None, progress=progress, **options)
    show(*describe_run(record), stderr=as_json)
    if as_json:
        print(record.to_json())
    return record.exit_status
