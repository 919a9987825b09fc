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
    """An environment in the cache folder.

    Attributes:
        name: The name of its folder.
        requirements: What it was built for. None if it is being built, or if its build was killed.
    """

    name: str
    requirements: str | None
    last_used: datetime
    size_bytes: int


def folder() -> Path:
    """Return the folder that holds the built environments."""
    return settings.cache_directory().absolute() / "environments"


def python_for(
    requirements: Sequence[Requirement],
    needed: list[str],
    held: Mapping[str, str],
    progress: Callable[[str], object],
) -> str:
    """Return the interpreter of an environment, building that if it is not in the cache.

    Args:
        requirements: What the user asked for.
        needed: Other requirements, such as the frameworks to be run.
        held: Versions by package name. Packages that the user did not ask for keep to these where
            they can.
        progress: Called with a line of text before each slow step.

    Raises:
        InstallError: If the requirements cannot be resolved or installed.
    """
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
    """Return the environments in the cache, with the most recently used first."""
    found = map(_describe, folder().glob("*/"))
    return sorted(found, key=lambda environment: environment.last_used, reverse=True)


def remove(name: str) -> None:
    """Delete an environment from the cache."""
    # Renamed first, so that a half-deleted environment is never found under its own name.
    doomed = _unfinished(folder() / name)
    (folder() / name).rename(doomed)
    shutil.rmtree(doomed)


def _build(home: Path, pins: list[str], label: str) -> None:
    """Build an environment under a temporary name, and rename it to `home` once it is complete."""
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
    """Return the temporary path of an environment that this process is building or deleting."""
    return home.with_name(f"{home.name}.{os.getpid()}{_UNFINISHED}")


def _describe(home: Path) -> CachedEnvironment:
    label = home / _LABEL
    is_complete = home.suffix != _UNFINISHED and label.exists()
    return CachedEnvironment(
        home.name,
        label.read_text(encoding="utf-8") if is_complete else None,
        datetime.fromtimestamp((label if is_complete else home).stat().st_mtime, UTC),
        sum(file.lstat().st_size for file in home.rglob("*")),
    )


def _resolve(
    requirements: Iterable[str], *, held: Mapping[str, str], free: Iterable[str]
) -> list[str]:
    """Resolve requirements to exact pins.

    Packages stay at their `held` versions where they can, except for those named in `free`.
    """
    with tempfile.TemporaryDirectory() as folder:
        # uv prefers the versions that it finds in its output file.
        pins = Path(folder, "pins.txt")
        pins.write_text("".join(f"{name}=={version}\n" for name, version in held.items()))
        upgrades = (f"--upgrade-package={name}" for name in free)
        return _compile(requirements, f"--output-file={pins}", *upgrades)


def install(pins: list[str], environment: Path) -> None:
    """Create a virtual environment that holds exactly these pinned packages."""
    _run("venv", "--relocatable", "--no-project", f"--python={sys.executable}", str(environment))
    python = f"--python={environment / 'bin/python'}"
    # Compiling at the first import would count against that side's first fit and peak memory.
    _run(
        "pip", "install", "--no-deps", "--compile-bytecode", python, "--requirements=-", lines=pins
    )


def releases_between(package: str, low: Version, high: Version) -> list[Version]:
    """Return a package's releases strictly between two versions, oldest first.

    uv cannot list releases, so it is asked again and again for the newest below the last one found.
    """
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
    """Return the pins that `uv pip compile` gives for some requirements."""
    plain = "--no-header", "--no-annotate", f"--python={sys.executable}"
    return _run("pip", "compile", "-", *plain, *options, lines=requirements).splitlines()


def _run(*arguments: str, lines: Iterable[str] = ()) -> str:
    """Run uv with `lines` as its input, and return its output. Raises InstallError if it fails."""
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
