"""Define a cell, which is one fit to verify and time, and the values that its fields can take."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

from samefit.recipe import OPTIMISERS

Status = Literal["passed", "failed", "error", "skipped"]
Progress = Callable[[str], object]

METHODS = ("sgd", "mle")  # Those that run by default.
EVERY_METHOD = (*METHODS, "bayes")
MODES = ("stock", "tuned")  # The usual two.
EVERY_MODE = ("stock", "compiled", "tuned")
DEVICES = ("cpu", "gpu")
DTYPES = ("float32", "float64")
AS_WRITTEN = "as-written"  # The dtype of a workload, whose own code chooses its dtypes.
PRECISIONS = ("full", "tf32")
OPTIMIZERS = tuple(OPTIMISERS)
CHOICES = ("tf32", "deterministic")  # The optional changes to the arithmetic.

DEFAULT_STUDIES = ("logistic", "tanh", "softmax")
DEFAULT_DTYPE = {"sgd": "float32", "mle": "float64", "bayes": "float64"}
DEFAULT_OUT = "reports"
DEFAULT_THRESHOLD, DEFAULT_FIRST_FIT_THRESHOLD, DEFAULT_MEMORY_THRESHOLD = "5%", "50%", "20%"
DEFAULT_TIMEOUT_SECONDS = 600


class Step(str):
    """A line for a `Progress` function, from a job that can tell how far it has come.

    Attributes:
        done: The share of the job that is finished.
        seconds_left: An estimate, or None if there is none yet.
    """

    done: float
    seconds_left: float | None

    def __new__(cls, text: str, done: float, seconds_left: float | None) -> Self:
        step = super().__new__(cls, text)
        step.done, step.seconds_left = done, seconds_left
        return step


def no_progress(step: str) -> None:
    """Report nothing. This is the default wherever a `Progress` function is taken."""


def is_python_object(impl: object) -> bool:
    """Return whether this is a function that was passed in Python, or the label of one: `fit()`."""
    return callable(impl) or str(impl).endswith("()")


def kind_of(device: str) -> str:
    """Return a device's name without its number: "gpu" for "gpu:1"."""
    return device.partition(":")[0]


def is_ladder(cells: Iterable[Any]) -> bool:
    """Return whether the cells fit some study at more than one number of rows."""
    sizes = {(cell.study, cell.rows) for cell in cells}
    return len(sizes) > len({study for study, _ in sizes})


@dataclass(frozen=True)
class Setup:
    """The part of a cell that a framework must know when it starts."""

    mode: str
    device: str = "cpu"
    precision: str = "full"
    deterministic: bool = False

    @property
    def on_gpu(self) -> bool:
        """Whether the device is a GPU."""
        return kind_of(self.device) == "gpu"


@dataclass(frozen=True)
class Cell:
    """One fit to verify and time: what is fitted, by which code, where and how.

    Attributes:
        study: The name of a study, or the path of a study file.
        impl: The name of an implementation, or the label of a user's function.
        method: "sgd" trains by a recipe, "mle" finds the optimum, and "bayes" samples the
            posterior.
        mode: "stock" is a framework's usual loop, or a workload as it is written. "compiled" is
            the same code under the framework's compiler, and "tuned" is samefit's fastest loop.
        device: "cpu", "gpu", or one GPU such as "gpu:1". A backend is given only "cpu" or "gpu".
        dtype: "float32" or "float64", or for a workload, `AS_WRITTEN`.
        rows: The size of the fitted data, or 0 for a workload.
        seed: Draws the data, the starting weights and the batch order.
        precision: "full", or "tf32" to allow TF32 in matrix products.
        deterministic: Whether repeated fits must be bit-identical.
        recipe_changes: How an `sgd` cell's recipe differs from its study's own, as in "epochs=3".
    """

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
        """Make a cell from any object that has a cell's fields, such as a stored result."""
        return Cell(*(getattr(record, key.name) for key in fields(Cell)))

    @property
    def setup(self) -> Setup:
        """The fields that a framework must know when it starts."""
        return Setup(self.mode, self.device, self.precision, self.deterministic)

    @property
    def is_workload(self) -> bool:
        """Whether it runs a `Workload`: a user's, or a built-in network."""
        return self.dtype == AS_WRITTEN

    @property
    def is_users_workload(self) -> bool:
        """Whether it runs a user's `Workload`, which is both its study and its implementation."""
        return self.is_workload and self.impl == self.study

    @property
    def choices(self) -> str:
        """The `CHOICES` of arithmetic that are on, as in "tf32 deterministic". Usually empty."""
        made = self.precision == "tf32", self.deterministic
        return " ".join(name for name, chosen in zip(CHOICES, made, strict=True) if chosen)

    @property
    def plain(self) -> Self:
        """The same cell with the default arithmetic."""
        return replace(self, precision="full", deterministic=False)

    def name(self, *, with_rows: bool) -> str:
        """Return the cell's name for display, with or without its number of rows."""
        return f"{self}, {self.rows:,} rows" if with_rows and self.rows else str(self)

    def __str__(self) -> str:
        words = [self.study, self.impl, self.method, self.mode, self.device, self.dtype]
        if self.is_workload:
            words = [*dict.fromkeys([self.study, self.impl]), self.mode, self.device]
        return " ".join(filter(None, [*words, self.choices, self.recipe_changes]))
