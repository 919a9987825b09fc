"""A study with enough matrix work to occupy a GPU."""

from collections.abc import Iterator

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Recipe, Study

_FEATURES, _UNITS, _CLASSES = 256, 512, 10
_TEACHER_UNITS = 64


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    """Classes come from the softmax of a smaller network, whose weights the seed draws too."""
    random = np.random.RandomState(seed)
    hidden = random.standard_normal((_FEATURES, _TEACHER_UNITS)) / np.sqrt(_FEATURES)
    output = random.standard_normal((_TEACHER_UNITS, _CLASSES)) / 2
    for size in sizes:
        x = random.standard_normal((size, _FEATURES))
        utilities = np.tanh(x @ hidden) @ output + random.gumbel(size=(size, _CLASSES))
        yield Data(x, utilities.argmax(axis=1).astype(np.int32))


WIDE = Study(
    summary="256 features, two layers of 512 tanh units and 10 classes: matrix work for a GPU",
    hypothesis=Hypothesis(
        _FEATURES, (Layer(_UNITS, "tanh"), Layer(_UNITS, "tanh"), Layer(_CLASSES)), "categorical"
    ),
    recipe=Recipe(learning_rate=0.1, batch_size=1000, epochs=3),
    draw=_draw,
    terms=(),
    truth=None,
    seed=1,
)
