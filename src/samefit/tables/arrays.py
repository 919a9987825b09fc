"""What the modules of a fit share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
Rows = slice | Array

INTERCEPT = "Intercept"
_BLOCK_VALUES = 2**16  # With its temporaries, a block stays in a core's own cache.
_MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 512, 12_000


def blocks(rows: int, width: int) -> Iterator[slice]:
    size = min(max(_BLOCK_VALUES // max(width, 1), _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS)
    return (slice(first, first + size) for first in range(0, rows, size))
