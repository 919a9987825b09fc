"""The causes that `diff` can name. Importing this package registers them all.

Each is one function that yields its theories, decorated with its name and its usual fixes.
`diagnosis` names a cause only if the reference, altered as a theory says, reproduces the side.
"""

from samefit.oracles.dense.diff.causes import inputs, loss, optimiser
from samefit.oracles.dense.diff.causes.catalogue import CAUSES, UNLISTED

__all__ = ["CAUSES", "UNLISTED", "inputs", "loss", "optimiser"]
