"""Keep the machine quiet or busy during a calibration."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LOADS = "quiet", "busy"


@contextmanager
def loaded(load: str) -> Iterator[None]:
    """`busy` keeps one core spinning, for as long as this process lives."""
    if load == "quiet":
        yield
        return
    spin = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", spin]) as spinner:
        try:
            yield
        finally:
            spinner.kill()
