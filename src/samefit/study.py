"""A study: a named data set, hypothesis and recipe, with the true weights where they are known."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from samefit.hypothesis import Array, Hypothesis


class Data(NamedTuple):
    """`x` is float64 (rows, features); `y` is integer (rows,): 0 or 1, or the class index."""

    x: Array
    y: Array


@dataclass(frozen=True)
class Recipe:
    """Plain SGD on the batch's mean loss. A short last batch is a full step."""

    learning_rate: float
    batch_size: int
    epochs: int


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
