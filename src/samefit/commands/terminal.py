"""Terminal output that every command shares."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table

_UNLIMITED_WIDTH = 10_000
_TRAILING_SPACES = re.compile(
    r" +(?=(?: |\x1b\[[\d;]*m)*$)", re.MULTILINE
)  # Among colour codes too.


def show(*parts: RenderableType, stderr: bool = False) -> None:
    """Print text as it is: never read as markup, nor cut to the terminal's width."""
    stream = sys.stderr if stderr else sys.stdout
    console = Console(
        file=stream, markup=False, emoji=False, highlight=False, width=_UNLIMITED_WIDTH
    )
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    text = _TRAILING_SPACES.sub("", capture.get())
    print(text.encode(console.encoding, "replace").decode(console.encoding), end="", file=stream)


def plain_table(*columns: Column | str, gap: int = 2) -> Table:
    return Table(*columns, box=None, pad_edge=False, padding=(0, 0, 0, gap))


@contextmanager
def progress_line() -> Iterator[Callable[[str], object]]:
    """Report steps on standard error: one live line on a terminal, a line each in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda step: print(step, file=sys.stderr, flush=True)
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Each redraw takes a little CPU from the fit that is being timed, so there are few.
    with Progress(*columns, console=console, transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("", total=None)
        yield lambda step: progress.update(task, description=step, refresh=True)
