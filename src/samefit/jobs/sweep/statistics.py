"""Compute a sweep's statistics: bias, RMSE, coverage, and differences between implementations.

Fits are put in the order of their seeds, so no sum depends on which finished first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal

import numpy as np
from scipy.special import bdtr, bdtrc, stdtrit

from samefit.cell import Cell, Status
from samefit.hypothesis import Array
from samefit.jobs.sweep.trial import SeedResult
from samefit.oracles.dense.checks.ending import MARGIN, interval_reach
from samefit.records.sweep import Fall, Pair, SweptCell
from samefit.study import Study

_LEVEL = 0.95
_ROWS_PER_WEIGHT = 1000  # Enough for intervals to hold, however many seeds test them.
_FALSE_ALARM_RATE = 1e-6


class Tally:
    """Collects one cell's fits, as a few numbers for each seed.

    Attributes:
        accuracies: Each seed's accuracy on test rows, or NaN if it has none.
    """

    def __init__(self, cell: Cell, study: Study, seeds: int) -> None:
        self.cell, self._study = cell, study
        self._estimates, self._errors = np.full((2, seeds, len(study.terms)), np.nan)
        self.accuracies, self._missed = np.full((2, seeds), np.nan)
        self._statuses = np.full(seeds, "error", object)
        self._reasons = np.full(seeds, "it was not tried", object)
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def unfinished_seeds(self) -> list[int]:
        """Return the seeds that have not been tried, or that ended in error."""
        return (self.cell.seed + np.flatnonzero(self._statuses == "error")).tolist()

    def summary(self) -> SweptCell:
        """Return the cell's status and statistics, over the seeds added so far."""
        counts, passed = Counter(self._statuses), self._statuses == "passed"
        statuses: tuple[Status, ...] = "failed", "error", "passed", "skipped"
        status = next(candidate for candidate in statuses if counts[candidate])
        figures: dict[str, Any] = {}
        with np.errstate(all="ignore"):
            if passed.any():
                figures = self._weight_statistics(self._estimates[passed], self._errors[passed])
            if len(known := self._missed[~np.isnan(self._missed)]):
                figures |= {
                    "missed": known.mean(),
                    "missed_error": _error_of_share(known.mean(), len(known)),
                }
            if len(known := self.accuracies[~np.isnan(self.accuracies)]):
                figures |= {"accuracy": known.mean(), "accuracy_sd": _sd(known)}
        explanation = None
        if status != "passed" or counts["skipped"]:
            status_to_explain = "skipped" if status == "passed" else status
            first = int((self._statuses == status_to_explain).argmax())
            seed, reason = self.cell.seed + first, self._reasons[first]
            how_many = f"{counts[status_to_explain]:,} of {len(passed):,}"
            explanation = f"{how_many} {status_to_explain}; on seed {seed}, {reason}"
            if passed.any():
                explanation += ". The figures are of the others, so they may be biased"
        if status == "passed" and (failure := self._coverage_failure(figures, counts["passed"])):
            status, explanation = "failed", failure
        return SweptCell(
            **vars(self.cell),
            status=status,
            reason=explanation,
            counts=dict(sorted(counts.items())),
            seconds={
                machine: float(np.median(times)) for machine, times in sorted(self._seconds.items())
            },
            **{name: np.asarray(value).tolist() for name, value in figures.items()},
        )

    def add(self, result: SeedResult) -> None:
        """Record one seed's fit, in place of any earlier try."""
        if not 0 <= (index := result.seed - self.cell.seed) < len(self._statuses):
            return
        self._statuses[index], self._reasons[index] = result.status, result.reason
        for column, value in (
            (self._estimates, result.estimate or None),
            (self._errors, result.std_error or None),
            (self.accuracies, result.accuracy),
            (self._missed, result.missed),
        ):
            column[index] = np.nan if value is None else value
        if result.seconds is not None:
            self._seconds[result.machine].append(result.seconds)

    def _weight_statistics(self, estimates: Array, errors: Array) -> dict[str, Array]:
        """Return each weight's mean estimate, and its bias, RMSE and coverage if there is a truth.

        `estimates` and their standard `errors` are shaped (seeds, weights).
        """
        if self._study.truth is None:
            return {"estimate": estimates.mean(axis=0)}
        gaps, sqrt_count = estimates - self._study.truth, np.sqrt(len(estimates))
        rmse = np.sqrt(np.square(gaps).mean(axis=0))
        critical_value = interval_reach(self._study.hypothesis, self.cell.rows)
        coverage = (np.abs(gaps) <= critical_value * errors).mean(axis=0)
        return {
            "estimate": estimates.mean(axis=0),
            "bias": gaps.mean(axis=0),
            "bias_error": _sd(gaps) / sqrt_count,
            "rmse": rmse,
            "rmse_error": _sd(np.square(gaps)) / sqrt_count / (2 * rmse),
            "coverage": coverage,
            "coverage_error": _error_of_share(coverage, len(estimates)),
        }

    def _coverage_failure(self, figures: dict[str, Any], fits: int) -> str | None:
        """Return a message if a binomial test rejects some weight's 95% coverage, or else None.

        Intervals hold only at the optimum and on many rows, so only such cells are tested.
        """
        enough_rows = max(self._study.rows, _ROWS_PER_WEIGHT * len(self._study.terms))
        if self.cell.method != "mle" or self.cell.rows < enough_rows or "coverage" not in figures:
            return None
        covered = np.rint(figures["coverage"] * fits).astype(int)
        p_values = np.minimum(bdtr(covered, fits, _LEVEL), bdtrc(covered - 1, fits, _LEVEL))
        if 2 * len(p_values) * p_values.min() >= _FALSE_ALARM_RATE:
            return None
        worst = p_values.argmin()
        return (
            f"coverage: the 95% intervals of {self._study.terms[worst]} hold the truth on "
            f"{covered[worst]:,} of {fits:,} seeds"
        )


