"""Decide whether the new side takes more memory, or longer over its first fit.

A process gives one figure of each. Noise only ever adds to them, as does a compiler's cold cache,
so each side is judged by its lowest, and a rise must show in several pairs of processes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from samefit.records.comparison import CostVerdict

FIRST_FIT_FLOOR_SECONDS = 1.0
MEMORY_FLOOR_BYTES = 50 * 2**20
_PROCESSES_TO_CONFIRM = 3  # One fewer will do for a rise of twice the allowance.
WORST_FIRST: tuple[CostVerdict, ...] = "worse", "inconclusive", "better", "same"


@dataclass(frozen=True)
class Allowance:
    """How far a cost may rise: by `threshold`, as a fraction, or by `floor` if that is more."""

    threshold: float
    floor: float

    def judge(self, base: Sequence[float], new: Sequence[float]) -> CostVerdict | None:
        """Judge the figures of each side's processes, or return None if a side has none."""
        if not (base and new):
            return None
        rise = min(new) - min(base)
        excess = rise / max(self.threshold * min(*base, *new), self.floor)
        if excess <= 1:
            return "same" if excess >= -1 else "better"
        return "worse" if len(new) + (excess > 2) >= _PROCESSES_TO_CONFIRM else "inconclusive"
