"""`samefit bisect`"""

from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from samefit.commands.compare import describe_comparison, write_comparison_page
from samefit.commands.terminal import progress_line, show
from samefit.comparison.bisection import Bisection, bisect

_CHANGES = {"answer": "changed the answer", "slower": "is slower", "faster": "is faster"}


def main(*, studies: list[str], as_json: bool, out: str, **options: Any) -> int:
    with progress_line() as progress:
        bisection = bisect(studies=studies or None, out=out, progress=progress, **options)
    report = write_comparison_page(bisection.comparison, out)
    show(*describe_comparison(bisection.comparison), report, *_describe(bisection), stderr=as_json)
    if as_json:
        print(bisection.to_json(), flush=True)
    return bisection.exit_status


def _describe(bisection: Bisection) -> Iterator[RenderableType]:
    yield ""
    if not bisection.finding:
        yield "No difference was shown between the two releases, so there is nothing to bisect."
        return
    package = bisection.package
    for trial in bisection.trials:
        standing = "stepped over" if trial.standing == "skipped" else trial.standing
        yield f"{package} {trial.version}: {standing} ({' '.join(trial.detail.split())})"
    found = (
        f"{package} {bisection.first_bad} is the first release that {_CHANGES[bisection.finding]}"
    )
    yield Text.assemble((found, "bold"), f"; {bisection.last_good} is the last good one.")
    if bisection.untested:
        yield f"It may be one of those stepped over between them: {', '.join(bisection.untested)}."
    yield "Reproduce it with:"
    yield f"  {bisection.comparison.command}"
