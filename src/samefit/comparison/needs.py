"""What a new environment must hold for a user's function to run in it."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path

from samefit.errors import UsageError

_KERAS_BACK_END = re.compile(rb"KERAS_BACKEND\W+(jax|tensorflow|torch)")


@dataclass
class Needs:
    """`folders` hold the user's own projects, which are lent as they are."""

    requirements: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)


def needs_of(file: Path) -> Needs:
    """Whatever it imports that is installed here. No package's name is guessed from a module's."""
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
    # A package that came from a folder or a URL may share its name with a stranger's on the index.
    needs.requirements = [name for name in set(needs.requirements) if not _is_private(name)]
    return needs


def _imports(file: Path, root: Path, seen: set[Path]) -> Iterator[str]:
    """Top-level modules, through any of the user's own that lie in `root`."""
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
    return any(each.read_text("direct_url.json") for each in distributions(name=name))
