"""A study: a named data set, hypothesis and recipe, with the true weights where they are known."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from samefit.hypothesis import Array, Hypothesis


class Data(NamedTuple):
    """`x` is float64 (rows, features); `y` is integer (rows,): 0 or 1, or the class index."""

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
class Study:
    """`draw(seed, sizes)` yields one independent data set of each size.

    `terms`, `truth` and published estimates follow the order of `Hypothesis.identified`. A network
    whose weights the data cannot determine has no terms.
    `rival` names a study that fits another model to the same rows; the report draws both.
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

    @property
    def is_identified(self) -> bool:
        return bool(self.terms)

    def describe(self, *, seed: int, rows: int) -> dict[str, Any]:
        """The study as plain data. Published results hold only for the default rows."""
        published = self.published if (seed, rows) == (self.seed, self.rows) else ()
        return {
            "summary": self.summary,
            "hypothesis": asdict(self.hypothesis),
            "recipe": asdict(self.recipe),
            "seed": seed,
            "rows": rows,
            "terms": self.terms,
            "truth": self.truth,
            "published": [asdict(result) for result in published],
        }
