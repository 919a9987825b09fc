"""Files that samefit writes. Each run is one JSON file, under `runs/` in the output folder."""

import os
import secrets
import tempfile
from datetime import datetime
from pathlib import Path

from samefit.errors import UsageError


def new_run_path(out: Path, started: datetime, kind: str = "runs") -> Path:
    """A name that sorts by time and cannot collide, in a folder that is known to be writable."""
    folder = out / kind
    _require_writable(folder, f"store {kind} in {folder}", "Choose another folder with --out.")
    return folder / f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.json"


def output_file(name: str | Path) -> Path:
    """A file that a user named, once it is known that writing it can work and loses no run."""
    path = Path(name).expanduser()
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not an ordinary file.")
    if path.exists() and path.resolve().suffix == ".json":
        raise UsageError(f"will not overwrite {path}, which may be a stored run.")
    _require_writable(path.parent, f"write {path}", "Choose another file.")
    return path


def _require_writable(folder: Path, action: str, advice: str) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(f"cannot {action}: {error.strerror}. {advice}") from error


def write_atomically(path: Path, text: str | bytes) -> None:
    """Whatever happens, `path` holds either all of its old text or all of the new."""
    path = path.resolve()  # A link stays a link.
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            file.write(text.encode(errors="replace") if isinstance(text, str) else text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
