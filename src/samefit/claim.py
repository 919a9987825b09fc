"""Describe what a study sets out to show: that its network equals some classical model.

A study names a subclass of `Claim`, which tests each answer and draws charts for the report.
"""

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
    """One cell's answer, as a claim is given it.

    Attributes:
        path: The packed weights at each checkpoint, in the cell's own dtype.
        estimate: The final weights, in the order of `Hypothesis.identified`.
        slack: How far each value of `estimate` may be from the optimum.
        own_loss: Returns the framework's own mean loss at the last weights, or None if it has none.
    """

    path: Array
    estimate: Array
    slack: Array
    own_loss: Callable[[], float | None]


@dataclass(frozen=True)
class Line:
    """One named series of a `Figure`. `kind` says how it is drawn."""

    name: str
    x: list[float]
    y: list[float]
    kind: Kind = "line"

    @staticmethod
    def of(name: str, x: ArrayLike, y: ArrayLike, kind: Kind = "line") -> "Line":
        """Make a line from arrays, flattened and rounded to five significant digits."""
        return Line(name, shortened(x), shortened(y), kind)


def shortened(values: ArrayLike) -> list[float]:
    """Flatten values and round them to five significant digits, to keep a stored record small."""
    return [float(f"{value:.5g}") for value in np.ravel(values)]


@dataclass(frozen=True)
class Figure:
    """A chart as plain data, which a run stores and the report draws."""

    title: str
    x_title: str
    y_title: str
    lines: list[Line] = field(default_factory=list)
    log_y: bool = False
    caption: str = ""


class Claim:
    """A statement that a study's network equals a classical model, and the test of that.

    A subclass defines `statement` and `measure`. One instance is made for each problem. It must
    work out the classical answer without any framework.

    Attributes:
        statement: The claim in words, which the report shows once it has been verified.
        problem: The problem that is fitted.
        further: The test rows, which no fit sees.
    """

    statement: ClassVar[str]

    def __init__(self, problem: Problem, further: Data) -> None:
        self.problem, self.further = problem, further

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        """Return the measurements that test an answer, as {name: (value, upper limit)}.

        The result is empty if this answer cannot be tested.
        """
        raise NotImplementedError

    def figures(self, answer: Answer) -> list[Figure]:
        """Return the charts that illustrate the claim for a verified answer."""
        return []
