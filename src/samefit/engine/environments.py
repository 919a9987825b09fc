"""Build Python environments from requirements with uv, and keep them in the cache folder."""

import hashlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import Distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from samefit.engine import reuse, settings, uv
from samefit.engine.requirement_files import RequirementsFile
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
    asked: Sequence[Requirement] | RequirementsFile,
    needed: list[str],
    held: Mapping[str, str],
    progress: Callable[[str], object],
    for_gpu: bool = False,
) -> str:
    """Return the interpreter of an environment, building that if it is not in the cache.

    Args:
        asked: What the user asked for. Of a file's packages, only those needed are installed.
        needed: Other requirements, such as the frameworks to be run.
        held: Versions by package name. Packages that the user did not ask for keep to these where
            they can.
        progress: Called with a line of text before each slow step.
        for_gpu: Whether a build for the CPU alone will not do.

    Raises:
        InstallError: If the requirements cannot be resolved or installed.
    """
    file = asked if isinstance(asked, RequirementsFile) else None
    requirements = () if isinstance(asked, RequirementsFile) else asked
    label = file.name if file else " ".join(map(str, requirements))
    indexes = list(file.indexes if file else ())
    reusable = reuse.installed({canonicalize_name(r.name) for r in requirements}, for_gpu=for_gpu)
    progress(f"resolving {label}")
    try:
        with tempfile.TemporaryDirectory() as scratch:
            reuse.announce_local_builds(reusable.values(), Path(scratch))
            # uv prefers the versions that it finds in its output file.
            preferred, constraints = (
                Path(scratch, "preferred.txt"),
                Path(scratch, "constraints.txt"),
            )
            preferred.write_text("".join(f"{n}=={v}\n" for n, v in held.items() if n != "python"))
            constraints.write_text("\n".join(map(str, file.pins if file else ())))
            pins = uv.compile_pins(
                "-",
                f"--find-links={scratch}",
                f"--output-file={preferred}",
                f"--constraints={constraints}",
                *(f"--upgrade-package={requirement.name}" for requirement in requirements),
                lines=[*indexes, *map(str, requirements), *needed],
            )
        for name in file.from_source if file else ():
            if any(pin.startswith(f"{name}==") for pin in pins):
                raise InstallError(
                    f"it takes {name} from a repository or a folder. Install it yourself, and name "
                    "that environment as the side"
                )
        identity = sys.base_prefix, sys.version, pins
        home = folder() / hashlib.sha256(repr(identity).encode()).hexdigest()[:12]
        if any("file://" in pin for pin in pins) and home.exists():
            remove(home.name)  # A local build can change and keep its version.
        if not home.exists():
            reused = [reusable[pin] for pin in pins if pin in reusable]
            new = [pin for pin in pins if pin not in reusable]
            progress(f"installing {len(new)} packages for {label}, and reusing {len(reused)}")
            _build(home, [*indexes, *new], reused, label)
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


def _build(home: Path, pins: list[str], reused: list[Distribution], label: str) -> None:
    """Build an environment under a temporary name, and rename it to `home` once it is complete."""
    folder().mkdir(parents=True, exist_ok=True, mode=0o700)
    building = _unfinished(home)
    try:
        install(pins, building)
        [site_packages] = building.glob("lib/*/site-packages")
        for package in reused:
            reuse.link(package, site_packages)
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


def install(pins: list[str], environment: Path) -> None:
    """Create a virtual environment that holds exactly these pinned packages."""
    uv.run("venv", "--relocatable", "--no-project", f"--python={sys.executable}", str(environment))
    python = f"--python={environment / 'bin/python'}"
    # Compiling at the first import would count against that side's first fit and peak memory.
    uv.run(
        "pip", "install", "--no-deps", "--compile-bytecode", python, "--requirements=-", lines=pins
    )


def releases_between(package: str, low: Version, high: Version) -> list[Version]:
    """Return a package's releases strictly between two versions, oldest first.

    uv cannot list releases, so it is asked again and again for the newest below the last one found.
    """
    releases: list[Version] = []
    low, high = Version(low.public), Version(high.public)  # A bound cannot be a local build.
    while True:
        try:
            between = [f"{package}>{low},<{high}"]
            answer = uv.compile_pins("-", "--no-deps", "--prerelease=disallow", lines=between)[0]
        except UnsatisfiableError:
            return releases[::-1]
        except InstallError as error:
            answer = str(error)  # It names the release that would not build.
        named = re.search(r"==([\w.!+]*\w)", answer)
        if not (named and low < Version(named[1]) < high):
            raise InstallError(f"cannot list the releases of {package}: {answer}")
        high = Version(named[1])
        releases.append(high)
