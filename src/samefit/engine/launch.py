"""Work out what a worker is started with. Cells with equal launches share a worker."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from samefit.cell import Setup
from samefit.contract import Implementation
from samefit.engine import settings
from samefit.engine.functions import FunctionImplementation
from samefit.engine.gpus import find_gpu
from samefit.errors import CellError, UsageError
from samefit.worker import boot

# The environment variables that limit each library's threads. XLA reads NPROC.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC")
_LIST_VERSIONS = """
import json, platform
from importlib.metadata import distributions
found = {each.metadata["Name"]: each.version for each in reversed(list(distributions()))}
print(json.dumps({**found, "python": platform.python_version()}))
"""


@dataclass(frozen=True)
class Origin:
    """Where a worker's code comes from. The default is this environment and work tree.

    Attributes:
        name: Origins with different names share no worker, even if they are otherwise equal.
        python: Another interpreter.
        folders: These come before all others on the worker's path.
        in_process: Whether a Python function is called here, with no worker at all.
        variables: Further environment variables, as pairs of name and value.
    """

    name: str = ""
    python: str | None = None
    folders: tuple[str, ...] = ()
    in_process: bool = False
    variables: tuple[tuple[str, str], ...] = ()


HERE = Origin()


@dataclass(frozen=True)
class Launch:
    """All that one worker is started with. The pool uses it as that worker's key.

    Attributes:
        origin: The name of its `Origin`.
        python: The interpreter.
        folders: Searched for samefit's packages and the backend's, and for no others.
        backend, packages: Those of its `Implementation`.
        switches: Environment variables, as sorted pairs of name and value.
        device, precision, deterministic: Those of its `Setup`.
        pickled: A user's function, if that was given as a Python object.
    """

    origin: str
    python: str
    folders: tuple[str, ...]
    backend: str
    packages: tuple[str, ...]
    switches: tuple[tuple[str, str], ...]
    device: str
    precision: str
    deterministic: bool
    pickled: bytes | None = field(repr=False)

    @classmethod
    def of(
        cls,
        name: str,
        implementation: Implementation,
        setup: Setup,
        threads: int,
        origin: Origin = HERE,
    ) -> Self:
        """Return the launch of the implementation called `name`, for one setup and origin.

        Raises CellError if the GPU or the interpreter is missing.
        """
        switches = {
            **dict.fromkeys(_THREAD_VARIABLES, str(threads)),
            # So a worker can neither wander to another GPU, nor hold one while it uses the CPU.
            "CUDA_VISIBLE_DEVICES": find_gpu(setup.device).uuid if setup.on_gpu else "",
            **implementation.switches(setup),
            **dict(origin.variables),
        }
        if origin.folders:
            inherited = filter(None, [os.environ.get("PYTHONPATH")])
            switches["PYTHONPATH"] = os.pathsep.join([*origin.folders, *inherited])
        homes = map(_folder_of, ("samefit", package_of(implementation.backend)))
        return cls(
            origin.name,
            origin.python or interpreter_for(name),
            tuple(dict.fromkeys(filter(None, [*origin.folders, *homes, *sys.path]))),
            implementation.backend,
            tuple(implementation.packages),
            tuple(sorted(switches.items())),
            setup.device,
            setup.precision,
            setup.deterministic,
            implementation.pickled if isinstance(implementation, FunctionImplementation) else None,
        )

    def command(self, scratch: str) -> list[str]:
        """Return the command that starts the worker, given its temporary folder."""
        lent = package_of(self.backend), *self.folders
        # -P: a user's own `torch.py` in the working directory must not be imported.
        return [self.python, "-P", boot.__file__, scratch, *lent]


def interpreter_for(name: str) -> str:
    """Return the Python of an implementation's workers: the one set for it, or else this one.

    Raises CellError if the one that is set is not a program.
    """
    named = settings.own_interpreter(name)
    if named is None:
        return sys.executable
    if found := shutil.which(Path(named).expanduser()):
        return found
    raise CellError(
        f"{settings.interpreter_setting(name)} is {named!r}, which is not a program; "
        "it should be an environment's bin/python"
    )


def versions_in(python: str) -> dict[str, str]:
    """Return the versions of an interpreter and of all its packages, by canonical name."""
    try:
        done = subprocess.run(
            [python, "-P", "-c", _LIST_VERSIONS],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=60,
        )
        found = json.loads(done.stdout.splitlines()[-1])
        # Names are normalised as in PEP 503, here because a bare host may lack `packaging`.
        return {re.sub(r"[-_.]+", "-", name).lower(): version for name, version in found.items()}
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        raise UsageError(f"{python} does not run as Python 3.11 or later.") from None


def package_of(backend: str) -> str:
    """Return the top-level package of a name such as "package.module:Class"."""
    return backend.partition(":")[0].partition(".")[0]


def _folder_of(package: str) -> str | None:
    """Return the folder that a package would be imported from, or None if there is none."""
    spec = find_spec(package)
    if spec is None:
        return None
    return str(Path(next(iter(spec.submodule_search_locations or [str(spec.origin)]))).parent)
