"""A study: a named data set, hypothesis and recipe, with the true weights where they are known."""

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
    """`x` is float64 (rows, features). `y` is integer (rows,): 0 or 1, or the class index.

    A numeric `y` is float64, and (rows, outputs) if there are several.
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
    """Features, and a numeric response, are fitted less their centres and over their scales."""

    centres: tuple[float, ...]
    scales: tuple[float, ...]
    origin: float = 0.0
    unit: float = 1.0

    def matrix(self, outputs: int) -> Array:
        """Takes a change in a one-layer estimate to the change in the data's own units."""
        slopes = np.divide(1, self.scales)
        one_output = np.diag([1.0, *slopes])
        one_output[0, 1:] = -slopes * self.centres
        return self.unit * np.kron(np.eye(outputs), one_output)


@dataclass(frozen=True)
class Study:
    """`draw(seed, sizes)` yields one data set of each size: the fitted rows, and then further ones.

    `terms`, `truth` and published estimates follow the order of `Hypothesis.identified`, in the
    data's own units. A network whose weights the data cannot determine has no terms.
    `rival` names a study that fits another model to the same rows; the report draws both.
    A real table `is_table`: it has no more than its `rows`, and its test rows are its own.
    `start` replaces the random starting weights. `definition` is a study file's content.
    For `bayes`, each `y` is a count out of `trials`.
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
    """A `draw` of real fitted and test rows. If fewer are wanted, the seed chooses them."""

    def draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
        for (x, y), size in zip(load(), sizes, strict=False):
            rows = np.sort(np.random.RandomState(seed).permutation(len(y))[:size])
            yield Data(x[rows], y[rows])

    return draw
