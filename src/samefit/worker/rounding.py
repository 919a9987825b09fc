"""Say how the float64 twin disturbs each operation, to measure how far rounding can move a step.

The twin computes an operation in float64, and rounds the result to the dtype that the code asked
for. That is its *exact* run. In a *replay* it also adds errors as large as a real kernel's:

- A result that had to be rounded is moved by about one unit in the last place, and a sum by more.
  One that needed no rounding stays as it is, so counters, masks and maxima remain exact.
- The terms of a sum are moved too, which shows what cancellation does to it.
- 16-bit kernels mostly compute in float32 and round once. Each twin lists those that do not, and
  keep a running sum in 16 bits.

An element's error takes its sign from the element's own bits. So no random arrays are drawn, and
equal values stay equal, as they do in a real kernel.
"""

import random
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from samefit.worker.wire import describe_places

TF32_EPSILON = 2.0**-11
MARGIN = 3  # A real kernel's errors may be this many times a replay's.


@dataclass
class Rounding:
    """One run of the twin: the errors to add, and what it met on the way.

    Attributes:
        replay: The number of the replay, which seeds its errors. 0 is the exact run.
        is_amplified: Whether its errors are `MARGIN` times their usual size.
        watches_for_nan: Whether to look at every result, in order to set `first_nan`.
        widened: How many operations were computed in float64.
        not_widened: The names of those that could not be.
        first_nan: The first operation that gave NaN, and the user's line that called it.
    """

    replay: int = 0
    is_amplified: bool = False
    watches_for_nan: bool = False
    widened: int = 0
    not_widened: set[str] = field(default_factory=set)
    first_nan: str | None = None

    def __post_init__(self) -> None:
        self._random = random.Random(self.replay)

    def gain(self, terms: int = 1) -> float:
        """Draw an error, in units of machine epsilon, for an operation on so many terms.

        Blocked sums keep their error well below the square root of their length.
        """
        size = self._random.uniform(0.5, 1.5) * max(1, terms**0.25 / 2)
        size *= MARGIN if self.is_amplified else 1
        return self._random.choice((-size, size))

    def running_gain(self, terms: int) -> float:
        """Draw an error, in units of machine epsilon, for each term of a running sum in 16 bits.

        Every partial sum is rounded, and those stay large even if the terms cancel in the end.
        """
        return self.gain() * max(1, terms**0.5 / 4)

    def overshoot(self) -> float:
        """Draw the share by which a 16-bit result's distance to its nearest float is stretched.

        Such kernels compute in float32 and round once, so a whole unit would be too much. This
        rounds a fifth of the results the other way, as leaving out an earlier rounding does. That
        is 0.45 units on average, and the amplified share gives `MARGIN` times as much.
        """
        if not self.is_amplified:
            return self._random.uniform(0.1, 0.4)
        # In either direction from the nearest float, or every replay would break a tie one way.
        stretch = self._random.uniform(3.5, 5.5)
        return self._random.choice((stretch, -stretch)) - 1

    def bit(self) -> int:
        """Draw which low bit, with the next one, gives the sign of each term's error."""
        return self._random.randrange(6)

    def found_nan(self, operation: str, stack: Sequence[tuple[str, object]] = ()) -> None:
        """Note that an operation has just given NaN. `stack` is where it was traced, if it was."""
        stack = [*((frame.filename, frame.lineno) for frame in traceback.extract_stack()), *stack]
        places = [place for place in describe_places(stack) if "-packages/" not in place]
        self.first_nan = "\n".join([f"it first comes out of {operation}", *places[-1:]])
        self.watches_for_nan = False


def with_term_errors(given: Any, error: Any, bit: Any) -> Any:
    """Return an input to a sum in float64, with a relative error in each term.

    The array is NumPy's or JAX's. Each error's sign comes from two of the term's low bits, starting
    at `bit`, so round numbers get none.
    """
    bits = given.view(f"i{given.dtype.itemsize}") >> bit
    return given.astype("float64") * (1 + error * ((bits & 1) - (bits >> 1 & 1)))


def with_result_errors(wide: Any, nearest: Any, *, error: Any = 0, overshoot: Any = 0) -> Any:
    """Return a float64 result of NumPy or JAX, moved wherever it is not its `nearest` float.

    `error` is relative to the result, and `overshoot` to the distance between the two.
    """
    library = np if isinstance(wide, np.ndarray | np.generic) else wide.__array_namespace__()
    missed = wide - nearest
    missed = library.where(library.isfinite(missed), missed, 0)
    return wide * (1 + error * library.sign(missed)) + overshoot * missed
