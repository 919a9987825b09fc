"""A softmax over two classes is logistic regression."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit, softmax

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.tables.fitting import fit
from samefit_data.binary import LOGISTIC
from samefit_data.bridge.shared import binned, grid_over, outputs, weight_gap


class _IsLogistic(Claim):
    statement = (
        "A two-class softmax equals logistic regression, in probabilities and in weight "
        "differences."
    )

    @cached_property
    def _logistic(self) -> Array:
        return fit(x=self.problem.x, y=self.problem.y).estimate

    def _curves(self, answer: Answer, x: Array) -> tuple[Array, Array]:
        ours = softmax(outputs(self.problem, answer, x[:, None]), axis=0)[1]
        return ours, expit(np.polyval(self._logistic[::-1], x))

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        x = self.further.x[:, 0]
        gap = np.abs(np.subtract(*self._curves(answer, x))).max()
        # A sigmoid's slope is a quarter at most.
        allowed = answer.slack @ [1, np.abs(x).max()] / 4
        return weight_gap(answer, self._logistic) | {"probability_gap": (gap, allowed)}

    def figures(self, answer: Answer) -> list[Figure]:
        grid = grid_over(self.problem)
        ours, theirs = self._curves(answer, grid)
        lines = [
            binned("observed", self.problem.x[:, 0], self.problem.y),
            Line.of("two softmax units", grid, ours),
            Line.of("logistic regression", grid, theirs, "dashes"),
        ]
        (slopes,), biases = self.problem.hypothesis.unpack(answer.path[-1])
        caption = (
            f"The two units have biases {biases[0]:.4f} and {biases[1]:.4f}, and weights "
            f"{slopes[0]:.4f} and {slopes[1]:.4f}. Only their differences matter, and logistic "
            f"regression gives those as {self._logistic[0]:.4f} and {self._logistic[1]:.4f}."
        )
        return [
            Figure("One curve from both", "x", "probability of class 1", lines, caption=caption)
        ]


STUDY = replace(
    LOGISTIC,
    summary="Two softmax units on logistic's rows",
    hypothesis=Hypothesis(1, (Layer(2),), "categorical"),
    recipe=replace(LOGISTIC.recipe, learning_rate=0.2),
    published=(),
    claim=_IsLogistic,
)
