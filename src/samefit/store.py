"""Runs on disk: one JSON file each, under `runs/` in the output folder."""

import os
import secrets
import tempfile
from datetime import datetime
from pathlib import Path

from samefit.errors import UsageError


def new_run_path(out: Path, started: datetime) -> Path:
    """A name that sorts by time and cannot collide, in a folder that is known to be writable."""
    folder = out / "runs"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"cannot store runs in {folder}: {error.strerror}. Choose another folder with --out."
        ) from error
    return folder / f"{started:%Y%m%dT%H%M%SZ}-{secrets.token_hex(4)}.json"


def write_atomically(path: Path, text: str) -> None:
    """Whatever happens, `path` holds either all of its old text or all of the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
