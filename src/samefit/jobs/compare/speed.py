"""Decide whether one side is slower than the other, and how long to go on sampling.

Two processes of identical code differ a little in speed for as long as they live, so more samples
from one pair of them cannot settle a close call. The unit of evidence is therefore a *block*: the
interleaved samples of one fresh pair of processes. All the arithmetic is on logarithms of times.

A gate makes two kinds of claim. That *some* cell has changed has as many chances to be wrong as
there are cells, so those share its risk. That *no* cell is slower is wrong only if a slower cell
passes, so each cell has the whole of that risk.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, median, variance

from scipy.special import stdtrit

from samefit.errors import UsageError
from samefit.quantities import Number
from samefit.records.comparison import SpeedVerdict

Clock = Callable[[], float]
PairOfTimes = tuple[float, float]  # The seconds of a fit on each side: base, then new.

# The chance that any interval of a comparison, in any round, misses its true ratio. With live sides
# a change must also pass the threshold, which makes false alarms far rarer than this. Against a
# stored run the intervals are too wide for the threshold to help, so the risk itself is lower.
_LIVE_RISK, _STORED_RISK = 0.05, 0.01
_RISK_OF_A_PASS = 0.05  # The chance that a cell passes, if it is slower by just the threshold.
_LOOKS_WITH_HALF_THE_RISK = 10  # The first this many tests of a cell share half of its risk.

# Priors for how much log time differs between processes, and between runs. Each is a standard
# deviation, with the number of observations that it counts for.
_PROCESS_SPREAD = {"cpu": (0.015, 12), "gpu": (0.03, 4)}
_RUN_SPREAD, _WEIGHT_OF_RUN_SPREAD = 0.09, 12

_FEWEST_BLOCKS = {"cpu": 1, "gpu": 3}
_BLOCKS_FOR_SPEED_UP = 3
_FEWEST_PAIRS = 3
_PAIRS_IN_A_CYCLE = 16  # In so many, each side has gone first on each of two cores equally often.
# Once a block's standard error is below this, the difference between processes dominates.
_ENOUGH_PRECISION = 0.01
_ROOM_TO_STOP_EARLY = 0.6  # In standard errors of the block.
_TRIMMED = 0.2  # The share of a block's pairs that is trimmed from each end.
_WIDEST_MARGIN = 50  # So that a bound stays finite.
_ERROR_OF_A_MEDIAN = 1.25  # The standard error of a median, relative to that of a mean.


@dataclass(frozen=True)
class Speed:
    """A verdict on speed.

    Attributes:
        ratio, interval: The new time over the base's, and its interval among all the cells'.
        at_most: The one-sided bound on the ratio, for this cell alone, by which it may pass.
    """

    verdict: SpeedVerdict
    ratio: float
    interval: tuple[float, float]
    at_most: float


@dataclass(frozen=True)
class PairedSamples:
    """The summary of one block's pairs of times.

    Attributes:
        mean: The trimmed mean of log(new / base), which an outlier cannot move.
        variance: The variance of that mean, by Yuen's formula.
        freedom: The degrees of freedom of that variance.
    """

    mean: float
    variance: float
    freedom: int

    @classmethod
    def of(cls, pairs: Sequence[PairOfTimes]) -> "PairedSamples":
        """Summarise two pairs of times or more."""
        logs = sorted(math.log(new / base) for base, new in pairs)
        cut = int(_TRIMMED * len(logs))
        kept = logs[cut : len(logs) - cut]
        centre = fmean(winsorised := [kept[0]] * cut + kept + [kept[-1]] * cut)
        squares = sum((value - centre) ** 2 for value in winsorised)
        return cls(fmean(kept), squares / (len(kept) * (len(kept) - 1)), len(kept) - 1)


def sample_block(
    take_pair: Callable[[], PairOfTimes],
    clock: Clock,
    seconds: float,
    would_pass: Callable[[PairedSamples], bool],
) -> list[PairOfTimes]:
    """Time pairs of fits in one pair of processes, and return the times.

    Sampling stops when `seconds` are spent, when the cell would pass, or when the mean is so
    precise that a fresh pair of processes would tell more. The first few pairs are taken however
    long they last.
    """
    end, next_look = clock() + seconds, _PAIRS_IN_A_CYCLE
    pairs = [take_pair() for _ in range(_FEWEST_PAIRS)]
    while clock() < end:
        pairs.append(take_pair())
        if len(pairs) == next_look:
            block = PairedSamples.of(pairs)
            if block.variance < _ENOUGH_PRECISION**2 or would_pass(block):
                break
            # Ever further apart, as each look is a chance for luck.
            next_look += _PAIRS_IN_A_CYCLE * max(1, next_look // _PAIRS_IN_A_CYCLE // 2)
    return pairs


def is_final(speed: Speed, blocks: int) -> bool:
    """Return whether a verdict that rests on this many blocks needs no more samples.

    One block cannot show how far processes differ. So "slower" or "faster" needs a second block,
    however large the change: one process has run three times as long as its twin.
    """
    if speed.verdict in ("slower", "faster"):
        return blocks > 1
    # A gate needs no more, but a likely speed-up is worth a little time.
    is_promising = speed.verdict == "not slower" and speed.at_most < 1
    return speed.verdict != "inconclusive" and not (is_promising and blocks < _BLOCKS_FOR_SPEED_UP)


@dataclass(frozen=True)
class Rule:
    """The statistical test that turns times into a verdict on speed.

    Attributes:
        threshold: The smallest change that matters, as a fraction.
        cells: How many cells are compared. The risk of a false alarm is divided equally among them.
    """

    threshold: float
    cells: int

    def on_blocks(self, blocks: Sequence[PairedSamples], device: str) -> Speed:
        """Judge the interleaved samples taken so far on a kind of device, "cpu" or "gpu".

        This may be called after every block. It corrects for the repeated tests by giving each a
        smaller share of the risk, so the intervals hold at 95% whenever sampling stops.
        """
        count, means = len(blocks), [block.mean for block in blocks]
        deviation, weight = _PROCESS_SPREAD[device]
        between, within = deviation**2, fmean(block.variance for block in blocks)
        # Satterthwaite's rule, as a few noisy pairs say little of their own variance.
        uncertainty = between**2 / weight + within**2 / sum(block.freedom for block in blocks)
        spread, freedom = _pooled(
            between + within,
            (between + within) ** 2 / uncertainty,
            variance(means) if count > 1 else 0,
            count - 1,
        )
        half = _LOOKS_WITH_HALF_THE_RISK
        share = half / ((count + half - 1) * (count + half))  # Over all counts, these sum to 1.
        # Most cells pass, and should do so soon, so the first looks get most of that risk.
        looks = max(1, count - _FEWEST_BLOCKS[device] + 1)
        risks = _LIVE_RISK * share, _RISK_OF_A_PASS / (looks * (looks + 1))
        speed = self._decide(fmean(means), spread / count, freedom, *risks)
        return replace(speed, verdict="inconclusive") if count < _FEWEST_BLOCKS[device] else speed

    def would_pass_early(self, blocks: Sequence[PairedSamples], device: str) -> bool:
        """Return whether the last block may be cut short, as the cell clearly passes.

        It must do so with room to spare, since a block that stops at its luckiest is biased.
        """
        speed = self.on_blocks(blocks, device)
        room = _ROOM_TO_STOP_EARLY * math.sqrt(blocks[-1].variance) / len(blocks)
        is_pass = speed.verdict in ("same", "not slower")
        return is_pass and math.log(speed.at_most) + room < math.log1p(self.threshold)

    def on_runs(
        self,
        base: Sequence[Sequence[float]],
        new: Sequence[Sequence[float]],
        jumps: Sequence[float],
    ) -> Speed:
        """Judge samples that were not interleaved, as when a side is a stored run.

        Processes that follow one another share the machine's drift, so they count as one run.

        Args:
            base, new: Each side's seconds, as a sequence for each of its processes.
            jumps: The log changes in time between earlier runs of this cell, where its environment
                did not change.
        """
        estimate = math.log(centre_of(new) / centre_of(base))
        observed = fmean(jump**2 for jump in jumps) / 2 if jumps else 0
        # Successive jumps share a run, so each is worth less than one observation.
        spread, freedom = _pooled(_RUN_SPREAD**2, _WEIGHT_OF_RUN_SPREAD, observed, len(jumps) / 1.5)
        sampling = sum(_variance_of_median(side[0]) for side in (base, new))
        return self._decide(
            estimate, 2 * spread + sampling, freedom, _STORED_RISK, _STORED_RISK / 2
        )

    def _decide(
        self, estimate: float, spread: float, freedom: float, alarm_risk: float, pass_risk: float
    ) -> Speed:
        """Return the verdict and t bounds for a log ratio `estimate` of variance `spread`."""
        margin, one_sided = (
            min(-float(stdtrit(freedom, risk)) * math.sqrt(spread), _WIDEST_MARGIN)
            for risk in (alarm_risk / self.cells / 2, pass_risk)
        )
        low, high, limit = estimate - margin, estimate + margin, math.log1p(self.threshold)
        verdict: SpeedVerdict = "inconclusive"
        if low > 0 and estimate >= limit:
            verdict = "slower"
        elif high < 0 and estimate <= -limit:
            verdict = "faster"
        elif estimate + one_sided < limit:
            verdict = "same" if estimate - one_sided > -limit else "not slower"
        interval = math.exp(low), math.exp(high)
        return Speed(verdict, math.exp(estimate), interval, math.exp(estimate + one_sided))


def centre_of(processes: Sequence[Sequence[float]]) -> float:
    """Return a side's typical seconds, given those of each of its processes."""
    return median(map(median, processes))


