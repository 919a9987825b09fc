"""A simulated study of a rare event."""

from collections.abc import Iterator

import numpy as np

from samefit.hypothesis import Hypothesis, Layer
from samefit.study import Data, Recipe, Scaling, Study

_MEAN_DAYS = 15.0  # Of an exponential distribution, so also its standard deviation.
_BIAS, _PER_DAY = -5.6, 0.075


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    random = np.random.RandomState(seed)
    for size in sizes:
        days = np.rint(random.exponential(_MEAN_DAYS, size))
        defaulted = random.logistic(size=size) < _BIAS + _PER_DAY * days
        yield Data(days[:, None] / _MEAN_DAYS - 1, defaulted.astype(np.int32))


CREDIT = Study(
    summary="Simulated loans, of which 3% default: y ~ Bernoulli(σ(-5.6 + 0.075 days overdue))",
    hypothesis=Hypothesis(1, (Layer(1),), "bernoulli"),
    recipe=Recipe(learning_rate=1.0, batch_size=1000, epochs=20),
    draw=_draw,
    terms=("bias", "days overdue"),
    truth=(_BIAS, _PER_DAY),
    seed=1,
    scaling=Scaling((_MEAN_DAYS,), (_MEAN_DAYS,)),
    remark="Accuracy misleads here: saying that no loan defaults is right 97% of the time. A "
    "threshold of 0.5 misses most defaults, and a lower one finds them at the cost of accuracy.",
)
