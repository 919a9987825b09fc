"""The causes that `diff` can name. Each is one entry: its theories, and its usual fixes.

`diagnosis` names one only if the reference, altered as a theory says, reproduces the side.
"""

from samefit.oracles.dense.diff.causes import inputs, loss, optimiser
from samefit.oracles.dense.diff.causes.catalogue import CAUSES, UNLISTED

__all__ = ["CAUSES", "UNLISTED", "inputs", "loss", "optimiser"]
