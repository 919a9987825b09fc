"""Work out what a built environment must hold, for some implementations to run in it."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samefit.contract import Implementation
from samefit.engine import cuda_builds
from samefit.engine.functions import FunctionImplementation
from samefit.errors import UsageError
from samefit.worker.probes import frameworks_imported

_KERAS_BACK_END = re.compile(rb"KERAS_BACKEND\W+(jax|tensorflow|torch)")


@dataclass
class Needs:
    """What some code needs in order to run in a built environment.

    Attributes:
        requirements: What to install.
        folders: Those that hold the user's own projects, which are put on the path as they are.
    """

    requirements: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


def needs_of(
    implementations: Iterable[Implementation], asked: Iterable[Requirement], gpu: str | None
) -> Needs:
    """Return what some implementations need besides the `asked` requirements.

    If `gpu` names a device, that includes the CUDA builds that suit it.
    """
    needs = Needs(["numpy"])
    with_extras = {requirement.name for requirement in asked if requirement.extras}
    for implementation in implementations:
        needs.requirements += implementation.packages
        if isinstance(implementation, FunctionImplementation):
            # A Python object has no file to read, so go by what its user has imported.
            file = implementation.file
            own = needs_of_file(file) if file else Needs(frameworks_imported())
            needs.requirements += own.requirements
            needs.folders += own.folders
        build = cuda_builds.gpu_requirement(implementation, gpu) if gpu else None
        if build and Requirement(build).name not in with_extras:
            needs.requirements.append(build)
    if "jax" in needs.requirements:
        needs.requirements.append("jax[cpu]")  # Before 0.4.30, only this named the jaxlib to use.
    return needs


def affected_by(packages: Set[str], implementations: Mapping[str, Implementation]) -> list[str]:
    """Return the implementations that depend on any of some packages, by their canonical names.

    If none is known to, the result is all of them, so that nothing passes untried.
    """
    # Frameworks require these only through extras, which an installation does not record.
    changes_cuda = any(name.startswith(("nvidia-", "cuda-", "jax-cuda")) for name in packages)
    affected = [
        name
        for name, implementation in implementations.items()
        if packages & _with_dependencies(["numpy", *implementation.packages])
        or (changes_cuda and "gpu" in implementation.devices)
    ]
    return affected or list(implementations)


def _with_dependencies(packages: Iterable[str]) -> set[str]:
    """Return some packages, and all that their installed versions require."""
    found, waiting = set[str](), list(packages)
    while waiting:
        if (name := canonicalize_name(waiting.pop())) not in found:
            found.add(name)
            listed = (line for each in distributions(name=name) for line in each.requires or ())
            for needed in map(Requirement, listed):
                if not needed.marker or needed.marker.evaluate({"extra": ""}):
                    waiting.append(needed.name)
    return found


def needs_of_file(file: Path) -> Needs:
    """Return what a Python file needs: whatever it imports that is installed here.

    A package's name is never guessed from a module's.
    """
    modules = set(_imports(file, file.parent, set())) - sys.stdlib_module_names - {"samefit"}
    needs, providers = Needs(), packages_distributions()
    if "keras" in modules:  # It does not declare its back end, which scripts often set themselves.
        own_choice = _KERAS_BACK_END.search(file.read_bytes())
        usual = os.environ.get("KERAS_BACKEND") or "tensorflow"
        needs.requirements.append(own_choice[1].decode() if own_choice else usual)
    for module in sorted(modules):
        spec = find_spec(module)
        place = (
            spec
            and spec.has_location
            and (spec.submodule_search_locations or [spec.origin or ""])[0]
        )
        if place and not {"site-packages", "dist-packages"} & set(Path(place).parts):
            needs.folders.append(str(Path(place).parent))
            for own in Path(place).rglob("*.py") if Path(place).is_dir() else [Path(place)]:
                outside = set(_imports(own, Path(place).parent, set()))
                needs.requirements += [name for each in outside for name in providers.get(each, ())]
        else:
            needs.requirements += providers.get(module, ())
    # A package that came from a folder or a URL may share its name with another on the index.
    needs.requirements = [name for name in set(needs.requirements) if not _is_private(name)]
    return needs


def _imports(file: Path, root: Path, seen: set[Path]) -> Iterator[str]:
    """Yield the top-level modules that a file imports, following the user's own in `root`."""
    seen.add(file)
    try:
        tree = ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{file} is not valid Python: {error}") from None
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for module in (name.partition(".")[0] for name in names):
            own = [*root.glob(f"{module}.py"), *root.glob(f"{module}/**/*.py")]
            if own in ([], [file]):
                yield module
            for other in own:
                if other not in seen:
                    yield from _imports(other, root, seen)


def _is_private(name: str) -> bool:
    """Return whether a package was installed from a folder or a URL, and not from an index."""
    return any(each.read_text("direct_url.json") for each in distributions(name=name))
