"""Run uv, which obeys the user's own `UV_*` variables and `uv.toml`, such as a package index."""

import subprocess
import sys
from collections.abc import Iterable

from samefit.errors import InstallError, UnsatisfiableError


def compile_pins(*arguments: str, lines: Iterable[str] = ()) -> list[str]:
    """Return the lines that `uv pip compile` gives. The argument "-" stands for `lines`."""
    plain = "--no-header", "--no-annotate", f"--python={sys.executable}"
    return run("pip", "compile", *plain, *arguments, lines=lines).splitlines()


def run(*arguments: str, lines: Iterable[str] = ()) -> str:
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
