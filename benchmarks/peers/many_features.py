"""A logistic regression that is large enough for a GPU's memory bandwidth to count."""

from collections.abc import Iterator

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Recipe, Study

_FEATURES = 50
_TRUTH = np.linspace(-0.5, 0.5, _FEATURES + 1)


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    random = np.random.RandomState(seed)
    for size in sizes:
        x = random.standard_normal((size, _FEATURES))
        y = _TRUTH[0] + x @ _TRUTH[1:] > random.logistic(size=size)
        yield Data(x, y.astype(np.int32))


LOGISTIC_50 = Study(
    summary="One sigmoid unit on 50 standard normal features",
    hypothesis=Hypothesis(_FEATURES, (Layer(1),), "bernoulli"),
    recipe=Recipe(learning_rate=0.4, batch_size=1000, epochs=1),
    draw=_draw,
    terms=("bias", *(f"x{feature + 1}" for feature in range(_FEATURES))),
    truth=tuple(_TRUTH.tolist()),
    seed=1,
    rows=10_000_000,
)
