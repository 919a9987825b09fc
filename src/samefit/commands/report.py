"""`samefit report`"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from samefit import store
from samefit.commands.terminal import show
from samefit.errors import ExitStatus
from samefit.report.markdown import render_markdown
from samefit.report.page import render_page
from samefit.report.sources import Sources, read_sources


def main(*, runs: list[str], out: str | None, markdown: bool) -> int:
    sources = _read_and_warn(runs)
    if markdown and not out:
        show(render_markdown(sources).rstrip("\n"))
        return ExitStatus.OK
    file = store.output_file(out or _page_beside(Path(runs[0]).expanduser()))
    store.write_atomically(file, (render_markdown if markdown else render_page)(sources))
    show(f"Report: {file}")
    return ExitStatus.OK


def report_on_new_run(stored: Path) -> Path:
    """Write the page for a run that was just stored, with the earlier ones as its history."""
    file = _page_beside(stored)
    sources = _read_and_warn([str(file.parent)])
    if sources.summary is None:
        raise ValueError(f"{stored} cannot be read")
    # Another machine's clock, or a run beside this one, may have put later runs in the folder.
    runs = sources.summary.archive.runs
    del runs[[run.name for run in runs].index(stored.stem) + 1 :]
    store.write_atomically(file, render_page(sources))
    return file


def report_on_new(out: Path, **fresh: Any) -> Path:
    """`fresh` is the comparison, diff or sweep that was just made."""
    sources = replace(_read_and_warn([str(out)]), **fresh)
    store.write_atomically(_page_beside(out), render_page(sources))
    return _page_beside(out)


def warn_of(left_out: list[str]) -> None:
    show(*(f"samefit: left out {reason}" for reason in left_out), stderr=True)


def _read_and_warn(names: list[str]) -> Sources:
    sources = read_sources(names)
    warn_of(sources.left_out)
    return sources


def _page_beside(source: Path) -> Path:
    """The page's place in the output folder that holds this file, or these files."""
    folder = source if source.is_dir() else source.parent
    return (
        folder.parent if folder.name in ("runs", "comparisons", "diffs", "sweeps") else folder
    ) / "report.html"
