"""Find the first release of a package that changed an answer or a speed."""

import math
from collections.abc import Callable
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version

from samefit.cell import (
    DEFAULT_OUT,
    DEFAULT_THRESHOLD,
    DEFAULT_TIMEOUT_SECONDS,
    Progress,
    no_progress,
)
from samefit.engine.environments import releases_between
from samefit.engine.selection import Implementations, Names, Rows, Studies, by_label, cell_options
from samefit.errors import InstallError, UsageError
from samefit.jobs.compare.driver import compare
from samefit.quantities import Number
from samefit.records.comparison import Bisection, ComparedCell, Comparison, Finding, ReleaseTrial
from samefit.records.store import Location


def bisect(
    package: str,
    good: str,
    bad: str,
    studies: Studies = None,
    *,
    threshold: Number = DEFAULT_THRESHOLD,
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
    """Find the first release of a package that changed an answer, or failing that, a speed.

    Args:
        package: Its name, such as "jax".
        good: A version from before the change. It may be the later of the two.
        bad: A version that has the change.
        studies: Names, study files, or workloads as "file.py:workload" or the function itself.
        threshold: The smallest change in speed that matters: "5%", 5 or 0.05.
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
        The two releases between which the change lies, and the command that reproduces it.

    Raises:
        UsageError: If a choice is not valid.
        InstallError: If `good` or `bad` cannot be installed.
    """
    options = cell_options(locals())
    options |= {"threshold": threshold, "budget": budget, "out": out}
    options |= {"threads": threads, "timeout": timeout}
    name, ends = _parse_releases(package, good, bad)

    def compare_releases(base: object, new: object, chosen: dict[str, Any]) -> Comparison:
        def report_step(step: str) -> None:
            progress(f"{name} {base} against {new}: {step}")

        return compare(f"{package}=={base}", f"{package}=={new}", progress=report_step, **chosen)

    overall = compare_releases(good, bad, options)
    if not (found := _main_change(overall)):
        return Bisection(name, overall)
    finding, culprit = found
    narrowed = options | _options_for(culprit)
    code = "studies" if culprit.is_users_workload else "impl"  # It may be a Python object.
    narrowed[code] = by_label(options.get(code, ())).get(culprit.impl, culprit.impl)
    progress(f"listing the releases of {name}")
    between = releases_between(name, min(ends), max(ends))
    releases = [good, *map(str, between if ends[0] < ends[1] else between[::-1]), bad]

    def try_release(version: str) -> ReleaseTrial:
        try:
            result = compare_releases(good, version, narrowed | {"out": None})
            trial = _judge_release(version, result, finding, culprit)
        except InstallError as error:
            trial = ReleaseTrial(version, "skipped", str(error))
        progress(f"{name} {version} is {trial.standing}: {trial.detail}")
        return trial

    last_good, first_bad, trials = search(releases, try_release)
    final = overall
    if (last_good, first_bad) != (0, len(releases) - 1):
        final = compare_releases(releases[last_good], releases[first_bad], narrowed)
    untested = releases[last_good + 1 : first_bad]
    return Bisection(
        name,
        final,
        finding,
        releases[last_good],
        releases[first_bad],
        untested,
        trials,
        final.command,
    )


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


def _parse_releases(package: str, good: str, bad: str) -> tuple[str, tuple[Version, Version]]:
    """Return the package's name and the two versions. Raises UsageError if they are not valid."""
    try:
        requirement, ends = Requirement(package), (Version(good), Version(bad))
    except (InvalidRequirement, InvalidVersion) as error:
        raise UsageError(f"{error}; write it as: samefit bisect jax 0.4.31 0.4.38") from None
    if requirement.specifier or requirement.url:
        raise UsageError(f"name the package alone, as in: bisect {requirement.name} {good} {bad}")
    if ends[0] == ends[1]:
        raise UsageError(f"{good} and {bad} are the same release.")
    return requirement.name, ends


def _main_change(comparison: Comparison) -> tuple[Finding, ComparedCell] | None:
    """Return the change to look for and the cell that shows it best, or None if nothing changed.

    A changed answer comes before a slowdown, and a slowdown before a speed-up.
    """
    if changed := [cell for cell in comparison.cells if cell.answer == "changed"]:
        return "answer", changed[0]
    speeds: tuple[Finding, ...] = "slower", "faster"
    for speed in speeds:
        if moved := [cell for cell in comparison.cells if cell.speed == speed]:
            return speed, max(moved, key=lambda cell: abs(math.log(cell.ratio or 1)))
    return None


def _options_for(cell: ComparedCell) -> dict[str, Any]:
    """Return the options of `compare` that select this cell alone."""
    chosen = {key: getattr(cell, key) for key in ("impl", "method", "dtype", "rows")}
    if cell.is_workload:  # Its own code decides these, even if other studies were given them.
        chosen = dict.fromkeys(chosen) | {"impl": None if cell.is_users_workload else cell.impl}
    return (
        chosen
        | {key: getattr(cell, key) for key in ("mode", "device", "seed")}
        | {"studies": [cell.study]}
    )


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
    detail = f"{cell.speed}, {cell.ratio_in_words}"
    if cell.speed == finding:
        return ReleaseTrial(version, "bad", detail)
    # Even an inconclusive interval will do, if it rules out half of the change that is sought.
    halfway = math.sqrt(culprit.ratio)
    is_ruled_out = cell.interval[1] < halfway if finding == "slower" else cell.interval[0] > halfway
    return ReleaseTrial(
        version, "good" if is_ruled_out or cell.speed != "inconclusive" else "skipped", detail
    )
