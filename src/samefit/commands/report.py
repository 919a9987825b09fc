"""`samefit report`"""

from pathlib import Path

from samefit import store
from samefit.commands.terminal import show
from samefit.errors import ExitStatus
from samefit.history.archive import Archive, read_archive
from samefit.report.markdown import render_markdown
from samefit.report.page import render_page
from samefit.report.summary import Summary


def main(*, runs: list[str], out: str | None, markdown: bool) -> int:
    summary = Summary(read_and_warn(runs))
    if markdown and not out:
        show(render_markdown(summary).rstrip("\n"))
        return ExitStatus.OK
    file = store.output_file(out or _page_beside(Path(runs[0]).expanduser()))
    store.write_atomically(file, (render_markdown if markdown else render_page)(summary))
    show(f"Report: {file}")
    return ExitStatus.OK


def report_on_new_run(stored: Path) -> Path:
    """Write the page for a run that was just stored, with the earlier ones as its history."""
    archive = read_and_warn([str(stored.parent)])
    # Another machine's clock, or a run beside this one, may have put later runs in the folder.
    names = [run.name for run in archive.runs]
    del archive.runs[names.index(stored.stem) + 1 :]
    file = _page_beside(stored)
    store.write_atomically(file, render_page(Summary(archive)))
    return file


def read_and_warn(sources: list[str]) -> Archive:
    archive = read_archive(sources)
    show(*(f"samefit: left out {reason}" for reason in archive.left_out), stderr=True)
    return archive


def _page_beside(source: Path) -> Path:
    """The page's place in the output folder that holds this run, or these runs."""
    folder = source if source.is_dir() else source.parent
    return (folder.parent if folder.name == "runs" else folder) / "report.html"
