"""What a study sets out to show: that its network equals some classical model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import ArrayLike

from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.study import Data

Kind = Literal["line", "thin", "dashes", "points"]


@dataclass(frozen=True, eq=False)
class Answer:
    """One cell's, in its own dtype. `slack` is how far each estimate may be from the optimum.

    `own_loss` gives the framework's own mean loss at the last weights, or None if it has none.
    """

    path: Array
    estimate: Array
    slack: Array
    own_loss: Callable[[], float | None]


@dataclass(frozen=True)
class Line:
    name: str
    x: list[float]
    y: list[float]
    kind: Kind = "line"

    @staticmethod
    def of(name: str, x: ArrayLike, y: ArrayLike, kind: Kind = "line") -> "Line":
        short = ([float(f"{value:.5g}") for value in np.ravel(it)] for it in (x, y))
        return Line(name, next(short), next(short), kind)


@dataclass(frozen=True)
class Figure:
    title: str
    x_title: str
    y_title: str
    lines: list[Line] = field(default_factory=list)
    log_y: bool = False
    caption: str = ""


class Claim:
    """Made once for a problem. Its classical answer must use no framework."""

    statement: ClassVar[str]

    def __init__(self, problem: Problem, further: Data) -> None:
        self.problem, self.further = problem, further

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        """Figures by name, each with its upper limit. Empty if this answer cannot be tested."""
        raise NotImplementedError

    def figures(self, answer: Answer) -> list[Figure]:
        return []
