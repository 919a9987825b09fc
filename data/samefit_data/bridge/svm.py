"""One linear unit under the hinge loss and an L2 penalty is a linear support vector machine."""

from collections.abc import Iterator
from functools import cached_property
from importlib.util import find_spec

import numpy as np

from samefit.claim import Answer, Claim, Figure, Line
from samefit.errors import CellError
from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.study import Data, Recipe, Study
from samefit.tables.fitting import fit
from samefit_data.bridge.shared import grid_over

_EXCESS = 0.001  # SGD's own jitter leaves a tenth of this.
_INTERCEPT_SCALING = 10  # liblinear penalises the intercept too; this leaves a hundredth of that.


class _ReachesTheSvm(Claim):
    statement = (
        "The hinge loss with an L2 penalty reaches the objective of scikit-learn's linear SVM."
    )

    @cached_property
    def _svm(self) -> Array:
        from sklearn.svm import LinearSVC  # Slow to import, and `samefit list` loads every study.

        problem = self.problem
        svm = LinearSVC(
            loss="hinge",
            C=1 / (problem.recipe.l2 * len(problem.y)),
            intercept_scaling=_INTERCEPT_SCALING,
            tol=1e-3,
            max_iter=100_000,
            random_state=0,
        ).fit(problem.x, problem.y)
        return np.append(svm.intercept_, svm.coef_)

    def _objective(self, estimate: Array) -> float:
        problem, slopes = self.problem, estimate[1:]
        margins = (2 * problem.y - 1) * (estimate[0] + problem.x @ slopes)
        return np.maximum(0, 1 - margins).mean() + problem.recipe.l2 / 2 * slopes @ slopes

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        if not self.problem.recipe.l2 or np.ptp(self.problem.y) == 0:
            return {}
        if not find_spec("sklearn"):
            raise CellError("its claim is checked by scikit-learn: pip install scikit-learn")
        excess = self._objective(answer.estimate) / self._objective(self._svm) - 1
        return {"relative_gap_in_the_objective": (abs(excess), _EXCESS)}

    def figures(self, answer: Answer) -> list[Figure]:
        x, y, grid = self.problem.x, self.problem.y, grid_over(self.problem)[[5, -6]]

        def boundary(estimate: Array) -> Array:
            return -(estimate[0] + estimate[1] * grid) / estimate[2]

        lines = [
            *(
                Line.of(
                    f"class {it}", x[:300, 0][y[:300] == it], x[:300, 1][y[:300] == it], "points"
                )
                for it in (0, 1)
            ),
            Line.of("the hinge unit", grid, boundary(answer.estimate)),
            Line.of("scikit-learn's SVM", grid, boundary(self._svm), "dashes"),
            Line.of("logistic regression", grid, boundary(fit(x=x, y=y).estimate), "dashes"),
        ]
        ours, theirs = map(self._objective, (answer.estimate, self._svm))
        caption = f"The objective is {ours:.6f} for the unit, and {theirs:.6f} for scikit-learn."
        return [Figure("Decision boundaries", "x1", "x2", lines, caption=caption)]


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    """The classes have unlike spreads, so that the two losses draw different boundaries."""
    random = np.random.RandomState(seed)
    for size in sizes:
        y = (random.uniform(size=size) < 0.4).astype(np.int32)
        noise = random.standard_normal((size, 2))
        yield Data(
            np.where(y[:, None], [0.8, 0.8] + noise * [1.5, 0.5], -0.6 + noise * [0.6, 1.1]), y
        )


STUDY = Study(
    summary="One linear unit under the hinge loss and an L2 penalty, on two normal classes",
    hypothesis=Hypothesis(2, (Layer(1),), "hinge"),
    recipe=Recipe(learning_rate=0.1, batch_size=1000, epochs=20, l2=0.01),
    draw=_draw,
    terms=("bias", "x1", "x2"),
    truth=None,
    seed=1,
    methods=("sgd",),
    claim=_ReachesTheSvm,
    remark="The hinge loss has no probabilities, so the fitted curve is the sigmoid of the score.",
)
