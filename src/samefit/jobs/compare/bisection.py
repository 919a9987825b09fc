"""Find the first release of a package, or the first commit, at which something changed."""

import math
import re
from collections.abc import Callable
from typing import Any, Protocol, cast, get_args

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import VERSION_PATTERN, InvalidVersion, Version

from samefit.cell import (
    DEFAULT_FIRST_FIT_THRESHOLD,
    DEFAULT_MEMORY_THRESHOLD,
    DEFAULT_OUT,
    DEFAULT_THRESHOLD,
    DEFAULT_TIMEOUT_SECONDS,
    Progress,
    Step,
    no_progress,
)
from samefit.engine.environments import releases_between
from samefit.engine.revisions import commit_of, commits_after
from samefit.engine.selection import Implementations, Names, Rows, Studies, by_label, cell_options
from samefit.errors import InstallError, UsageError
from samefit.jobs.compare.driver import compare
from samefit.quantities import Number
from samefit.records.comparison import Bisection, ComparedCell, Comparison, Finding, ReleaseTrial
from samefit.records.store import Location

_TIMING_OPTIONS = (
    "threshold", "first_fit_threshold", "memory_threshold", "budget", "out", "threads", "timeout",
)  # fmt: skip
_USAGE = "write it as `samefit bisect jax 0.4.31 0.4.38`, or as `samefit bisect v1.2 main STUDY`."


def bisect(
    package: str,
    good: str,
    bad: Studies = None,
    studies: Studies = None,
    *,
    threshold: Number = DEFAULT_THRESHOLD,
    first_fit_threshold: Number = DEFAULT_FIRST_FIT_THRESHOLD,
    memory_threshold: Number = DEFAULT_MEMORY_THRESHOLD,
    budget: Number | None = None,
    impl: Implementations = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    rows: Rows = None,
    seed: Number | None = None,
    precision: str | None = None,
    deterministic: bool = False,
    optimizer: str | None = None,
    learning_rate: Number | None = None,
    batch_size: Number | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    prior_sd: Number | None = None,
    steps: Number | None = None,
    scale: Number | None = None,
    out: Location | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = no_progress,
) -> Bisection:
    """Find the first release or commit that changed an answer, or failing that, a time or memory.

    For commits, leave out the package, as in `bisect("v1.2", "main", "train.py:workload")`. The
    later one may be "current".

    Args:
        package: Its name, such as "jax".
        good: A version from before the change. It may be the later of the two.
        bad: A version that has the change.
        studies: Names, study files, or workloads as "file.py:workload" or the function itself.
        threshold: The smallest change in speed that matters: "5%", 5 or 0.05.
        first_fit_threshold: Likewise for the first fit, which compiles. 1 s is always allowed.
        memory_threshold: Likewise for peak memory. 50 MiB is always allowed.
        budget: Seconds for each comparison. The default is 30 for each cell.
        impl: Implementations by name, a function as "file.py:fit", or the function itself.
        method: "sgd" follows the recipe, "mle" goes to the optimum, and "bayes" samples.
        mode: "stock" is the usual loop, or a workload as written. "compiled" puts that under
            the framework's compiler. "tuned", the default for studies, is samefit's fastest loop.
        device: "cpu", "gpu", or one GPU such as "gpu:1". The default is all that are found.
        dtype: "float32" or "float64". The default is float32 for sgd, and otherwise float64.
        rows: The size of the data, or several sizes. The default is the study's.
        seed: Draws the data, the starting weights and the batch order.
        precision: "full", or "tf32" for float32 sgd on a GPU.
        deterministic: Whether repeated fits must be bit-identical.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: The default is the study's, or one that suits `optimizer`.
        batch_size: Rows in each step.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        prior_sd: The width of the priors of bayes.
        steps: How many of a workload's batches to take. The default is 20.
        scale: Multiplies the width and batch size of a network such as convnet.
        out: The folder in which the result is stored. With None, nothing is.
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one import, load or fit.
        progress: Called with a line of text before each step.

    Returns:
        The two points between which the change lies, and the command that reproduces it.

    Raises:
        UsageError: If a choice is not valid.
        InstallError: If `good` or `bad` cannot be installed.
    """
    arguments = dict(locals())
    line: _Line
    if _is_version(bad):
        line = _Releases(package, good, str(bad))
    else:
        line = _Commits(package, good)
        named = [
            each
            for given in (bad, studies)
            if given
            for each in by_label(cast(Any, given)).values()
        ]
        arguments["studies"] = named or None
    options = cell_options(arguments)
    timing = {key: arguments[key] for key in _TIMING_OPTIONS}

    def compare_two(base: str, new: str, chosen: dict[str, Any]) -> Comparison:
        def report_step(step: str) -> None:
            text = f"{base} against {new}: {step}"
            progress(Step(text, step.done, step.seconds_left) if isinstance(step, Step) else text)

        return compare(line.side(base), line.side(new), progress=report_step, **timing | chosen)

    overall = compare_two(line.good, line.bad, options)
    if not (found := _main_change(overall)):
        return Bisection(line.package, overall)
    finding, culprit = found
    narrowed = culprit.options
    code = "studies" if culprit.is_users_workload else "impl"  # It may be a Python object.
    narrowed[code] = by_label(options.get(code, ())).get(culprit.impl, culprit.impl)
    progress("listing what lies between them")
    points = [line.good, *line.between(), line.bad]

    def try_point(point: str) -> ReleaseTrial:
        try:
            skips_timing = {"out": None, "answers_only": finding == "answer"}
            result = compare_two(line.good, point, narrowed | skips_timing)
            trial = _judge_release(point, result, finding, culprit)
        except (InstallError, UsageError) as error:  # Such as a commit that lacks the workload.
            trial = ReleaseTrial(point, "skipped", str(error))
        progress(f"{line.side(point)} is {trial.standing}: {trial.detail}")
        return trial

    last_good, first_bad, trials = search(points, try_point)
    final = overall
    if (last_good, first_bad) != (0, len(points) - 1):
        final = compare_two(points[last_good], points[first_bad], narrowed)
    if not any(finding in cell.findings for cell in final.cells):
        final.notes.append("These two alone do not show the change, so it may have come gradually.")
    ends, untested = (points[last_good], points[first_bad]), points[last_good + 1 : first_bad]
    return Bisection(line.package, final, finding, *ends, untested, trials, final.command)


