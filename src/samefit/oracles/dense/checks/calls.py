"""Make each timed call of a user's function do the work, and check that it did.

A function returns only its final weights, and could keep them from an earlier call. So each timed
call ends with batches that no earlier call has had. The reference finds the right answer by
replaying only those, from its own state just before them.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.oracles.dense.checks.allowance import Allowance, Descend
from samefit.oracles.dense.checks.path import SAME_PATH, ReferencePath, Refit, doublings_below
from samefit.oracles.dense.reference.descent import Descent, RoundingDescent
from samefit.oracles.protocol import Checker, Fitter, LoadedWorkload, Oracle, Sample
from samefit.problem import Problem
from samefit.records.run import Check, Verdict

TIMED_CALL = "timed-call"

# Two expected answers are clearly different beyond this many units in the last place per step.
_CLEARLY_DIFFERENT = 4
# After this many repeats of its only answer, a function gets no verdict. It must be fewer than
# the samples that any cell takes.
_MOST_REPEATS = 2


@dataclass(frozen=True, eq=False)
class Variation:
    """The row numbers of a call's first batch, and of its last few batches end to end."""

    first_rows: Array
    last_rows: Array


def with_earlier_epochs(path: Array, problem: Problem, refit: Refit) -> Array:
    """Fill in a function's weights after epochs 1, 2, 4 and so on, by calling it on those.

    All these calls together take less than two whole fits, and each has its own time-out.
    """
    path = path.copy()
    for epochs in doublings_below(len(path)):
        end = refit(problem.first_steps(epochs * problem.steps_per_epoch))[-1]
        path[epochs - 1] = np.where(np.isnan(end), np.inf, end)  # NaN marks an epoch not shown.
    return path


class FunctionChecker(Checker):
    """Runs a user's function, giving each call after the first some batches of its own."""

    def __init__(
        self, oracle: Oracle, fitter: Fitter, loaded: LoadedWorkload, reference: ReferencePath
    ) -> None:
        super().__init__(oracle, fitter, loaded)
        self._reference = reference
        self._calls: _Calls | None = None
        self._first_verdict = Verdict()
        self._latest: Variation | None = None

    @property
    def bit_identical(self) -> None:
        return None

    def fit(self, place: int | None = None) -> Sample:
        if self._calls is None:
            first = self.loaded.fit(place)
            problem, outcome = self._reference.problem, first.outcome
            path = with_earlier_epochs(outcome.path, problem, self.fitter.fit_once)
            return replace(first, outcome=replace(outcome, path=path))
        self._latest = self._calls.vary()
        self.loaded.ask("vary", **vars(self._latest))
        return replace(self.loaded.fit(place), variation=self._latest)

    def verify(self, sample: Sample) -> Verdict:
        end = sample.outcome.path[-1]
        if self._calls is None:
            self._first_verdict = super().verify(sample)
            if self._first_verdict.failure:
                return self._first_verdict
            amplifies = "drift" in self._first_verdict.measured(SAME_PATH)
            self._calls = _Calls(self._reference, end, self._prefix, amplifies=amplifies)
        # A profiled call is not made through `fit`, so it repeats the latest variation.
        variation = sample.variation or self._latest or self._calls.unvaried
        with np.errstate(all="ignore"):
            check = self._calls.check(end, variation)
        if check.status == "failed":
            return Verdict((*self._first_verdict.checks, check))
        return self._first_verdict

    def _prefix(self, steps: int) -> Array:
        """Return the function's weights after so many steps, and restore the latest variation."""
        weights = self.loaded.ask("prefix", steps=steps)["weights"]
        if self._latest:
            self.loaded.ask("vary", **vars(self._latest))
        return weights


