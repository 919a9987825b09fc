"""A study: a named data set, hypothesis and recipe, with the true weights where they are known."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from samefit.cell import EVERY_METHOD
from samefit.hypothesis import Array, Hypothesis
from samefit.posterior import PRIOR_SD

if TYPE_CHECKING:
    from samefit.claim import Claim


class Data(NamedTuple):
    """`x` is float64 (rows, features). `y` is integer (rows,): 0 or 1, or the class index.

    A numeric `y` is float64, and (rows, outputs) if there are several.
    """

    x: Array
    y: Array


EPSILON_PLACES = {
    "outside": "ε is added to the root of the mean squared gradient",
    "inside": "ε is added under the root",
    "uncorrected": "ε is added before the bias correction",
}


@dataclass(frozen=True)
class Recipe:
    """Steps on the batch's mean loss, plus `l2 / 2` times the squares of all weights but biases.

    A short last batch is a full step. `momentum` is for "momentum" and "nesterov", the betas for
    "adam", `rho` for "rmsprop", and `epsilon` for both of those. docs/optimisers.md has the rules.
    """

    learning_rate: float
    batch_size: int
    epochs: int
    optimizer: str = "sgd"
    l2: float = 0.0
    momentum: float = 0.0
    beta1: float = 0.9
    beta2: float = 0.999
    rho: float = 0.9
    epsilon: float = 1e-8
    epsilon_place: str = "outside"

    @property
    def is_adaptive(self) -> bool:
        return self.optimizer in ("adam", "rmsprop")

    @property
    def has_state(self) -> bool:
        return self.optimizer != "sgd"

    def __str__(self) -> str:
        words = [self.optimizer, f"rate {self.learning_rate:g}"]
        words += [f"momentum {self.momentum:g}"] * bool(self.momentum)
        words += [f"ε {self.epsilon:g}"] * self.is_adaptive + [f"L2 {self.l2:g}"] * bool(self.l2)
        return ", ".join([*words, f"batches of {self.batch_size:,}", f"{self.epochs} epochs"])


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
    A real table `is_table`: it has no more than its `rows`, and its further rows are its own.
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

    def describe(self, *, seed: int, rows: int) -> dict[str, Any]:
        """The study as plain data. Published results hold only for the default rows."""
        same_rows = rows == self.rows and (self.is_table or seed == self.seed)
        return {
            "summary": self.summary,
            "remark": self.remark,
            "hypothesis": asdict(self.hypothesis),
            "recipe": asdict(self.recipe),
            "seed": seed,
            "rows": rows,
            "terms": self.terms,
            "truth": self.truth,
            "published": [asdict(result) for result in self.published if same_rows],
            "definition": self.definition,
        }


def table_drawer(
    load: Callable[[], tuple[Data, Data]],
) -> Callable[[int, tuple[int, ...]], Iterator[Data]]:
    """A `draw` of real fitted and further rows. If fewer are wanted, the seed chooses them."""

    def draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
        for (x, y), size in zip(load(), sizes, strict=False):
            rows = np.sort(np.random.RandomState(seed).permutation(len(y))[:size])
            yield Data(x[rows], y[rows])

    return draw
