"""A comparison's threshold and budget, as users type them."""

import math

from samefit.errors import UsageError
from samefit.quantities import Number

_SECONDS_PER_CELL = 30
_MAX_BUDGET_SECONDS = 7 * 24 * 3600


def threshold_of(given: Number) -> float:
    """5%, 5 and 0.05 are the same: a bare number below 1 is a fraction."""
    text = str(given).strip()
    number = _number(text.removesuffix("%"))
    fraction = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0.001 <= fraction <= 10:
        raise UsageError(f"threshold must be from 0.1% to 1000%, such as 5%, not {given!r}.")
    return fraction


def budget_of(given: Number | None, cells: int) -> float:
    if given is None:
        return _SECONDS_PER_CELL * cells
    seconds = _number(str(given).strip().removesuffix("s"))
    if not 0 < seconds <= _MAX_BUDGET_SECONDS:
        raise UsageError(
            f"budget must be seconds, above 0 and up to {_MAX_BUDGET_SECONDS}, not {given!r}."
        )
    return seconds


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
