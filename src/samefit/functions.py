"""A user's own training function, `path/to/file.py:name`, as an implementation."""

import contextlib
import hashlib
from modulefinder import ModuleFinder
from pathlib import Path

from samefit import settings
from samefit.cell import OPTIMIZERS
from samefit.contract import Implementation
from samefit.errors import UsageError
from samefit.hypothesis import EVERY_PART

# Its arithmetic is the user's own business, but no worker may take a whole card.
_SWITCHES = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}


def names_a_function(text: str) -> bool:
    return text.endswith(".py") or ".py:" in text


def locate(text: str) -> tuple[Path, str]:
    """The file, as an absolute path, and the function's name."""
    file, _, name = text.rpartition(":")
    if not (file and name.isidentifier()):
        raise UsageError(f"{text!r} names no function; write it as file.py:fit.")
    return Path(file).expanduser().resolve(), name


def _hash_with_neighbours(file: Path) -> str:
    """Of the file, and of what it imports from its own folder."""
    finder = ModuleFinder([str(file.parent)])
    with contextlib.suppress(Exception):  # The worker reports a broken file, with its line.
        finder.run_script(str(file))
    found = (getattr(module, "__file__", None) for module in finder.modules.values())
    files = [file, *sorted({Path(it) for it in found if it} - {file})]
    return hashlib.sha256(b"".join(it.read_bytes() for it in files)).hexdigest()[:12]


def as_implementation(file: Path, name: str) -> Implementation:
    if not file.is_file():
        raise UsageError(f"there is no file {file}, in which to find {name!r}.")
    # As a switch it is recorded, so that a history or a replay can say that the file changed.
    switches = _SWITCHES | {
        settings.FUNCTION: f"{file}:{name}",
        "SAMEFIT_FUNCTION_SHA256": _hash_with_neighbours(file),
    }
    return Implementation(
        backend="samefit.workers.function_backend:FunctionBackend",
        packages=(),
        methods=("sgd",),
        optimizers=OPTIMIZERS,
        has_l2=True,
        parts=EVERY_PART,
        switches=lambda setup: switches,
    )
