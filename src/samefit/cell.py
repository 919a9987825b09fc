"""A cell: one fit to verify and time, and the words that describe it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from samefit.recipe import OPTIMISERS

Status = Literal["passed", "failed", "error", "skipped"]
Progress = Callable[[str], object]

METHODS = ("sgd", "mle")
EVERY_METHOD = (*METHODS, "bayes")
MODES = ("stock", "tuned")
DEVICES = ("cpu", "gpu")
DTYPES = ("float32", "float64")
PRECISIONS = ("full", "tf32")
OPTIMIZERS = tuple(OPTIMISERS)
CHOICES = ("tf32", "deterministic")

DEFAULT_STUDIES = ("logistic", "tanh", "softmax")
DEFAULT_DTYPE = {"sgd": "float32", "mle": "float64", "bayes": "float64"}
DEFAULT_OUT = "reports"
DEFAULT_THRESHOLD = "5%"
DEFAULT_TIMEOUT_SECONDS = 600


def no_progress(step: str) -> None:
    """Report nothing. This is the default wherever a `Progress` function is taken."""


def kind_of(device: str) -> str:
    """`gpu:1` is a `gpu`."""
    return device.partition(":")[0]


def is_ladder(cells: Iterable[Any]) -> bool:
    """Whether some study has several numbers of rows among them."""
    rungs = {(cell.study, cell.rows) for cell in cells}
    return len(rungs) > len({study for study, _ in rungs})


@dataclass(frozen=True)
class Setup:
    """The part of a cell that a framework must know when it starts."""

    mode: str
    device: str = "cpu"
    precision: str = "full"
    deterministic: bool = False

    @property
    def on_gpu(self) -> bool:
        return kind_of(self.device) == "gpu"


@dataclass(frozen=True)
class Cell:
    """`recipe_changes` says how an `sgd` cell's recipe departs from its study's own."""

    study: str
    impl: str
    method: str
    mode: str
    device: str
    dtype: str
    rows: int
    seed: int
    precision: str = "full"
    deterministic: bool = False
    recipe_changes: str = ""

    @staticmethod
    def of(record: object) -> "Cell":
        """From anything that has a cell's fields."""
        return Cell(*(getattr(record, key.name) for key in fields(Cell)))

    @property
    def setup(self) -> Setup:
        return Setup(self.mode, self.device, self.precision, self.deterministic)

    @property
    def choices(self) -> str:
        """Its departures from the default arithmetic, in words. Usually empty."""
        made = self.precision == "tf32", self.deterministic
        return " ".join(name for name, chosen in zip(CHOICES, made, strict=True) if chosen)

    @property
    def plain(self) -> Self:
        """The same cell with the default arithmetic."""
        return replace(self, precision="full", deterministic=False)

    def name(self, *, with_rows: bool) -> str:
        return f"{self}, {self.rows:,} rows" if with_rows else str(self)

    def __str__(self) -> str:
        words = self.study, self.impl, self.method, self.mode, self.device, self.dtype
        return " ".join(filter(None, [*words, self.choices, self.recipe_changes]))