def _error_of_share(share: Array, count: int) -> Array:
    """Return the standard error of a proportion of `count` trials.

    One more of each outcome is added, so that a share of 0 or 1 does not get an error of zero.
    """
    smoothed = (share * count + 1) / (count + 2)
    return np.sqrt(smoothed * (1 - smoothed) / count)


def _sd(values: Array) -> Array:
    """Return the sample standard deviation over the first axis, or NaN for a single seed."""
    return np.sqrt(values.var(axis=0) * np.divide(len(values), len(values) - 1))


def falls_of(cells: list[SweptCell]) -> Iterator[Fall]:
    """Fit log RMSE against log rows, for each cell that was swept on several numbers of rows."""
    ladders = defaultdict(list)
    for cell in cells:
        if cell.rmse:
            ladders[str(cell)].append(cell)
    for name, rungs in ladders.items():
        if len(rungs) > 1:
            rmse, errors = (
                np.array([getattr(rung, key) for rung in rungs], float)
                for key in ("rmse", "rmse_error")
            )
            overall = np.sqrt(np.square(rmse).mean(axis=1))
            logs = np.log([rung.rows for rung in rungs])
            slope_weights = (logs - logs.mean()) / (len(logs) * logs.var())
            # This assumes that the weights' errors move together, which can only overstate it.
            error = float(np.linalg.norm(slope_weights * (errors / rmse).mean(axis=1)))
            yield Fall(
                name,
                [rung.rows for rung in rungs],
                overall.tolist(),
                float(slope_weights @ np.log(overall)),
                error,
            )


def pairs_of(tallies: list[Tally]) -> Iterator[Pair]:
    """Test each pair of implementations of one fit for equivalent accuracy on test rows.

    The method is two one-sided t tests at 5%, on the seeds for which both have an accuracy.
    """
    groups = defaultdict(list)
    for tally in tallies:
        groups[replace(tally.cell.plain, impl="", mode="")].append(tally)
    for shared, group in groups.items():
        for a, b in combinations(group, 2):
            both = np.array([a.accuracies, b.accuracies])
            both = both[:, ~np.isnan(both).any(axis=0)]
            if (count := both.shape[1]) < 2 or a.cell.impl == b.cell.impl:
                continue
            differences = both[0] - both[1]
            mean = float(differences.mean())
            half_width = float(stdtrit(count - 1, _LEVEL) * _sd(differences) / np.sqrt(count))
            verdict: Literal["equivalent", "different", "inconclusive"] = "inconclusive"
            if abs(mean) + half_width < MARGIN:
                verdict = "equivalent"
            elif abs(mean) - half_width > MARGIN:
                verdict = "different"
            yield Pair(
                f"{a.cell.impl} {a.cell.mode}",
                f"{b.cell.impl} {b.cell.mode}",
                shared.name(with_rows=True),
                mean,
                (mean - half_width, mean + half_width),
                MARGIN,
                verdict,
                float(_sd(both.mean(axis=0))),
                float(np.sqrt(np.square(differences).mean() / 2)),
            )
