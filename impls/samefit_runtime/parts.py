"""What a runtime asks of an implementation. Compiled code is kept by these, so they must hash."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

Arrays = list[Any]

# The mean loss of unpacked weights, on `x` (rows, features) and `y`.
Loss = Callable[[Arrays, Any, Any], Any]


class Optimiser(Hashable, Protocol):
    def start(self, weights: Arrays) -> Any:
        """The state before the first step."""

    def apply(self, weights: Arrays, gradients: Arrays, state: Any) -> tuple[Arrays, Any]:
        """New weights and state. The old ones are left as they were."""
