"""Turn a user's own function into an implementation: a `fit(problem)`, or a `workload()`.

A function comes as `path/to/file.py:name`, which a worker imports, or as a Python object, which is
pickled for the worker.
"""

import ast
import contextlib
import hashlib
import inspect
import io
import marshal
import os
import pickle
import sys
from collections import ChainMap
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property
from modulefinder import ModuleFinder
from pathlib import Path
from types import CodeType
from typing import ClassVar

from samefit.cell import OPTIMIZERS
from samefit.contract import Implementation
from samefit.errors import UsageError
from samefit.hypothesis import EVERY_PART
from samefit.worker.functions import FUNCTION_VARIABLE, Function
from samefit.workload import RUNS_WORKLOADS, SHARING_THE_GPU

_HASH_VARIABLE = "SAMEFIT_FUNCTION_SHA256"


@dataclass(frozen=True, eq=False, kw_only=True)
class FunctionImplementation(Implementation):
    """The implementation that wraps a user's function. Either `file` or `function` is set.

    Attributes:
        name: The function's name.
        file: The file that defines it, which a worker imports.
        function: The Python object itself.
    """

    backend: str = "samefit.worker.functions:start_backend"
    packages: tuple[str, ...] = ()
    methods: tuple[str, ...] = ("sgd",)
    optimizers: tuple[str, ...] = OPTIMIZERS
    has_l2: bool = True
    parts: Container[str] = EVERY_PART
    name: str
    file: Path | None = None
    function: Function | None = None

    @property
    def is_workload(self) -> bool:
        """Whether the function returns a `samefit.Workload`, rather than fits a dense study."""
        return self.workloads == RUNS_WORKLOADS["workloads"]

    @cached_property
    def pickled(self) -> bytes | None:
        """What a worker needs in order to rebuild `function`, with the user's import path."""
        if self.function is None:
            return None
        try:
            payload = _pickled_with_places(self.function)
        except Exception as error:
            raise UsageError(
                f"{self.name} cannot be sent to a worker process ({error}). Put it in a file, and "
                "name it as file.py:fit."
            ) from error
        # Without the installed packages, as another environment must use its own.
        folders = [
            str(Path(each).resolve()) for each in sys.path if not each.startswith(_INSTALLED)
        ]
        return pickle.dumps((folders, payload))


_INSTALLED = sys.prefix + os.sep + "lib", sys.base_prefix + os.sep + "lib"


def is_function(given: object) -> bool:
    """Return whether a user gave a function, and not the name of an implementation."""
    return callable(given) or str(given).endswith(".py") or ".py:" in str(given)


def label_of(given: str | Function) -> str:
    """Return the name of a function or an implementation, as its cells have it."""
    return given if isinstance(given, str) else f"{getattr(given, '__name__', 'function')}()"


def locate(text: str) -> tuple[Path, str]:
    """Split `file.py:name` into an absolute path and a name."""
    file, _, name = text.rpartition(":")
    if not (file and name.isidentifier()):
        raise UsageError(f"{text!r} names no function; write it as file.py:fit.")
    return Path(file).expanduser().resolve(), name


def is_workload(given: object) -> bool:
    """Return whether a user gave a function that takes no argument, and so returns a workload."""
    if callable(given):
        try:
            inspect.signature(given).bind()
        except (TypeError, ValueError):
            return False
        return not _takes_problem(given)
    if not is_function(given):
        return False
    return _count_arguments(*locate(str(given))) == 0


def as_implementation(
    given: str | Function, *, workload: bool | None = None
) -> FunctionImplementation:
    """Wrap a function, or `file.py:name`. Raises UsageError if there is no such file.

    `workload` says which kind it is. By default, its arguments decide.
    """
    kind = RUNS_WORKLOADS if (is_workload(given) if workload is None else workload) else {}
    if callable(given):
        name = getattr(given, "__name__", "the function")
        return FunctionImplementation(
            name=name, function=given, switches=lambda setup: SHARING_THE_GPU, **kind
        )
    file, name = locate(given)
    if not file.is_file():
        raise UsageError(f"there is no file {file}, in which to find {name!r}.")
    if workload and _count_arguments(file, name):
        raise UsageError(
            f"{given} takes an argument, so it is not a workload. To fit a study with it, write "
            f"--impl {given}."
        )
    # A run records these, so that a history or a replay can say that the file changed.
    switches = SHARING_THE_GPU | {
        FUNCTION_VARIABLE: f"{file}:{name}",
        _HASH_VARIABLE: _hash_of(file),
    }
    return FunctionImplementation(name=name, file=file, switches=lambda setup: switches, **kind)


def _pickled_with_places(function: Function) -> bytes:
    """Pickle a function as cloudpickle does, but keep the file names that error messages need."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        dispatch_table: ClassVar = ChainMap(
            {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))},
            cloudpickle.Pickler.dispatch_table,
        )

    Pickler(stream := io.BytesIO()).dump(function)
    return stream.getvalue()


def _takes_problem(function: Function) -> bool:
    """Return whether a function takes any arguments, as a decorator's wrapper of `fit` does."""
    kinds = {each.kind for each in inspect.signature(function).parameters.values()}
    return inspect.Parameter.VAR_POSITIONAL in kinds


def _count_arguments(file: Path, name: str) -> int | None:
    """Return how many arguments a file's function needs, or None if its text does not show that.

    The file is only parsed, since importing it would load its framework into the harness.
    """
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # The worker reports those.
        for node in ast.parse(file.read_bytes()).body:
            if isinstance(node, ast.FunctionDef) and node.name == name and not node.args.vararg:
                return len(node.args.posonlyargs + node.args.args) - len(node.args.defaults)
    return None


def _hash_of(file: Path) -> str:
    """Hash a file, with all that it imports from its own folder."""
    finder = ModuleFinder([str(file.parent)])
    with contextlib.suppress(Exception):  # The worker reports a broken file, with its line.
        finder.run_script(str(file))
    found = (getattr(module, "__file__", None) for module in finder.modules.values())
    files = [file, *sorted({Path(name) for name in found if name} - {file})]
    return hashlib.sha256(b"".join(source.read_bytes() for source in files)).hexdigest()[:12]
