"""Numbers as users type them, checked against their limits."""

import contextlib

from samefit.errors import UsageError

Number = int | float | str

MAX_SEED = 2**31 - 1  # R's largest.
MAX_ROWS = 50_000_000
MAX_VALUES = 1_000_000_000  # Rows times features: 8 GB in the harness, and again in a worker.


def whole_number(name: str, value: Number, low: int, high: int) -> int:
    """Takes 100000, 100_000 and 1e5 alike."""
    with contextlib.suppress(ValueError):
        if low <= (number := float(str(value))) <= high and number.is_integer():
            return int(number)
    raise UsageError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")


def real_number(name: str, value: Number, low: float, high: float) -> float:
    with contextlib.suppress(ValueError):
        if low <= (number := float(str(value))) <= high:
            return number
    raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")
