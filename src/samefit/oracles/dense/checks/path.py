"""Check that, from the same weights and batches, every epoch ends where the reference's does.

This is the `same-path` check. SGD forgets a fault within a few hundred steps, and at a high rate it
amplifies rounding until no path can be compared. So where either could hide a fault, the cell is
also fitted in other ways: in *stretches*, which are epochs too short to amplify anything, and at a
*gentle* learning rate, which is too low to forget anything.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.oracles.dense.checks.allowance import Allowance
from samefit.oracles.dense.reference.descent import Descent, replay, replay_each_epoch
from samefit.problem import Problem
from samefit.records.run import Check

SAME_PATH = "same-path"

STRETCH_STEPS = 10
_MIN_DECISIVE_STRETCHES = 0.1  # As a share of them all.
# A fit remembers its start if skipping this share of its steps moves its end by this many limits.
_SKIPPED_SHARE, _REMEMBERED = 0.1, 5
# The values of learning rate × steps to try for a gentle fit. Features are standardised, so such a
# fit gets only part of the way to its optimum.
_GENTLE_REACHES = 1.0, 0.1, 0.01, 1e-4, 1e-6
_ADAPTIVE_REACH = 0.3  # Adam and RMSprop take full steps, however small the gradient is.

Refit = Callable[[Problem], Array]  # Runs the same cell on another problem.


class ReferencePath:
    """The reference's replay of a problem, and the check of a fit's path against it.

    Attributes:
        expected: The packed weights after each epoch.
        near_end: The descent `STRETCH_STEPS` steps before the end, or at the start of a shorter
            fit.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, descent, ends = problem, Descent(problem), []
        self.near_end, near_end = descent.copy(), problem.steps - STRETCH_STEPS
        for end in problem.checkpoints:
            if descent.steps < near_end <= end:
                descent.advance_to(near_end)
                self.near_end = descent.copy()
            ends.append(descent.advance_to(end))
        self.expected = np.array(ends)
        self._allowances: dict[tuple[str, bool], Allowance] = {}

    def allowance(self, dtype: str, *, tf32: bool = False) -> Allowance:
        """Return the limits for each epoch's end. They are cached for cells of the same dtype."""
        if (dtype, tf32) not in self._allowances:
            self._allowances[dtype, tf32] = Allowance(
                self.problem.hypothesis,
                partial(replay, self.problem),
                self.expected,
                origins=self.problem.start,
                steps=np.array(self.problem.checkpoints),
                dtype=dtype,
                tf32=tf32,
                carry=True,
            )
        return self._allowances[dtype, tf32]

    def check(
        self, path: Array, refit: Refit | None, *, tf32: bool = False, is_function: bool = False
    ) -> Check:
        """Judge the weights after each epoch. Raises CellError if no check can decide.

        A function shows only some epochs, with NaN for the rest, and begins each short stretch
        with a new optimiser. Without `refit`, only the path itself is judged.
        """
        allowance = self.allowance(path.dtype.name, tf32=tf32)
        shown = ~np.isnan(path[:, 0])
        check = _judge(allowance, path, "epoch", shown)
        if check.status == "failed" or not refit:
            return check
        amplifies = not (allowance.usual_excess(path)[shown] <= 1).all()
        if amplifies:
            drift = {"drift": float(allowance.limits()[-1].max())}
            check = _check_stretches(self.problem, refit, tf32=tf32, restarts=is_function)
            detail = (
                f"rounding moves this fit further than usual, so in short stretches: {check.detail}"
            )
            check = replace(check, detail=detail, measured={**check.measured, **drift})
        # TF32 is too coarse to show a skipped step. The same cell at full precision must pass too.
        if check.status == "failed" or tf32:
            return check
        if amplifies or is_function:
            gentle = self._gentle
        elif self._forgets_within_an_epoch:
            gentle = self._gentle_first_epoch
        else:
            return check
        return gentle.check_every_step(check, refit, is_function=is_function)

    def check_every_step(self, so_far: Check, refit: Refit, *, is_function: bool) -> Check:
        """Refit the cell on this gentle problem, to check that it skips no step.

        Returns `so_far` with that finding added, or a failed check. Raises CellError if rounding
        could hide a skipped step even here.
        """
        path = refit(self.problem)
        allowance = self.allowance(path.dtype.name)
        # A function shows only its end.
        first_shown = len(path) - 1 if is_function else 0
        shown = np.arange(len(path)) >= first_shown
        check = _judge(allowance, path, "epoch", shown)
        rate = f"at a learning rate of {self.problem.recipe.learning_rate:g}"
        if check.status == "failed":
            hint = "It may skip batches"
            if is_function:
                hint += ", remember an answer, or not take its rate from problem.recipe"
            detail = f"{rate}, where every step leaves a trace, {check.detail}. {hint}"
            return replace(check, detail=detail)
        if not allowance.is_decisive()[-1]:
            raise CellError(f"no verdict: even {rate}, rounding could hide a fit that skips steps")
        return replace(so_far, detail=f"{so_far.detail}; {rate}, no step is missing")

    @cached_property
    def _forgets_within_an_epoch(self) -> bool:
        """Whether the first epoch's end would hide that its first steps were skipped."""
        late = _end_after_a_late_start(self.problem.first_steps(self.problem.steps_per_epoch))
        return not self.allowance("float32").usual_excess(late)[0] > _REMEMBERED

    @cached_property
    def _gentle(self) -> "ReferencePath":
        return _gentle_path(self.problem)

    @cached_property
    def _gentle_first_epoch(self) -> "ReferencePath":
        return _gentle_path(self.problem.first_steps(self.problem.steps_per_epoch))


