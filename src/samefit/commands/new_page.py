"""The page that a command writes when it has finished."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType


def write_page(write: Callable[[ModuleType], Path]) -> str:
    """Returns a line for the user. The verdict stands even on a host that cannot make the page."""
    try:
        return f"Report: {write(import_module('samefit.commands.report'))}"
    except (ImportError, OSError, ValueError) as error:
        return f"No report was written ({error}); `samefit report` can make it from what is stored."
