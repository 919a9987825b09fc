"""Compile a function of tensors with Inductor. Its code is kept on disk.

`torch.compile` cannot take a backward pass and an optimiser step into a loop, and spends seconds
even on a cache hit. Here a function is traced to a graph, which is then its own cache key.
"""

import hashlib
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import make_fx

from samefit.errors import CellError

Function = Callable[..., Sequence[Tensor]]

_loaded: dict[tuple[object, ...], Function] = {}


def compilations() -> int:
    return len(_loaded)


def missing_compiler() -> str | None:
    """Why nothing can be compiled, if that is so."""
    if shutil.which(_compiler_name()):
        return None
    return (
        f"tuned PyTorch needs a C++ compiler, and {_compiler_name()!r} was not found: install one "
        "(`apt install g++`), name one in CXX, or use `--mode stock`"
    )


def _trace(function: Function, inputs: Sequence[Tensor]) -> torch.fx.GraphModule:
    """A graph of the function's tensor operations, with its backward passes spelt out."""
    graph = make_fx(lambda *tensors: tuple(function(*tensors)))(*inputs)
    # Optimisers mark their steps for the profiler, with objects that cannot be compiled.
    for module in graph.modules():
        for node in reversed(module.graph.nodes):
            if getattr(node.target, "namespace", None) == "profiler":
                module.graph.erase_node(node)
        module.recompile()
    return graph


@dataclass
class Compiler:
    """Compiles for one cell. `cache_state` says what it found on disk, if it had to look."""

    threads: int
    directory: Path
    device: str
    cache_state: Literal["cold", "warm"] | None = None

    def compile(self, function: Function) -> Function:
        """The work is done at the first call with each set of shapes."""

        def call(*inputs: Tensor) -> Sequence[Tensor]:
            key = function, self.threads, *((it.shape, it.stride(), it.dtype) for it in inputs)
            if key not in _loaded:
                graph = _trace(function, inputs)
                if self.device == "gpu":
                    _loaded[key] = self._compile_for_gpu(graph, inputs)
                else:
                    _loaded[key] = _load(self._package(graph, inputs))
            return _loaded[key](*inputs)

        return call

    def _compile_for_gpu(self, graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> Function:
        """Return plain kernel launches, which a CUDA graph can record. They need no toolkit."""
        # Inductor does not say what it found on disk, but it adds a folder for each new kernel.
        kernels = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])
        before = len(list(kernels.glob("triton/*/*")))
        compiled = torch._inductor.compile(graph, list(inputs))
        found = len(list(kernels.glob("triton/*/*"))) == before
        self.cache_state = (self.cache_state or "warm") if found else "cold"
        return compiled

    def _package(self, graph: torch.fx.GraphModule, inputs: Sequence[Tensor]) -> Path:
        settings = {"cpp.threads": self.threads}
        identity = (
            graph.print_readable(print_output=False, include_stride=True, include_device=True),
            [constant.tolist() for constant in graph.buffers()],
            settings,
            _toolchain(),
        )
        package = self.directory / f"{hashlib.sha256(repr(identity).encode()).hexdigest()}.pt2"
        if package.exists():
            self.cache_state = self.cache_state or "warm"
        else:
            from torch._inductor.exc import InductorError  # Seconds to import, unless compiling.

            self.cache_state = "cold"
            self.directory.mkdir(parents=True, exist_ok=True, mode=0o700)
            # It appears under its real name only when it is whole.
            built = package.with_suffix(f".{os.getpid()}.pt2")
            compile_with = partial(
                torch._inductor.aoti_compile_and_package, package_path=str(built)
            )
            try:
                compile_with(torch.export.export(graph, tuple(inputs)), inductor_configs=settings)
            except InductorError:
                # PyTorch 2.11 cannot plan the reuse of large buffers inside a loop.
                plainer = settings | {"allow_buffer_reuse": False}
                compile_with(torch.export.export(graph, tuple(inputs)), inductor_configs=plainer)
            built.replace(package)
        return package


def _load(package: Path) -> Function:
    try:
        # The public loader first spends seconds compiling probes of the CPU's features.
        loader = torch._C._aoti.AOTIModelPackageLoader(str(package), "model", False, 1, -1)
    except RuntimeError as error:
        raise CellError(
            f"cannot load {package}; delete it to compile it again ({error})"
        ) from error
    return lambda *inputs: loader.run(inputs)


def _compiler_name() -> str:
    return os.environ.get("CXX", "g++")


def _toolchain() -> tuple[object, ...]:
    """Everything outside a graph that changes the code made from it."""
    if reason := missing_compiler():
        raise CellError(reason)
    compiler = subprocess.run([_compiler_name(), "--version"], capture_output=True, check=True)
    switches = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith(("TORCHINDUCTOR_", "ATEN_")) and name != "TORCHINDUCTOR_CACHE_DIR"
    )
    return (
        torch.__version__,
        torch.version.git_version,
        compiler.stdout,
        switches,
        sorted(torch.cpu.get_capabilities().items()),
        torch.are_deterministic_algorithms_enabled(),
    )