def _pooled(assumed: float, weight: float, observed: float, freedom: float) -> tuple[float, float]:
    """Combine an assumed variance with an observed one, and return it with its degrees of freedom.

    The assumption counts for `weight` observations. It may raise the variance, but never lower it.
    """
    blended = (weight * assumed + freedom * observed) / (weight + freedom)
    if observed <= blended:
        return blended, weight + freedom
    # The further the samples contradict the assumption, the less it counts for.
    return observed, weight * assumed / observed + freedom


def _variance_of_median(samples: Sequence[float]) -> float:
    """Return the variance of the median log time, estimated from the median absolute deviation."""
    logs = [math.log(seconds) for seconds in samples]
    centre = median(logs)
    deviation = 1.4826 * median(abs(value - centre) for value in logs)
    return (_ERROR_OF_A_MEDIAN * deviation) ** 2 / len(logs)


def run_rounds(
    cells: Sequence[Callable[[int, float], bool]],
    budget: float,
    renew_processes: Callable[[], None],
    clock: Clock,
    report: Callable[[int, int, int, float | None], object] = lambda *_: None,
    sure_rounds: int = 1,
) -> None:
    """Spend a budget of seconds on the cells whose verdicts are still open.

    Each of `cells` takes the round's number and its share of the time left, samples, and returns
    whether its verdict is final. Every open cell has the first `sure_rounds`, whatever the budget,
    as its answer must be checked. A round takes the open cells in turn, sharing its processes.

    Before each turn, `report` gets the cell's index, the round's number, how many cells are open,
    and the seconds that those would need for one more turn each, if that can be guessed yet.
    """
    end = clock() + budget
    costs = dict.fromkeys(range(len(cells)), 0.0)
    number, spent = 1, list[float]()
    while costs:
        for position, index in enumerate(waiting := list(costs)):
            began = clock()
            if number > sure_rounds and began + costs[index] > end:
                del costs[index]
                continue
            needed = sum(cost or fmean(spent) for cost in costs.values()) if spent else None
            report(index, number, len(costs), needed)
            is_decided = cells[index](number, (end - began) / (len(waiting) - position))
            spent.append(clock() - began)
            costs[index] = spent[-1]
            if is_decided:
                del costs[index]
        renew_processes()
        number += 1


