"""Two GPUs behind the real pynvml, by way of the stub library in stubs/nvml.c."""

import ctypes
import mmap
import os
import subprocess
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pynvml

UUIDS = ["GPU-aaaa-0000", "GPU-bbbb-1111"]


class Stranger(NamedTuple):
    """Another program's process. With `memory_bytes=-1`, NVML does not know its memory."""

    pid: int
    memory_bytes: int = 2**30
    utilisation: int = 40
    only_draws: bool = False


def build_library(folder):
    library = folder / "libnvidia-ml.so.1"
    source = Path(__file__).with_name("stubs") / "nvml.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wall", "-o", library, source], check=True)
    return library


def use_card(*, work):
    """Called in a worker: hold a context on its GPU, and perhaps keep it busy."""
    _load_driver()
    card = Path(os.environ["STAND_IN_CARDS"], os.environ["CUDA_VISIBLE_DEVICES"])
    (card / f"{os.getpid()}.pid").touch()
    if work:
        (card / f"{os.getpid()}.busy").touch()


@cache
def _load_driver():
    with Path(os.environ["STAND_IN_CARDS"], "libcuda.so.1").open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


class StandInNvml:
    """Serves this process and those that it starts. A test changes it with `set`."""

    def __init__(self, folder, library, monkeypatch):
        self._folder, self._state = folder, {}
        for uuid in UUIDS:
            (folder / uuid).mkdir(parents=True)
        (folder / "libcuda.so.1").write_text("a driver")
        self.set(
            throttle_mask=pynvml.nvmlClocksEventReasonGpuIdle,
            pid_offset=0,  # In a container, NVML gives the host's pids.
            cuda=13010,
            capability=(9, 0),
            strangers=[],
            unsupported=[],
        )
        monkeypatch.setenv("STAND_IN_CARDS", str(folder))
        monkeypatch.setenv("LD_LIBRARY_PATH", str(library.parent), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
        # This process read its library path when it started.
        monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(library))
        monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
        monkeypatch.setattr("samefit.engine.sampler._WARM_UP_SECONDS", 0)
        monkeypatch.setattr("samefit.engine.gpu_monitor._SECONDS_TO_FALL_IDLE", 0.6)

    def set(self, **changes):
        state = self._state = self._state | changes
        settings = state["throttle_mask"], state["pid_offset"], state["cuda"], *state["capability"]
        words = {
            "settings": settings,
            "unsupported": state["unsupported"],
            "strangers": [int(field) for stranger in state["strangers"] for field in stranger],
        }
        for name, content in words.items():
            (self._folder / name).write_text(" ".join(map(str, content)))
