"""Build Python environments from requirements with uv, and keep them in the cache folder.

uv obeys the user's own `UV_*` variables and `uv.toml`, such as those that name a package index.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from samefit.engine import settings
from samefit.errors import InstallError, UnsatisfiableError

_LABEL = "samefit-requirements.txt"
_UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class CachedEnvironment:
    """`requirements` is None for one that is being built, or whose build was killed."""

    name: str
    requirements: str | None
    last_used: datetime
    size_bytes: int


def folder() -> Path:
    return settings.cache_directory().absolute() / "environments"


def python_for(
    requirements: Sequence[Requirement],
    needed: list[str],
    held: Mapping[str, str],
    progress: Callable[[str], object],
) -> str:
    """An interpreter with these requirements and the `needed` packages, near to `held`."""
    label = " ".join(map(str, requirements))
    progress(f"resolving {label}")
    try:
        pins = _resolve(
            [*map(str, requirements), *needed],
            held={name: version for name, version in held.items() if name != "python"},
            free=[requirement.name for requirement in requirements],
        )
        identity = sys.base_prefix, sys.version, pins
        home = folder() / hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
        if any("file://" in pin for pin in pins) and home.exists():
            remove(home.name)  # A local build can change and keep its version.
        if not home.exists():
            progress(f"installing {len(pins)} packages for {label}")
            _build(home, pins, label)
    except InstallError as error:
        raise type(error)(f"cannot install {label}:\n{error}") from None
    (home / _LABEL).touch()
    return str(home / "bin/python")


def cached() -> list[CachedEnvironment]:
    """The most recently used first."""
    found = map(_describe, folder().glob("*/"))
    return sorted(found, key=lambda environment: environment.last_used, reverse=True)


def remove(name: str) -> None:
    # Renamed first, so that half of one is never found under its own name.
    doomed = _unfinished(folder() / name)
    (folder() / name).rename(doomed)
    shutil.rmtree(doomed)


def _build(home: Path, pins: list[str], label: str) -> None:
    """It appears under its real name only when it is whole."""
    folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    building = _unfinished(home)
    try:
        install(pins, building)
        (building / _LABEL).write_text(label, encoding="utf-8")
        try:
            building.rename(home)
        except OSError:
            if not home.exists():  # Otherwise another comparison has just built the same.
                raise
    finally:
        shutil.rmtree(building, ignore_errors=True)


def _unfinished(home: Path) -> Path:
    return home.with_name(f"{home.name}.{os.getpid()}{_UNFINISHED}")


def _describe(home: Path) -> CachedEnvironment:
    label = home / _LABEL
    whole = home.suffix != _UNFINISHED and label.exists()
    return CachedEnvironment(
        home.name,
        label.read_text(encoding="utf-8") if whole else None,
        datetime.fromtimestamp((label if whole else home).stat().st_mtime, UTC),
        sum(file.lstat().st_size for file in home.rglob("*")),
    )


def _resolve(
    requirements: Iterable[str], *, held: Mapping[str, str], free: Iterable[str]
) -> list[str]:
    """Exact pins. Packages stay at their `held` versions where they can, but for the `free`."""
    with tempfile.TemporaryDirectory() as folder:
        # uv prefers the versions that it finds in its output file.
        pins = Path(folder, "pins.txt")
        pins.write_text("".join(f"{name}=={version}\n" for name, version in held.items()))
        upgrades = (f"--upgrade-package={name}" for name in free)
        return _compile(requirements, f"--output-file={pins}", *upgrades)


def install(pins: list[str], environment: Path) -> None:
    _run("venv", "--relocatable", "--no-project", f"--python={sys.executable}", str(environment))
    python = f"--python={environment / 'bin/python'}"
    # Compiling at the first import would count against that side's first fit and peak memory.
    _run(
        "pip", "install", "--no-deps", "--compile-bytecode", python, "--requirements=-", lines=pins
    )


def releases_between(package: str, low: Version, high: Version) -> list[Version]:
    """Oldest first, without the ends. uv cannot list them, so it is asked for each in turn."""
    releases: list[Version] = []
    while True:
        try:
            answer = _compile([f"{package}>{low},<{high}"], "--no-deps", "--prerelease=disallow")[0]
        except UnsatisfiableError:
            return releases[::-1]
        except InstallError as error:
            answer = str(error)  # It names the release that would not build.
        named = re.search(r"==([\w.!+]*\w)", answer)
        if not (named and low < Version(named[1]) < high):
            raise InstallError(f"cannot list the releases of {package}: {answer}")
        high = Version(named[1])
        releases.append(high)


def _compile(requirements: Iterable[str], *options: str) -> list[str]:
    plain = "--no-header", "--no-annotate", f"--python={sys.executable}"
    return _run("pip", "compile", "-", *plain, *options, lines=requirements).splitlines()


def _run(*arguments: str, lines: Iterable[str] = ()) -> str:
    from uv import find_uv_bin  # Only a side that must be built needs it.

    done = subprocess.run(
        [find_uv_bin(), "--color=never", "--no-progress", *arguments],
        input="\n".join(lines),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        unsatisfiable = "No solution found" in done.stderr
        raise (UnsatisfiableError if unsatisfiable else InstallError)(done.stderr.strip()[-3000:])
    return done.stdout
