"""Start a worker in any Python, whether or not samefit is installed there.

It lends that Python samefit's own packages and the backend's, and nothing else. Putting their
folder on its path could bring in the harness's NumPy and frameworks as well.
"""

import sys
from importlib.machinery import ModuleSpec, PathFinder


class _Lender:
    def __init__(self, backend_package: str, folders: list[str]) -> None:
        self._backend_package, self._folders = backend_package, folders

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        lent = name.partition("_")[0] == "samefit" or name == self._backend_package
        return PathFinder.find_spec(name, self._folders) if lent and path is None else None


if __name__ == "__main__":
    parent, scratch, backend_package, *folders = sys.argv[1:]
    sys.meta_path.insert(0, _Lender(backend_package, folders))
    from samefit.workers.server import main

    main(int(parent), scratch)
