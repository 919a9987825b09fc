"""Read numbers as users type them, and format them as users read them."""

import contextlib

from samefit.errors import UsageError

Number = int | float | str

MAX_SEED = 2**31 - 1  # The largest seed that R accepts.
MAX_ROWS = 50_000_000
MAX_VALUES = 1_000_000_000  # Rows times features: 8 GB in the harness, and again in a worker.


def whole_number(name: str, value: Number, low: int, high: int) -> int:
    """Parse an integer from `low` to `high`, or raise a UsageError that calls it `name`.

    100000, 100_000 and 1e5 are all accepted.
    """
    with contextlib.suppress(ValueError):
        if low <= (number := float(str(value))) <= high and number.is_integer():
            return int(number)
    raise UsageError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")


def real_number(name: str, value: Number, low: float, high: float) -> float:
    """Parse a number from `low` to `high`, or raise a UsageError that calls it `name`."""
    with contextlib.suppress(ValueError):
        if low <= (number := float(str(value))) <= high:
            return number
    raise UsageError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}.")


def format_seconds(seconds: float) -> str:
    """Format a duration in ms or s, to about three significant digits, as in "12.3 ms"."""
    value, unit = (seconds * 1000, "ms") if seconds < 0.9995 else (seconds, "s")
    return f"{value:.{2 if value < 9.995 else 1 if value < 99.95 else 0}f} {unit}"


def format_bytes(count: int) -> str:
    """Format a size in KiB, MiB or GiB, as in "1.5 GiB"."""
    power = 3 if count >= 2**30 else 2 if count >= 2**20 else 1
    return f"{count / 1024**power:.1f} {' KMG'[power]}iB"


def format_cuda_version(number: int) -> str:
    """Format CUDA's integer version as major.minor: 12040 is "12.4"."""
    return f"{number // 1000}.{number % 1000 // 10}"
