"""Read the versions that a requirements file or a lock file pins."""

import json
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement

from samefit.engine import uv
from samefit.errors import InstallError, UsageError

SUFFIXES = ".txt", ".in", ".lock", ".toml"
_MAX_BYTES = 2**26


@dataclass(frozen=True)
class RequirementsFile:
    """What a file pins for this Python and this machine.

    Attributes:
        indexes: Where it says to find packages, as lines such as "--extra-index-url URL".
    """

    name: str
    pins: tuple[Requirement, ...]
    indexes: tuple[str, ...] = ()


def read(path: Path) -> RequirementsFile:
    """Read pip's format, pyproject.toml, or the lock of uv, Poetry, PDM, Pipenv or PEP 751.

    The user's own project, which such a file may list, is left out. Raises UsageError.
    """
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES // 2**20} MiB")
        lines = list(_lines_of(path))
        pins = [Requirement(line) for line in lines if line[:1].isalnum()]
    except (InstallError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{path} cannot be read as requirements or a lock file: {error}") from None
    pins = [pin for pin in pins if not pin.marker or pin.marker.evaluate({"extra": ""})]
    if not pins:
        raise UsageError(f"{path} names no package.")
    indexes = (line for line in lines if line.startswith("--"))
    return RequirementsFile(str(path), tuple(pins), tuple(indexes))


def _lines_of(path: Path) -> Iterator[str]:
    """Yield a file's pins and indexes, in pip's format."""
    if path.name == "Pipfile.lock":
        for name, entry in json.loads(path.read_bytes())["default"].items():
            if "version" in entry and _applies(entry):
                yield f"{name}{entry['version']}"
    elif path.suffix in (".lock", ".toml") and not path.name.startswith(
        ("pyproject", "requirements")
    ):
        lock = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for entry in lock.get("package") or lock.get("packages") or ():
            if "version" in entry and _applies(entry) and not _is_local(entry):
                yield f"{entry['name']}=={entry['version']}"
    else:
        options = "--no-deps", "--emit-index-url", "--emit-find-links"
        yield from uv.compile_pins(*options, str(path.absolute()))


def _applies(entry: dict[str, Any]) -> bool:
    """Return whether a lock's entry is for this Python and this machine."""
    found = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    markers = [found] if isinstance(found, str) else found
    markers = list(markers.values()) if isinstance(markers, dict) else markers  # Poetry's groups.
    return not markers or any(Marker(each).evaluate({"extra": ""}) for each in markers)


def _is_local(entry: dict[str, Any]) -> bool:
    """Return whether a lock's entry comes from a folder or a repository, and not from an index."""
    source = entry.get("source", {})
    kinds = {*entry, *source, source.get("type")}
    return not kinds.isdisjoint({"editable", "virtual", "directory", "path", "git", "vcs"})
