"""Find the first release of a package that changed an answer or a speed."""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from samefit.cell import Progress
from samefit.comparison import uv
from samefit.comparison.driver import compare
from samefit.comparison.record import ComparedCell, Comparison
from samefit.errors import ExitStatus, InstallError, UsageError
from samefit.plan import Names
from samefit.results import FORMAT

Standing = Literal["good", "bad", "skipped"]
Finding = Literal["answer", "slower", "faster"]


@dataclass(frozen=True)
class Trial:
    version: str
    standing: Standing
    detail: str


@dataclass
class Bisection:
    """`comparison` is of the last good release with the first bad one, or else of the two ends.

    Any of the `untested` releases, which lie between those two, may be the first instead.
    """

    package: str
    comparison: Comparison
    finding: Finding | None = None
    last_good: str | None = None
    first_bad: str | None = None
    untested: list[str] = field(default_factory=list)
    trials: list[Trial] = field(default_factory=list)

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.WRONG_ANSWER if self.finding else self.comparison.exit_status

    def to_json(self) -> str:
        command = self.comparison.command if self.finding else None
        comparison = json.loads(self.comparison.to_json())
        return json.dumps(
            {"format": FORMAT, **asdict(self), "command": command, "comparison": comparison}
        )


def bisect(
    package: str,
    good: str,
    bad: str,
    studies: Names = None,
    *,
    progress: Progress = lambda _: None,
    **options: Any,
) -> Bisection:
    """As `samefit bisect` does. `options` are those of `compare`. `good` may be the later one."""
    name, ends = _checked(package, good, bad)

    def compare_releases(base: object, new: object, chosen: dict[str, Any]) -> Comparison:
        def tell(step: str) -> None:
            progress(f"{name} {base} against {new}: {step}")

        return compare(f"{package}=={base}", f"{package}=={new}", progress=tell, **chosen)

    overall = compare_releases(good, bad, {"studies": studies, **options})
    if not (found := _clearest(overall)):
        return Bisection(name, overall)
    finding, culprit = found
    narrowed = options | _options_for(culprit)
    progress(f"listing the releases of {name}")
    between = uv.releases_between(name, min(ends), max(ends))
    releases = [good, *map(str, between if ends[0] < ends[1] else between[::-1]), bad]

    def try_release(version: str) -> Trial:
        try:
            result = compare_releases(good, version, narrowed | {"out": None})
            trial = _standing(version, result, finding, culprit)
        except InstallError as error:
            trial = Trial(version, "skipped", str(error))
        progress(f"{name} {version} is {trial.standing}: {trial.detail}")
        return trial

    last_good, first_bad, trials = search(releases, try_release)
    final = overall
    if (last_good, first_bad) != (0, len(releases) - 1):
        final = compare_releases(releases[last_good], releases[first_bad], narrowed)
    untested = releases[last_good + 1 : first_bad]
    return Bisection(
        name, final, finding, releases[last_good], releases[first_bad], untested, trials
    )


def search(
    releases: list[str], try_release: Callable[[str], Trial]
) -> tuple[int, int, list[Trial]]:
    """The first is good and the last is bad. Returns the closest such pair's positions."""
    good, bad = 0, len(releases) - 1
    trials: dict[int, Trial] = {}
    while untried := [index for index in range(good + 1, bad) if index not in trials]:
        index = untried[len(untried) // 2]
        trials[index] = try_release(releases[index])
        if trials[index].standing == "good":
            good = index
        elif trials[index].standing == "bad":
            bad = index
    return good, bad, [trials[index] for index in sorted(trials)]


def _checked(package: str, good: str, bad: str) -> tuple[str, tuple[Version, Version]]:
    try:
        requirement, ends = Requirement(package), (Version(good), Version(bad))
    except (InvalidRequirement, InvalidVersion) as error:
        raise UsageError(f"{error}; write it as: samefit bisect jax 0.4.31 0.4.38") from None
    if requirement.specifier or requirement.url:
        raise UsageError(f"name the package alone, as in: bisect {requirement.name} {good} {bad}")
    if ends[0] == ends[1]:
        raise UsageError(f"{good} and {bad} are the same release.")
    return requirement.name, ends


def _clearest(comparison: Comparison) -> tuple[Finding, ComparedCell] | None:
    """A changed answer outranks a slowdown, and that a gain."""
    if changed := [cell for cell in comparison.cells if cell.answer == "changed"]:
        return "answer", changed[0]
    speeds: tuple[Finding, ...] = "slower", "faster"
    for speed in speeds:
        if moved := [cell for cell in comparison.cells if cell.speed == speed]:
            return speed, max(moved, key=lambda cell: abs(math.log(cell.ratio or 1)))
    return None


def _options_for(cell: ComparedCell) -> dict[str, Any]:
    keys = "impl", "method", "mode", "device", "dtype", "rows", "seed"
    return {"studies": [cell.study], **{key: getattr(cell, key) for key in keys}}


def _standing(version: str, result: Comparison, finding: Finding, culprit: ComparedCell) -> Trial:
    if not result.cells:
        return Trial(version, "skipped", "; ".join(result.notes))
    [cell] = result.cells
    if cell.answer is None:
        return Trial(version, "skipped", str(cell.reason))
    if finding == "answer":
        return Trial(version, "bad" if cell.answer == "changed" else "good", cell.answer_in_words)
    if not (cell.interval and culprit.ratio):
        return Trial(version, "skipped", f"it cannot be timed: {cell.reason}")
    detail = f"{cell.speed}, {cell.ratio_in_words}"
    if cell.speed == finding:
        return Trial(version, "bad", detail)
    # Even an inconclusive interval will do, if it rules out half of the change that is sought.
    halfway = math.sqrt(culprit.ratio)
    clear = cell.interval[1] < halfway if finding == "slower" else cell.interval[0] > halfway
    return Trial(version, "good" if clear or cell.speed != "inconclusive" else "skipped", detail)
