"""Why classifiers use cross-entropy: under squared error, a saturated sigmoid barely learns."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array
from samefit.oracles.dense.reference.descent import replay
from samefit.tables.fitting import fit
from samefit_data.binary import LOGISTIC

_STALLED, _ARRIVED = 0.05, 0.01  # Shares of the way from the start's error to the best.


class _Stalls(Claim):
    statement = (
        "From a saturated start, a sigmoid unit stalls under squared error, while on the same "
        "batches cross-entropy reaches logistic regression."
    )

    def _errors(self, path: Array) -> Array:
        """Both are scored by mean squared error, so the stalled one is judged on its own terms."""
        x, y = self.problem.x[:, 0], self.problem.y
        return np.array([np.mean((expit(np.polyval(it, x)) - y) ** 2) for it in path])

    @cached_property
    def _under_cross_entropy(self) -> Array:
        path = replay(replace(self.problem, hypothesis=LOGISTIC.hypothesis))
        return self._errors(np.vstack([self.problem.start, path]))

    @cached_property
    def _best(self) -> float:
        return self._errors(fit(x=self.problem.x, y=self.problem.y).estimate[None, ::-1])[0]

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        first, *_, rival = self._under_cross_entropy
        [ours], way = self._errors(answer.path[-1:]), first - self._best
        return {
            "share_of_the_way_covered": (abs(first - ours) / way, _STALLED),
            "share_that_cross-entropy_leaves": ((rival - self._best) / way, _ARRIVED),
        }

    def figures(self, answer: Answer) -> list[Figure]:
        ours = self._errors(np.vstack([self.problem.start, answer.path]))
        epochs = np.arange(len(ours))
        lines = [
            Line.of("trained on squared error", epochs, ours),
            Line.of("trained on cross-entropy", epochs, self._under_cross_entropy),
            Line.of("logistic regression", epochs[[0, -1]], [self._best] * 2, "dashes"),
        ]
        caption = (
            "Squared error's gradient has the factor σ(1 − σ), which is 0.0003 at this start. "
            "Cross-entropy's logarithm cancels it."
        )
        return [
            Figure(
                "Both losses from one start", "epoch", "mean squared error", lines, caption=caption
            )
        ]


STUDY = replace(
    LOGISTIC,
    summary="One sigmoid unit under squared error, on logistic's rows, from a bias of -8",
    hypothesis=replace(LOGISTIC.hypothesis, likelihood="squared-error"),
    start=(0.0, -8.0),
    truth=None,
    published=(),
    methods=("sgd",),
    claim=_Stalls,
)
