"""Studies of a 0/1 response to one uniform feature, on the very rows that R draws from a seed."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.study import Data, Published, Recipe, Study
from samefit_data.r_stream import RStream

_SHARED_SEED = 19880923
_LOGISTIC_RECIPE = Recipe(learning_rate=0.4, batch_size=1000, epochs=20)
_ONE_SIGMOID_UNIT = Hypothesis(1, (Layer(1),), "bernoulli")
_KERAS_RUN = "an unseeded Keras run"


class _Columns(NamedTuple):
    x: Array
    y1: Array
    y2: Array


def _sigmoid(logits: Array) -> Array:
    return 1 / (1 + np.exp(-logits))


def _columns(seed: int, sizes: tuple[int, ...], *, high: float = 2.5) -> Iterator[_Columns]:
    stream = RStream(seed)
    for size in sizes:
        x = stream.uniform(size, -2, high)
        y1 = stream.bernoulli(_sigmoid(-1 + 2 * x))
        y2 = stream.bernoulli(_sigmoid(-1 + 2 * np.tanh(-1 + 2 * x)))
        yield _Columns(x[:, None], y1, y2)


LOGISTIC = Study(
    summary="One sigmoid unit: y ~ Bernoulli(σ(-1 + 2x)), x ~ U(-2, 2.5)",
    hypothesis=_ONE_SIGMOID_UNIT,
    recipe=_LOGISTIC_RECIPE,
    draw=lambda seed, sizes: (Data(x, y1) for x, y1, _ in _columns(seed, sizes)),
    terms=("bias", "x"),
    truth=(-1, 2),
    seed=_SHARED_SEED,
    published=(Published(_KERAS_RUN, (-1.015561, 2.000054), accuracy=0.85053),),
)

TANH = Study(
    summary="A tanh unit, then a sigmoid unit: y ~ Bernoulli(σ(-1 + 2 tanh(-1 + 2x)))",
    hypothesis=Hypothesis(1, (Layer(1, "tanh"), Layer(1)), "bernoulli"),
    recipe=Recipe(learning_rate=0.1, batch_size=100, epochs=20),
    draw=lambda seed, sizes: (Data(x, y2) for x, _, y2 in _columns(seed, sizes)),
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
        Data(np.hstack([x, np.tanh(x)]), y2) for x, _, y2 in _columns(seed, sizes)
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
    draw=lambda seed, sizes: (Data(x, y1) for x, y1, _ in _columns(seed, sizes, high=2)),
    terms=("bias", "x"),
    truth=(-1, 2),
    seed=19910401,
    published=(Published(_KERAS_RUN, (-1.017746, 2.00727)),),
)
