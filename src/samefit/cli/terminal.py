"""Print blocks, JSON and progress. Every command's output goes through here."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, TextColumn, TimeElapsedColumn
from rich.progress import Progress as LiveLine
from rich.style import Style

from samefit.cell import Step
from samefit.records.blocks import Block, Tone, as_text

_SECONDS_BETWEEN_LOGGED_STEPS = 30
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
    """Report steps on standard error: one live line on a terminal, and lines in a log.

    A `Step` has a bar and the time left. A log gets one of those only now and then.
    """
    console = Console(stderr=True)
    if not console.is_terminal:
        last_logged = -math.inf

        def log(step: str) -> None:
            nonlocal last_logged
            if not isinstance(step, Step):
                write(step, stderr=True)
            elif time.monotonic() - last_logged >= _SECONDS_BETWEEN_LOGGED_STEPS:
                last_logged = time.monotonic()
                write(_with_time_left(step), stderr=True)

        yield log
        return
    columns = BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    # Each redraw takes a little CPU from the fit that is being timed, so there are few.
    with LiveLine(*columns, console=console, transient=True, refresh_per_second=1) as progress:
        task = progress.add_task("", total=None)

        def draw(step: str) -> None:
            if isinstance(step, Step):
                progress.update(task, total=1, completed=step.done)
            progress.update(task, description=_with_time_left(step), refresh=True)

        yield draw


def _with_time_left(step: str) -> str:
    if not (isinstance(step, Step) and step.seconds_left):
        return step
    return f"about {math.ceil(step.seconds_left / 5) * 5} s left; {step}"
