"""Start a worker in any Python, whether or not samefit is installed there.

An import hook lends that Python samefit's own packages, the backend's and cloudpickle, and nothing
else. Putting their folder on its path could bring in the harness's NumPy and frameworks as well.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

# These are part of a fit, so a git revision brings its own. The rest of samefit, such as the timing
# and the message format, always comes from the running version.
_FITTING_MODULES = "samefit.solver", "samefit.xla"


class Lender:
    """An import finder that loads each lent module from the first of `folders` that has it."""

    def __init__(self, backend_package: str, folders: list[str]) -> None:
        self._backend_package, self._folders = backend_package, folders

    def replaces(self, name: str) -> bool:
        """Return whether a module comes from `folders`, rather than from its usual place."""
        package = name.partition(".")[0]
        if package == "samefit":
            return name in _FITTING_MODULES
        return package.startswith("samefit_") or package in (self._backend_package, "cloudpickle")

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """Find a lent module, or return None to leave the import to the usual finders."""
        if name == "samefit":
            return PathFinder.find_spec(name, [str(Path(__file__).parents[2])])
        if name in _FITTING_MODULES:
            return PathFinder.find_spec(name, [f"{folder}/samefit" for folder in self._folders])
        lent = path is None and self.replaces(name)
        return PathFinder.find_spec(name, self._folders) if lent else None


if __name__ == "__main__":
    scratch, backend_package, *folders = sys.argv[1:]
    sys.meta_path.insert(0, Lender(backend_package, folders))
    from samefit.worker.server import Server, main

    main(scratch, Server())
