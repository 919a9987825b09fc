"""Define the catalogue of causes, the decorator that adds to it, and helpers for theories."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samefit.oracles.dense.diff.altered import Theory
from samefit.oracles.dense.diff.window import Window

Theories = Callable[[Window], Iterator[Theory]]


@dataclass(frozen=True)
class Cause:
    """A kind of fault that `diff` can recognise.

    Attributes:
        theories: Yields the forms of the fault that are worth testing on a window.
        fixes: Advice for the user, by framework. The key "any" holds the general advice.
    """

    theories: Theories
    fixes: dict[str, str]

    def fix(self, packages: list[str]) -> str:
        """Return the general advice, followed by any for the framework among these packages.

        Keras is looked for first, since it imports another framework.
        """
        usual = (
            self.fixes[framework]
            for framework in ("keras", "torch", "jax")
            if framework in packages and framework in self.fixes
        )
        return " ".join([self.fixes["any"], next(usual, "")]).strip()


CAUSES: dict[str, Cause] = {}
# These faults are described, but get no name in the record. Testing for them stops a named cause
# from being blamed in their place.
UNLISTED = OTHER_OPTIMISER, OTHER_LOSS = "another optimiser", "another loss"


def cause(name: str, fix: str, **by_framework: str) -> Callable[[Theories], Theories]:
    """Return a decorator that adds a function's theories to `CAUSES`, with their usual fixes."""

    def register(theories: Theories) -> Theories:
        CAUSES[name] = Cause(theories, {"any": fix, **by_framework})
        return theories

    return register


def decades(low: int, high: int, times: float = 1.0) -> list[tuple[float, ...]]:
    """Return guesses for one number: `times` each power of ten from `low` to `high`, inclusive."""
    return [(times * 10.0**power,) for power in range(low, high + 1)]


def beside(found: float, right: float) -> str:
    """Format `found` with three digits, and as many more as show how it differs from `right`."""
    shared = -np.log10(abs(found / right - 1) + 1e-6) if right else 0
    return f"{found:.{3 + int(max(0, shared))}g}"
