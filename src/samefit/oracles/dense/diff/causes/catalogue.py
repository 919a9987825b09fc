"""What a cause is, and the catalogue that each adds itself to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from samefit.oracles.dense.diff.altered import Theory
from samefit.oracles.dense.diff.window import Window

Theories = Callable[[Window], Iterator[Theory]]


@dataclass(frozen=True)
class Cause:
    theories: Theories
    fixes: dict[str, str]

    def fix(self, packages: list[str]) -> str:
        """Keras comes first, since it imports another framework."""
        usual = (
            self.fixes[it]
            for it in ("keras", "torch", "jax")
            if it in packages and it in self.fixes
        )
        return " ".join([self.fixes["any"], next(usual, "")]).strip()


CAUSES: dict[str, Cause] = {}
# These are described but get no name. They keep a listed cause from standing in for them.
UNLISTED = OTHER_OPTIMISER, OTHER_LOSS = "another optimiser", "another loss"


def cause(name: str, fix: str, **by_framework: str) -> Callable[[Theories], Theories]:
    def register(theories: Theories) -> Theories:
        CAUSES[name] = Cause(theories, {"any": fix, **by_framework})
        return theories

    return register


def decades(low: int, high: int, times: float = 1.0) -> list[tuple[float, ...]]:
    return [(times * 10.0**power,) for power in range(low, high + 1)]


def beside(found: float, right: float) -> str:
    """Three digits, and as many more as it takes to show how it differs."""
    shared = -np.log10(abs(found / right - 1) + 1e-6) if right else 0
    return f"{found:.{3 + int(max(0, shared))}g}"