class _Calls:
    """Varies and checks the timed calls of one function on one problem.

    Args:
        first: The final weights of the first call, which has passed the path check.
        prefix: Returns the function's weights after so many steps.
        amplifies: Whether rounding has moved this fit's path further than usual.
    """

    def __init__(
        self,
        reference: ReferencePath,
        first: Array,
        prefix: Callable[[int], Array],
        *,
        amplifies: bool,
    ) -> None:
        problem = self._problem = reference.problem
        self._reference, self._prefix, self._amplifies = reference, prefix, amplifies
        steps = range(reference.near_end.steps + 1, problem.steps + 1)
        batches = [problem.rows_of(step) for step in steps]
        self._splits = np.cumsum([len(batch) for batch in batches])[:-1]
        self._random = np.random.default_rng(len(problem.y))
        self.unvaried = Variation(problem.rows_of(1), np.concatenate(batches))
        self._repeats = 0
        self._rounded: dict[int, Descent] = {}
        self._own_start: Array | None = None
        # Each answer so far, with what the reference expected of that call.
        self._answers = {first.tobytes(): reference.expected[-1]}

    def vary(self) -> Variation:
        """Draw new last batches, and shuffle the rows within the first batch.

        The shuffle stops a function from resuming after the batches that it has seen before. It
        changes only the rounding, so it is left out if the fit amplifies that.
        """
        first_rows, count = self.unvaried.first_rows, len(self.unvaried.last_rows)
        if not self._amplifies:
            first_rows = self._random.permutation(first_rows)
        return Variation(first_rows, self._random.integers(len(self._problem.y), size=count))

    def check(self, end: Array, variation: Variation) -> Check:
        """Judge a call's weights. Raises CellError if they cannot be judged."""
        allowance = self._whole_call(variation, end.dtype.name)
        path_allowance = self._reference.allowance(end.dtype.name)
        if self._is_an_old_answer(end, allowance.expected[0], variation):
            return _failed("on other batches, it gave the same answer as before, to the bit")
        if self._amplifies and not path_allowance.is_decisive()[-1]:
            return self._check_from_its_own_weights(end, variation)
        # The path check's limits count too, as they allow for a fit that rounding took off course
        # earlier and that has not yet come back.
        within_path_limits = (allowance.gaps(end[None]) <= path_allowance.limits(0)[-1]).all()
        if within_path_limits or allowance.excess(end[None]) <= 1:
            return _PASSED
        gap, limit = allowance.describe(end[None], 0)
        return _failed(
            f"on other last batches, it ends {gap:.2g} from the reference's replay "
            f"(limit {limit:.2g})"
        )

    def _is_an_old_answer(self, end: Array, expected: Array, variation: Variation) -> bool:
        """Return whether a call repeated an answer that its batches should have changed."""
        before = self._answers.setdefault(end.tobytes(), expected)
        if before is expected or variation is self.unvaried:
            return False
        # Steps that are too small for the dtype change nothing, whatever their batches are.
        unit = np.abs(np.spacing(end)) * (len(self._splits) + 1)
        moved = (np.abs(before - expected) > _CLEARLY_DIFFERENT * unit).any()
        if moved and not self._amplifies:
            return True
        self._repeats += 1
        if self._repeats >= _MOST_REPEATS and len(self._answers) == 1:
            raise CellError(
                "no verdict: other batches leave its answer the same to the bit, so nothing shows "
                "that a timed call does the work; change the learning rate, or use more rows"
            )
        return False

    def _check_from_its_own_weights(self, end: Array, variation: Variation) -> Check:
        """Judge the last steps alone, replayed from the function's own weights before them.

        This is for a fit that rounding has taken too far from the reference's path to compare.
        """
        if self._own_start is None:
            steps = self._reference.near_end.steps
            self._own_start = self._prefix(steps) if steps else self._problem.start
        last = self._last_steps(self._own_start, variation, end.dtype.name)
        if last.excess(end[None])[0] <= 1 and last.is_decisive()[0]:
            return _PASSED
        # It may still be right: its optimiser's state or order of summing can differ from ours.
        raise CellError(
            "no verdict: rounding alone moves where this recipe ends, so a timed call cannot be "
            "checked; lower the learning rate, or use --dtype float64"
        )

    def _whole_call(self, variation: Variation, dtype: str) -> Allowance:
        """Return the allowance for a call's end. The replays up to its last batches are cached."""

        def near_end(descend: Descend) -> Descent:
            descent = descend(self._problem)
            if not isinstance(descent, RoundingDescent):
                return self._reference.near_end.copy()
            if descent.seed not in self._rounded:
                descent.advance_to(self._reference.near_end.steps)
                self._rounded[descent.seed] = descent
            return self._rounded[descent.seed].copy()

        return self._allowance(near_end, variation, self._problem.start, self._problem.steps, dtype)

    def _last_steps(self, start: Array, variation: Variation, dtype: str) -> Allowance:
        """Return the allowance for a call's last steps alone, taken from the given weights."""

        def near_end(descend: Descend) -> Descent:
            return descend(self._problem).resumed(self._reference.near_end, start)

        return self._allowance(near_end, variation, start, len(self._splits) + 1, dtype)

    def _allowance(
        self,
        near_end: Callable[[Descend], Descent],
        variation: Variation,
        origin: Array,
        steps: int,
        dtype: str,
    ) -> Allowance:
        """Return the allowance for a variation's last batches, taken from `near_end`'s descent."""

        def replay(descend: Descend = Descent) -> Array:
            descent = near_end(descend)
            for rows in np.split(variation.last_rows, self._splits):
                descent.step(rows)
            return descent.weights[None]

        hypothesis = self._problem.hypothesis
        return Allowance(
            hypothesis, replay, replay(), origins=origin, steps=steps, dtype=dtype, tf32=False
        )


_PASSED = Check(
    TIMED_CALL, "passed", "a call with new last batches ends where the reference's does"
)


def _failed(detail: str) -> Check:
    return Check(
        TIMED_CALL, "failed", f"{detail}. Each call must do the whole fit, and keep no weights"
    )
