"""Studies of a 0/1 response to one uniform feature, on the very rows that R draws from a seed."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.study import Data, Published, Recipe, Study
from samefit_data.r_stream import RStream

_SHARED_SEED = 19880923
_LOGISTIC_RECIPE = Recipe(learning_rate=0.4, batch_size=1000, epochs=20)
_ONE_SIGMOID_UNIT = Hypothesis(1, (Layer(1),), "bernoulli")
_KERAS_RUN = "an unseeded Keras run"


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))


def _rows(
    seed: int, sizes: tuple[int, ...], *, curved: bool = False, high: float = 2.5
) -> Iterator[Data]:
    """R draws x, a straight response and a curved one. A study takes one, and skips the other."""
    stream = RStream(seed)
    for size in sizes:
        x = stream.uniform(size, -2, high)
        stream.skip(size * curved)
        y = stream.bernoulli(_sigmoid(-1 + 2 * (np.tanh(-1 + 2 * x) if curved else x)))
        stream.skip(size * (not curved))
        yield Data(x[:, None], y)


LOGISTIC = Study(
    summary="One sigmoid unit: y ~ Bernoulli(σ(-1 + 2x)), x ~ U(-2, 2.5)",
    hypothesis=_ONE_SIGMOID_UNIT,
    recipe=_LOGISTIC_RECIPE,
    draw=_rows,
    terms=("bias", "x"),
    truth=(-1, 2),
    seed=_SHARED_SEED,
    published=(Published(_KERAS_RUN, (-1.015561, 2.000054), accuracy=0.85053),),
)

TANH = Study(
    summary="A tanh unit, then a sigmoid unit: y ~ Bernoulli(σ(-1 + 2 tanh(-1 + 2x)))",
    hypothesis=Hypothesis(1, (Layer(1, "tanh"), Layer(1)), "bernoulli"),
    recipe=Recipe(learning_rate=0.1, batch_size=100, epochs=20),
    draw=partial(_rows, curved=True),
    terms=("inner bias", "inner weight", "outer bias", "outer weight"),
    truth=(-1, 2, -1, 2),
    seed=_SHARED_SEED,
    published=(
        Published(_KERAS_RUN, (-1.058052, 2.012015, -1.006567, 1.981977), accuracy=0.82221),
    ),
    rival="tanh-features",
)

TANH_FEATURES = Study(
    summary="The wrong model for tanh's rows: one sigmoid unit on x and tanh(x)",
    hypothesis=Hypothesis(2, (Layer(1),), "bernoulli"),
    recipe=_LOGISTIC_RECIPE,
    draw=lambda seed, sizes: (
        Data(np.hstack([x, np.tanh(x)]), y) for x, y in _rows(seed, sizes, curved=True)
    ),
    terms=("bias", "x", "tanh(x)"),
    truth=None,
    seed=_SHARED_SEED,
    rival="tanh",
)

DEVIANCE = Study(
    summary="One sigmoid unit in small, slow steps: y ~ Bernoulli(σ(-1 + 2x)), x ~ U(-2, 2)",
    hypothesis=_ONE_SIGMOID_UNIT,
    recipe=Recipe(learning_rate=0.01, batch_size=32, epochs=3),
    draw=partial(_rows, high=2),
    terms=("bias", "x"),
    truth=(-1, 2),
    seed=19910401,
    published=(Published(_KERAS_RUN, (-1.017746, 2.00727)),),
)
