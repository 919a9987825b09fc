"""A study of five classes and eight standard normal features."""

from collections.abc import Iterator

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Recipe, Study

# Classes 1 to 4, against class 0: the bias, then the weights of x1 to x8.
_TRUTH = np.array(
    [
        [0.5, 1.0, -0.5, 0.0, 0.75, -1.0, 0.25, 0.0, 0.5],
        [-0.5, -1.0, 1.0, 0.5, 0.0, 0.25, -0.75, 0.5, 0.0],
        [0.25, 0.5, 0.75, -1.0, -0.5, 0.0, 1.0, -0.25, 0.0],
        [-0.25, 0.0, -0.25, 1.0, -1.0, 0.5, 0.0, -0.75, 1.0],
    ]
)
_CLASSES, _FEATURES = len(_TRUTH) + 1, _TRUTH.shape[1] - 1


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    random = np.random.RandomState(seed)
    for size in sizes:
        x = random.standard_normal((size, _FEATURES))
        # The largest of the logits plus Gumbel noise is a draw from their softmax.
        utilities = random.gumbel(size=(size, _CLASSES))
        utilities[:, 1:] += _TRUTH[:, 0] + x @ _TRUTH[:, 1:].T
        yield Data(x, utilities.argmax(axis=1).astype(np.int32))


SOFTMAX = Study(
    summary="Five softmax units on eight standard normal features",
    hypothesis=Hypothesis(_FEATURES, (Layer(_CLASSES),), "categorical"),
    recipe=Recipe(learning_rate=0.4, batch_size=1000, epochs=20),
    draw=_draw,
    terms=tuple(
        f"class {label} {term}"
        for label in range(1, _CLASSES)
        for term in ("bias", *(f"x{feature + 1}" for feature in range(_FEATURES)))
    ),
    truth=tuple(_TRUTH.ravel().tolist()),
    seed=1,
)