def _gentle_path(problem: Problem) -> ReferencePath:
    """Replay the same steps at the highest rate tried that neither forgets nor amplifies."""
    recipe = problem.recipe
    share = _ADAPTIVE_REACH if recipe.is_adaptive else 1 - recipe.momentum
    for reach in _GENTLE_REACHES:
        rate = float(
            f"{min(reach, recipe.learning_rate * problem.steps) * share / problem.steps:.1g}"
        )
        gentle = ReferencePath(replace(problem, recipe=replace(recipe, learning_rate=rate)))
        if _moves_steadily(gentle):
            return gentle
    raise CellError("no verdict: at no learning rate would this fit show a skipped step")


def _moves_steadily(reference: ReferencePath) -> bool:
    """Return whether skipping the first steps moves the end by about those steps' share."""
    problem = reference.problem
    share = max(_SKIPPED_SHARE, 1 / problem.steps)
    shift = np.abs(_end_after_a_late_start(problem) - reference.expected[-1]).max()
    movement = np.abs(reference.expected - problem.start).max()
    return bool(0.1 * share * movement < shift < 10 * share * movement)


def _end_after_a_late_start(problem: Problem) -> Array:
    """Return the final weights of a fit that skips the first `_SKIPPED_SHARE` of its steps."""
    late = Descent(problem)
    late.steps = max(1, int(_SKIPPED_SHARE * problem.steps))
    return late.advance_to(problem.steps)


def gaps_in_stretches(problem: Problem, refit: Refit, *, restarts: bool) -> Array:
    """Return each stretch's gap, scaled so that its limit is the dtype's tolerance."""
    allowance, found = _fit_in_stretches(problem, refit, restarts=restarts, tf32=False)
    return allowance.tolerance * allowance.excess(found)


def doublings_below(limit: int) -> list[int]:
    """Return 1, 2, 4 and so on, as far as they are less than `limit`."""
    return [2**power for power in range((limit - 1).bit_length())]


def _check_stretches(problem: Problem, refit: Refit, *, restarts: bool, tf32: bool) -> Check:
    """Refit the cell in stretches, and judge each. Raises CellError if too few can be judged."""
    allowance, found = _fit_in_stretches(problem, refit, restarts=restarts, tf32=tf32)
    check = _judge(allowance, found, "stretch", np.ones(len(found), bool))
    # A stretch that is chaotic within itself shows nothing, so the rest must decide.
    stable = ~allowance.is_chaotic()
    if check.status == "failed" and stable.any():
        check = _judge(allowance, found, "stretch", stable)
    is_decided = tf32 or (stable & allowance.is_decisive()).mean() >= _MIN_DECISIVE_STRETCHES
    if (check.status == "passed" and not is_decided) or not stable.any():
        raise CellError(
            f"no verdict: within {STRETCH_STEPS} steps, rounding can move this fit as far as a "
            "fault would; change the learning rate, or use --dtype float64"
        )
    return check


def _fit_in_stretches(
    problem: Problem, refit: Refit, *, restarts: bool, tf32: bool
) -> tuple[Allowance, Array]:
    """Fit the same rows in the same order, cut into epochs too short to amplify anything.

    Returns the allowance for each stretch, replayed from the cell's own weights, and the cell's
    path.
    """
    length = min(STRETCH_STEPS * problem.recipe.batch_size, problem.order.shape[1])
    rows = problem.order.ravel()
    order = rows[: len(rows) // length * length].reshape(-1, length)
    stretches = replace(problem, order=order, in_stretches=True)
    found = refit(stretches)
    replay_stretches = partial(replay_each_epoch, stretches, found, restarted=restarts)
    allowance = Allowance(
        problem.hypothesis,
        replay_stretches,
        replay_stretches(),
        origins=np.vstack([problem.start, found[:-1]]),
        steps=stretches.steps_per_epoch,
        dtype=found.dtype.name,
        tf32=tf32,
    )
    return allowance, found


def _judge(allowance: Allowance, found: Array, unit: str, shown: Array) -> Check:
    """Compare the lines that `shown` marks with their limits. `unit` names a line in messages."""
    excess = np.where(shown, allowance.excess(found, shown), 0)
    strayed = np.flatnonzero(~(excess <= 1))
    gap, limit = allowance.describe(found, strayed[0] if len(strayed) else int(excess.argmax()))
    if len(strayed):
        detail = f"{unit} {strayed[0] + 1} ends {gap:.2g} from the reference's replay "
        detail += f"(limit {limit:.2g})"
    else:
        largest = allowance.gaps(found)[shown].max()
        every = f"every {unit}" if shown.all() else f"each {unit} that shows anything"
        detail = f"{every} ends within {largest:.2g} of the reference's replay"
    return Check(
        SAME_PATH, "failed" if len(strayed) else "passed", detail, {"gap": gap}, {"gap": limit}
    )
