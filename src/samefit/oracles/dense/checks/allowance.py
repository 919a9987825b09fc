"""Work out how far rounding may move each weight from the reference's replay.

Most fits meet the *usual* tolerance, which follows from their dtype. For the rest, the reference
repeats the fit with errors of that dtype's size, to measure how much this fit amplifies them. How
far those replays move from the exact one is their *drift*.
"""

from collections.abc import Callable

import numpy as np

from samefit.hypothesis import Array, Hypothesis
from samefit.oracles.dense.reference.descent import Descent, RoundingDescent

# Right float32 fits stay within 1e-5, while nearly every skipped batch leaves more than 2e-5.
# float64 has 5e8 times less rounding, and room for the reference's own.
# TF32 keeps ten bits of each factor; at worst, truncating the rest moves a path by 2e-3.
TOLERANCE = {"float32": 2e-5, "float64": 1e-12, "tf32": 5e-3}
_TF32_ROUNDING = 2**-10
# Rounding is relative. The tolerance grows for larger weights, and shrinks for less movement.
USUAL_WEIGHT, _USUAL_MOVEMENT = 4, 0.02
DRIFT_FACTOR = 10  # Rounding is random, so a cell may drift further than a few replays did.
_FEW_REPLAYS, MANY_REPLAYS = 4, 16
# More replays will not explain a gap of this many times the limit. Amplified errors have long
# tails, so the bound is much higher for them.
_HOPELESS, _HOPELESS_IF_AMPLIFIED = 1.5, 1000
_CHAOTIC = 100  # A drift of more than this many usual tolerances counts as chaos.
_DECISIVE = 0.1  # A check is evidence only if its limit is at most this share of a weight's move.

Descend = Callable[..., Descent]  # Makes a descent from a problem.


def limits_of(dtype: str, *, tf32: bool = False) -> tuple[float, float]:
    """Return the tolerance of a path, and the relative size of one rounding."""
    if tf32:
        return TOLERANCE["tf32"], _TF32_ROUNDING
    return TOLERANCE[dtype], float(np.finfo(dtype).eps)


def centred(hypothesis: Hypothesis, difference: Array) -> Array:
    """Remove from a difference of packed weights the part that changes no prediction.

    That part is a common shift of all of a softmax's classes. The loss does not resist it, so
    rounding errors pile up there.
    """
    difference = np.array(difference, float)
    if hypothesis.likelihood == "categorical":
        classes = hypothesis.layers[-1].units
        for span in hypothesis.spans[-2:]:
            by_class = difference[..., span].reshape(*difference.shape[:-1], -1, classes)
            by_class = by_class - by_class.mean(axis=-1, keepdims=True)
            difference[..., span] = by_class.reshape(*difference.shape[:-1], -1)
    return difference


class Allowance:
    """The expected weights at several points of a fit, and how far each may be off.

    Each point is one line of the arrays here, as in a path.

    Args:
        replay: Computes those lines, using the kind of descent that its argument makes.
        expected: The lines without any rounding.
        origins: The weights that each line started from.
        steps: How many steps each line lies after its origin.
        carry: Whether the lines are on one path, so that errors carry into later lines.
    """

    def __init__(
        self,
        hypothesis: Hypothesis,
        replay: Callable[[Descend], Array],
        expected: Array,
        *,
        origins: Array,
        steps: Array | int,
        dtype: str,
        tf32: bool,
        carry: bool = False,
    ) -> None:
        self.expected = expected
        self.tolerance, self._rounding = limits_of(dtype, tf32=tf32)
        self._hypothesis, self._replay, self._dtype, self._carry = hypothesis, replay, dtype, carry
        self._movement = self._so_far(np.abs(expected - origins))
        sizes = np.abs(expected)
        for_movement = self.tolerance * self._movement.max(axis=1, keepdims=True) / _USUAL_MOVEMENT
        for_storage = np.finfo(dtype).eps * sizes * np.sqrt(np.reshape(steps, (-1, 1)))
        cap = self.tolerance * np.maximum(1, sizes / USUAL_WEIGHT)
        self._usual = np.maximum(np.minimum(cap, for_movement + for_storage), np.finfo(dtype).tiny)
        self._drift = np.zeros_like(expected)
        self._rounded_ends: list[Array] = []

    def gaps(self, found: Array) -> Array:
        """Return how far each weight is from the expected one, ignoring a softmax's shift."""
        return np.abs(centred(self._hypothesis, found - self.expected))

    def usual_excess(self, found: Array) -> Array:
        """Return each line's largest gap, as a multiple of that weight's usual tolerance."""
        return (self.gaps(found) / self._usual).max(axis=1)

    def excess(self, found: Array, lines: Array | slice = slice(None)) -> Array:
        """Return each line's largest gap, as a multiple of all that rounding can explain.

        The drift is measured only as far as is needed for the given `lines` to pass.
        """
        gaps = self.gaps(found)
        excess = (gaps / self._usual).max(axis=1)
        if not excess[lines].max() <= 1:
            excess = (gaps / self.limits()).max(axis=1)
            amplifies = (self.limits() > self._usual).any()
            if 1 < excess[lines].max() < (_HOPELESS_IF_AMPLIFIED if amplifies else _HOPELESS):
                excess = (gaps / self.limits(MANY_REPLAYS)).max(axis=1)
        return excess

    def limits(self, replays: int = _FEW_REPLAYS) -> Array:
        """Return how far each weight may be off, after at least so many replays with rounding.

        Replays are remembered, so `limits(0)` uses the drift measured so far and runs no more.
        """
        for seed in range(len(self._rounded_ends), replays):
            rounded = self._replay(
                lambda problem, seed=seed: RoundingDescent(
                    problem, self._dtype, self._rounding, seed
                )
            )
            # A replay that overflows has drifted as far as any can.
            gaps = np.nan_to_num(self.gaps(rounded), nan=np.inf)
            self._drift = np.maximum(self._drift, self._so_far(gaps))
            self._rounded_ends.append(rounded[-1])
        return np.maximum(self._usual, DRIFT_FACTOR * self._drift)

    def rounded_ends(self) -> list[Array]:
        """Return the last line of each replay with rounding."""
        self.limits()
        return self._rounded_ends

    def is_decisive(self) -> Array:
        """Mark the lines where, by the drift measured so far, a fit that stood still would fail."""
        return np.asarray((self.limits(0) <= _DECISIVE * self._movement).any(axis=1))

    def is_chaotic(self) -> Array:
        """Mark the lines where the drift measured so far is too large to be a reliable guide.

        There, one replay in a hundred may drift a hundred times as far as the rest.
        """
        # A huge weight's own rounding spills into the small ones, and that is not chaos.
        return np.asarray(self._drift.max(axis=1) > _CHAOTIC * self._usual.max(axis=1))

    def describe(self, found: Array, line: int) -> tuple[float, float]:
        """Return the gap and the limit of the weight that is furthest beyond its limit."""
        gaps, limits = self.gaps(found)[line], self.limits(0)[line]
        worst = np.nan_to_num(gaps / limits, nan=np.inf).argmax()
        return float(gaps[worst]), float(limits[worst])

    def _so_far(self, sizes: Array) -> Array:
        """Return the running maximum over the lines if errors carry, or else `sizes` itself.

        A replay that has left the path comes back to it only by chance, so its worst gap counts.
        """
        return np.maximum.accumulate(sizes) if self._carry else sizes
