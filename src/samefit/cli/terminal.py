"""Print blocks, JSON and progress. Every command's output goes through here."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as LiveLine
from rich.progress import SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.style import Style

from samefit.records.blocks import Block, Tone, as_text

_STYLES = {
    "good": "green",
    "bad": "bold red",
    "warning": "yellow",
    "muted": "dim",
    "strong": "bold",
}


def write(text: str, *, stderr: bool = False) -> None:
    """Print a line. If its reader has gone, as after `| head`, the command still finishes."""
    stream = sys.stderr if stderr else sys.stdout
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
    except OSError as error:
        # Python would try to write the rest again as it exits, and then change the exit status.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise


def show(*blocks: Block, stderr: bool = False) -> None:
    """Print blocks, in colour on a terminal."""
    console = Console(stderr=stderr)
    has_colour = console.color_system and not console.no_color

    def paint(text: str, tone: Tone) -> str:
        return Style.parse(_STYLES[tone]).render(text) if has_colour else text

    if text := as_text(blocks, paint):
        write(text, stderr=stderr)


@contextmanager
def progress_line() -> Iterator[Callable[[str], object]]:
    """Report steps on standard error: one live line on a terminal, a line each in a log."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda step: write(step, stderr=True)
        return
    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Each redraw takes a little CPU from the fit that is being timed, so there are few.
    with LiveLine(*columns, console=console, transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("", total=None)
        yield lambda step: progress.update(task, description=step, refresh=True)
