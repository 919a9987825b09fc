"""Where a fit was, when it raised or hung."""

import importlib
import pkgutil
from collections.abc import Iterable
from pathlib import Path

STACK_FILE = "stack"  # In a worker's scratch folder. SIGUSR1 makes the worker write it.
_PLUMBING = str(Path(__file__).parent), "<", pkgutil.__file__, importlib.__file__


def describe_places(stack: Iterable[tuple[str, object]]) -> list[str]:
    """Of files and lines, outermost first: where it entered and left the code that is not ours."""
    places = [f"  at {file}:{line}" for file, line in stack if not file.startswith(_PLUMBING)]
    own = [place for place in places if "-packages/" not in place]
    return list(dict.fromkeys([*places[:2], *own[-1:], *places[-1:]]))
