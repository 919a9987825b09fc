"""Plain regressions of any shape, on standard normal features."""

from collections.abc import Iterator

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Recipe, Study


def regression(rows: int, features: int, classes: int = 2) -> Study:
    # A class after the first has a bias, and weights that give its logit a spread of 1 or 2.
    slopes = np.cos(np.outer(np.arange(1, classes), np.arange(features))) * 2 / features**0.5
    truth = np.column_stack([np.linspace(-0.5, 0.5, classes - 1), slopes])

    def draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
        random = np.random.default_rng(seed)
        for size in sizes:
            x = random.standard_normal((size, features))
            utilities = random.gumbel(size=(size, classes))
            utilities[:, 1:] += truth[:, 0] + x @ truth[:, 1:].T
            yield Data(x, utilities.argmax(axis=1).astype(np.int32))

    binary = classes == 2
    return Study(
        summary=f"{classes} classes, on {features} standard normal features",
        hypothesis=Hypothesis(
            features, (Layer(1 if binary else classes),), "bernoulli" if binary else "categorical"
        ),
        recipe=Recipe(learning_rate=0.4, batch_size=1000, epochs=1),
        draw=draw,
        terms=tuple(f"w{index}" for index in range(truth.size)),
        truth=tuple(truth.ravel().tolist()),
        seed=1,
        rows=rows,
    )


LOGISTIC_50 = regression(10_000_000, 50)  # Large enough to occupy a GPU.
