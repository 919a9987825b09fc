"""Read the versions that a requirements file or a lock file pins."""

import json
import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from samefit.engine import uv
from samefit.errors import InstallError, UsageError

SUFFIXES = ".txt", ".in", ".lock", ".toml"
_MAX_BYTES = 2**26
_FROM_SOURCE = {"editable", "virtual", "directory", "path", "git", "vcs"}
# Conditions on what a project's user chooses to install. Its pins hold whatever that is.
_CHOICES = re.compile(
    r"""extra *[=!]= *["'].*?["']|["'][\w.-]*["'] in (extras|dependency_groups)"""
)


@dataclass(frozen=True)
class RequirementsFile:
    """What a file pins for this Python and this machine.

    Attributes:
        indexes: Where it says to find packages, as lines such as "--extra-index-url URL".
        from_source: The packages that a lock takes from a folder or a repository, as it does the
            user's own project.
    """

    name: str
    pins: tuple[Requirement, ...]
    indexes: tuple[str, ...] = ()
    from_source: tuple[str, ...] = ()


def read(path: Path) -> RequirementsFile:
    """Read pip's format, pyproject.toml, or the lock of uv, Poetry, PDM, Pipenv or PEP 751.

    Raises UsageError if it is none of those, or names no package.
    """
    name = path.name.lower()
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ValueError(f"it is larger than {_MAX_BYTES // 2**20} MiB")
        if name == "pipfile.lock":
            entries = json.loads(path.read_bytes())["default"].items()
            file = _from_lock(path, [{"name": key, **entry} for key, entry in entries])
        elif name.endswith((".lock", ".toml")) and not name.startswith(
            ("pyproject", "requirements")
        ):
            lock = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            file = _from_lock(path, lock.get("package") or lock.get("packages") or [])
        else:
            lines = uv.compile_pins("--emit-index-url", "--emit-find-links", str(path.absolute()))
            pins = (Requirement(line) for line in lines if line[:1].isalnum())
            indexes = (line for line in lines if line.startswith("--"))
            file = RequirementsFile(str(path), tuple(pins), tuple(indexes))
    except (InstallError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"an entry has no {error}" if isinstance(error, KeyError) else error
        raise UsageError(f"{path} cannot be read as requirements or a lock file: {cause}") from None
    if not file.pins:
        raise UsageError(f"{path} names no package.")
    return file


def _from_lock(path: Path, entries: list[dict[str, Any]]) -> RequirementsFile:
    pins, indexes, from_source = [], [], []
    for entry in filter(_applies, entries):
        name, source = canonicalize_name(entry["name"], validate=True), entry.get("source", {})
        if "version" not in entry or _FROM_SOURCE & {*entry, *source, source.get("type")}:
            from_source.append(name)
            continue
        pins.append(Requirement(f"{name}=={entry['version'].removeprefix('==')}"))
        index = source.get("registry") or source.get("url") or entry.get("index", "")
        if "+" in entry["version"] and "://" in index:  # Such as PyTorch's own builds.
            indexes.append(f"--find-links {index.rstrip('/')}/{name}/")
    return RequirementsFile(str(path), tuple(pins), tuple(indexes), tuple(from_source))


def _applies(entry: dict[str, Any]) -> bool:
    """Return whether a lock's entry is for this Python and this machine."""
    found = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or []
    markers = [found] if isinstance(found, str) else found
    markers = list(markers.values()) if isinstance(markers, dict) else markers  # Poetry's groups.
    always = "python_version > '0'"
    return not markers or any(Marker(_CHOICES.sub(always, each)).evaluate() for each in markers)
