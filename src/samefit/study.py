"""Define a study: a data set, hypothesis and recipe, with the true weights if they are known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from samefit.cell import EVERY_METHOD
from samefit.hypothesis import Array, Hypothesis
from samefit.posterior import PRIOR_SD
from samefit.recipe import Recipe

if TYPE_CHECKING:
    from samefit.claim import Claim


__all__ = ["Data", "Published", "Recipe", "Scaling", "Study", "table_drawer"]


class Data(NamedTuple):
    """The features and the response of some rows.

    Attributes:
        x: float64, of shape (rows, features).
        y: Integers of shape (rows,): 0 or 1, or the class index. A numeric response is float64, and
            has the shape (rows, outputs) if there are several outputs.
    """

    x: Array
    y: Array


@dataclass(frozen=True)
class Published:
    """Someone else's result on the study's default rows."""

    source: str
    estimate: tuple[float, ...]
    accuracy: float | None = None


@dataclass(frozen=True)
class Scaling:
    """How a study's data were standardised for fitting.

    Each feature is fitted as `(x - centre) / scale`, and a numeric response as
    `(y - origin) / unit`.
    """

    centres: tuple[float, ...]
    scales: tuple[float, ...]
    origin: float = 0.0
    unit: float = 1.0

    def matrix(self, outputs: int) -> Array:
        """Return the matrix that takes a change in a one-layer estimate to the data's own units."""
        slopes = np.divide(1, self.scales)
        one_output = np.diag([1.0, *slopes])
        one_output[0, 1:] = -slopes * self.centres
        return self.unit * np.kron(np.eye(outputs), one_output)


@dataclass(frozen=True)
class Study:
    """A dense model, the data to fit it to, and what is known of the answer.

    An entry point in the group `samefit.studies` names an instance. `terms`, `truth` and published
    estimates follow the order of `Hypothesis.identified`, in the data's own units.

    Attributes:
        summary: A one-line description.
        hypothesis: The model.
        recipe: How `sgd` trains it.
        draw: `draw(seed, sizes)` yields one data set of each size: the fitted rows, and then the
            test rows.
        terms: The name of each identified weight. Empty if the data cannot determine the weights.
        truth: The weights that generated the data, if they are known.
        seed, rows: The defaults.
        published: Other people's results on the default rows.
        rival: The name of a study that fits another model to the same rows. The report draws both.
        methods: How it can be fitted.
        is_table: Whether the data are a real table, which has no more than `rows` rows and brings
            its own test rows.
        scaling: How the data were standardised, if they were.
        start: Packed starting weights, to use instead of random ones.
        claim: What the study sets out to show, which is checked too.
        at_depth: Returns the study with another number of layers, for `--depth`.
        prior_sd: For `bayes`, the standard deviation of the normal prior.
        trials: For `bayes`, each `y` counts the successes in this many trials.
        remark: A note for the report.
        definition: The content of the study file that it was read from, if any.
    """

    summary: str
    hypothesis: Hypothesis
    recipe: Recipe
    draw: Callable[[int, tuple[int, ...]], Iterator[Data]]
    terms: tuple[str, ...]
    truth: tuple[float, ...] | None
    seed: int
    rows: int = 100_000
    published: tuple[Published, ...] = ()
    rival: str | None = None
    methods: tuple[str, ...] = EVERY_METHOD
    is_table: bool = False
    scaling: Scaling | None = None
    start: tuple[float, ...] | None = None
    claim: "type[Claim] | None" = None
    at_depth: "Callable[[int], Study] | None" = None
    prior_sd: float = PRIOR_SD
    trials: int = 1
    remark: str = ""
    definition: dict[str, Any] | None = None

    @property
    def is_identified(self) -> bool:
        """Whether the data determine the weights, so that estimates can be compared."""
        return bool(self.terms)

    @cached_property
    def units(self) -> tuple[Array, Array]:
        """A matrix and an offset, which take a fitted estimate to the data's own units."""
        offset = np.zeros(len(self.terms))
        if not (self.scaling and self.terms):
            return np.eye(len(offset)), offset
        offset[0] = self.scaling.origin
        return self.scaling.matrix(len(offset) // (self.hypothesis.features + 1)), offset


def table_drawer(
    load: Callable[[], tuple[Data, Data]],
) -> Callable[[int, tuple[int, ...]], Iterator[Data]]:
    """Return a `Study.draw` for a real table, whose fitted and test rows `load` returns.

    If fewer rows are wanted than the table has, the seed chooses them.
    """

    def draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
        for (x, y), size in zip(load(), sizes, strict=False):
            rows = np.sort(np.random.RandomState(seed).permutation(len(y))[:size])
            yield Data(x[rows], y[rows])

    return draw
