"""One linear unit is ordinary least squares."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.study import Data, Recipe, Study
from samefit_data.bridge.shared import binned, grid_over, outputs, weight_gap


class _IsLeastSquares(Claim):
    statement = "One linear unit under squared error equals ordinary least squares."

    @cached_property
    def _least_squares(self) -> Array:
        design = np.column_stack([np.ones(len(self.problem.x)), self.problem.x])
        return np.linalg.lstsq(design, self.problem.y, rcond=None)[0]

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        return weight_gap(answer, self._least_squares)

    def figures(self, answer: Answer) -> list[Figure]:
        problem, grid = self.problem, grid_over(self.problem)
        lines = [
            Line.of("some rows", problem.x[:150], problem.y[:150], "points"),
            binned("means of all rows", problem.x[:, 0], problem.y),
            Line.of("the linear unit", grid, outputs(problem, answer, grid[:, None])),
            Line.of("least squares", grid, np.polyval(self._least_squares[::-1], grid), "dashes"),
        ]
        return [Figure("The unit's line is the regression line", "x", "y", lines)]


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    random = np.random.RandomState(seed)
    for size in sizes:
        x = random.uniform(-2, 2.5, size)
        yield Data(x[:, None], -1 + 2 * x + random.standard_normal(size))


STUDY = Study(
    summary="One linear unit under squared error: y ~ Normal(-1 + 2x, 1), x ~ U(-2, 2.5)",
    hypothesis=Hypothesis(1, (Layer(1),), "gaussian"),
    recipe=Recipe(learning_rate=0.05, batch_size=1000, epochs=10),
    draw=_draw,
    terms=("bias", "x"),
    truth=(-1, 2),
    seed=1,
    claim=_IsLeastSquares,
)
