"""Lend the packages of this environment to one that is being built, so that none is downloaded."""

import os
import shutil
import sysconfig
import zipfile
from collections.abc import Container, Iterable
from importlib.metadata import Distribution, distributions
from importlib.util import cache_from_source
from pathlib import Path

from packaging.utils import canonicalize_name


def installed(asked: Container[str], *, for_gpu: bool) -> dict[str, Distribution]:
    """Return the packages that can be reused, by their pins, such as "torch==2.13.0+cpu".

    Those are whole wheels. Conda's packages keep files elsewhere, and an editable one has none.
    One that the user `asked` for, or installed from a folder, may have been patched, so it cannot
    stand for the release. That does not hold for a local version, which names a build of its own.
    """
    found = {}
    for each in distributions(path=[sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]):
        is_wheel = (each.read_text("INSTALLER") or "").strip() in ("pip", "uv")
        name, origin = canonicalize_name(each.name), each.read_text("direct_url.json") or ""
        is_faithful = "+" in each.version or not (origin or name in asked)
        suits_device = not (for_gpu and each.version.endswith("+cpu"))
        if is_wheel and is_faithful and suits_device and '"editable"' not in origin:
            found[f"{name}=={each.version}"] = each
    return found


def announce_local_builds(packages: Iterable[Distribution], folder: Path) -> None:
    """Write wheels of metadata alone, so that uv can choose builds that the index lacks."""
    for each in packages:
        if "+" in each.version:
            stem = f"{canonicalize_name(each.name).replace('-', '_')}-{each.version}"
            with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
                wheel.writestr(f"{stem}.dist-info/METADATA", each.read_text("METADATA") or "")


def link(package: Distribution, site_packages: Path) -> None:
    """Put a package's files in another environment, as hard links if the disk allows that.

    Upgrading or removing the package here replaces its files, and so leaves those as they are.
    """
    # Scripts lie outside site-packages, and name this environment's interpreter.
    names = {str(file) for file in package.files or () if file.parts[0] != ".."}
    names |= {cache_from_source(name) for name in names if name.endswith(".py")}
    for name in names:
        source, target = str(package.locate_file(name)), site_packages / name
        if Path(source).is_file() and not target.exists():
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                os.link(source, target)
            except OSError:  # It is on another file system, or belongs to another user.
                shutil.copy2(source, target)