_SECONDS_PER_CELL = 30
SURE_ROUNDS_BY_DEFAULT = 3  # So many may be needed for a verdict, however long each takes.
_MAX_BUDGET_SECONDS = 7 * 24 * 3600


def threshold_of(given: Number, name: str = "threshold") -> float:
    """Parse a threshold as a fraction, or raise a UsageError that calls it `name`.

    A bare number below 1 is already a fraction, so "5%", 5 and 0.05 are the same.
    """
    text = str(given).strip()
    number = _number(text.removesuffix("%"))
    fraction = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0.001 <= fraction <= 10:
        raise UsageError(f"{name} must be from 0.1% to 1000%, such as 5%, not {given!r}.")
    return fraction


def budget_of(given: Number | None, cells: int) -> float:
    """Parse `--budget` as seconds, or return the default for this many cells. Raises UsageError."""
    if given is None:
        return _SECONDS_PER_CELL * cells
    seconds = _number(str(given).strip().removesuffix("s"))
    if not 0 < seconds <= _MAX_BUDGET_SECONDS:
        raise UsageError(
            f"budget must be seconds, above 0 and up to {_MAX_BUDGET_SECONDS}, not {given!r}."
        )
    return seconds


def _number(text: str) -> float:
    """Parse a number, or return NaN, which fails every check of a range."""
    try:
        return float(text)
    except ValueError:
        return math.nan