def search(
    releases: list[str], try_release: Callable[[str], ReleaseTrial]
) -> tuple[int, int, list[ReleaseTrial]]:
    """Bisect a list of releases, of which the first is good and the last is bad.

    A release that `try_release` skips moves neither end, and another is tried instead.

    Returns:
        The index of the last good release, that of the first bad one, and every trial in the order
            of `releases`. Any releases between the two were skipped.
    """
    good, bad = 0, len(releases) - 1
    trials: dict[int, ReleaseTrial] = {}
    while untried := [index for index in range(good + 1, bad) if index not in trials]:
        index = untried[len(untried) // 2]
        trials[index] = try_release(releases[index])
        if trials[index].standing == "good":
            good = index
        elif trials[index].standing == "bad":
            bad = index
    return good, bad, [trials[index] for index in sorted(trials)]


class _Line(Protocol):
    """The points to search, from `good` to `bad`."""

    package: str | None
    good: str
    bad: str

    def side(self, point: str) -> str:
        """Return a point as a side of `compare`."""

    def between(self) -> list[str]:
        """Return the points strictly between the two ends, in order from the good one."""


class _Releases:
    """A package's releases. Making one raises UsageError if a name or a version is not valid."""

    def __init__(self, package: str, good: str, bad: str) -> None:
        try:
            requirement, self._ends = Requirement(package), (Version(good), Version(bad))
        except (InvalidRequirement, InvalidVersion) as error:
            raise UsageError(f"{error}; {_USAGE}") from None
        name = requirement.name
        if requirement.specifier or requirement.url:
            raise UsageError(f"name the package alone, as in: bisect {name} {good} {bad}")
        if self._ends[0] == self._ends[1]:
            raise UsageError(f"{good} and {bad} are the same release.")
        self.package: str | None = name
        self._with_extras, self.good, self.bad = package, good, bad

    def side(self, point: str) -> str:
        return f"{self._with_extras}=={point}"

    def between(self) -> list[str]:
        found = releases_between(str(self.package), min(self._ends), max(self._ends))
        return list(map(str, sorted(found, reverse=self._ends[0] > self._ends[1])))


class _Commits:
    """A branch's commits. Making one raises UsageError unless `good` is an ancestor of `bad`."""

    package: str | None = None

    def __init__(self, good: str, bad: str) -> None:
        self.good, self.bad = good, bad
        ends = []
        for revision in (good, "HEAD" if bad == "current" else bad):
            if not (commit := commit_of(revision)):
                raise UsageError(f"{revision!r} is not a git revision here; {_USAGE}")
            ends.append(commit)
        self._after_good = commits_after(*ends)
        if not (self._after_good or (bad == "current" and ends[0] == ends[1])):
            raise UsageError(f"{good} is not an earlier commit in the history of {bad}.")

    def side(self, point: str) -> str:
        return point

    def between(self) -> list[str]:
        # The work tree may have changes that come after its last commit.
        return self._after_good if self.bad == "current" else self._after_good[:-1]


def _is_version(given: object) -> bool:
    return isinstance(given, str) and bool(re.fullmatch(VERSION_PATTERN, given, re.X | re.I))


def _main_change(comparison: Comparison) -> tuple[Finding, ComparedCell] | None:
    """Return the gravest change and the cell that shows it best, or None if nothing changed."""
    for finding in get_args(Finding):
        if cells := [cell for cell in comparison.cells if finding in cell.findings]:
            if finding in ("memory", "first fit"):  # Later cells may inherit it in their worker.
                return finding, cells[0]
            return finding, max(cells, key=lambda cell: abs(math.log(cell.ratio or 1)))
    return None


def _judge_release(
    version: str, result: Comparison, finding: Finding, culprit: ComparedCell
) -> ReleaseTrial:
    """Decide whether a release is good, bad, or cannot be judged.

    Args:
        version: The release.
        result: Its comparison with the good release, on one cell.
        finding: The kind of change that is sought.
        culprit: That cell in the comparison of the two ends, which gives the change's size.
    """
    if not result.cells:
        return ReleaseTrial(version, "skipped", "; ".join(result.notes))
    [cell] = result.cells
    if cell.answer is None:
        return ReleaseTrial(version, "skipped", str(cell.reason))
    if finding == "answer":
        return ReleaseTrial(
            version, "bad" if cell.answer == "changed" else "good", cell.answer_in_words
        )
    if not (cell.interval and culprit.ratio):
        return ReleaseTrial(version, "skipped", f"it cannot be timed: {cell.reason}")
    if finding in ("memory", "first fit"):
        verdict = cell.memory if finding == "memory" else cell.first_fit
        if verdict in ("inconclusive", None):
            return ReleaseTrial(version, "skipped", f"its {finding} has no verdict")
        return ReleaseTrial(
            version, "bad" if verdict == "worse" else "good", f"{finding}: {verdict}"
        )
    detail = f"{cell.speed}, {cell.ratio_in_words}"
    if cell.speed == finding:
        return ReleaseTrial(version, "bad", detail)
    # Even an inconclusive interval will do, if it rules out half of the change that is sought.
    halfway = math.sqrt(culprit.ratio)
    is_ruled_out = cell.interval[1] < halfway if finding == "slower" else cell.interval[0] > halfway
    is_open = cell.speed == "inconclusive" or (finding, cell.speed) == ("faster", "not slower")
    return ReleaseTrial(version, "good" if is_ruled_out or not is_open else "skipped", detail)
