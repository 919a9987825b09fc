"""`samefit doctor`"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from samefit import __version__, registry
from samefit.cell import DEFAULT_TIMEOUT_SECONDS
from samefit.commands.terminal import plain_table, progress_line, show
from samefit.contract import Implementation
from samefit.errors import CellError, ExitStatus, UsageError
from samefit.machine import describe_machine, usable_cores
from samefit.workers.pool import WorkerPool, cache_directory


@dataclass(frozen=True)
class Diagnosis:
    state: Literal["working", "missing", "broken"]
    advice: list[str]
    versions: dict[str, str | None] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)


def main(*, as_json: bool) -> int:
    implementations, unloadable = {}, {}
    for name in registry.implementation_names():
        try:
            implementations[name] = registry.load_implementation(name)
        except UsageError as error:
            unloadable[name] = Diagnosis("broken", [str(error)])
    machine = describe_machine()
    has_gpu = bool(machine["gpus"])
    pool = WorkerPool(threads=usable_cores(), timeout=DEFAULT_TIMEOUT_SECONDS)
    with progress_line() as progress, pool:
        progress("importing each framework")
        pool.start_all(
            (each, each.modes[-1])
            for each in implementations.values()
            if not registry.not_installed(each)
        )
        found = {name: _diagnose(each, pool, has_gpu) for name, each in implementations.items()}
    found |= unloadable

    if as_json:
        document = {
            "samefit": __version__,
            "machine": machine,
            "cache_directory": cache_directory(),
            "implementations": {name: asdict(diagnosis) for name, diagnosis in found.items()},
        }
        print(json.dumps(document))
    else:
        _show(found, machine)
    states = {diagnosis.state for diagnosis in found.values()}
    return (
        ExitStatus.OK if "working" in states and "broken" not in states else ExitStatus.NO_VERDICT
    )


def _diagnose(implementation: Implementation, pool: WorkerPool, has_gpu: bool) -> Diagnosis:
    if missing := registry.not_installed(implementation):
        return Diagnosis("missing", [missing])
    try:
        _, facts = pool.get(implementation, implementation.modes[-1])
    except CellError as error:
        reinstall = registry.install_command(["--force-reinstall", *implementation.packages])
        return Diagnosis("broken", [str(error), f"to reinstall it, run: {reinstall}"])
    advice = list(facts.missing_tools)
    if has_gpu and implementation.gpu_requirement and "gpu" not in facts.devices:
        install = registry.install_command(["--force-reinstall", implementation.gpu_requirement])
        advice.append(
            f"it sees no GPU; check CUDA_VISIBLE_DEVICES, or for a CUDA build run: {install}"
        )
    return Diagnosis("working", advice, facts.versions, facts.devices)


def _show(found: dict[str, Diagnosis], machine: dict[str, Any]) -> None:
    gpus = ", ".join(machine["gpus"])
    table = plain_table("implementation", "state", "devices", "versions")
    for name, diagnosis in found.items():
        versions = ", ".join(
            f"{package} {number}" for package, number in diagnosis.versions.items()
        )
        table.add_row(name, diagnosis.state, ", ".join(diagnosis.devices), versions)
    show(
        f"samefit {__version__} on {machine['cpu']}: {machine['cores']} cores, "
        f"{machine['memory_bytes'] / 2**30:.0f} GiB",
        f"GPU: {gpus}, driver {machine['gpu_driver']}" if gpus else "GPU: no NVIDIA card found",
        f"Compiled code is kept in {cache_directory()}",
        "",
        table,
        "",
        *(f"{name}: {line}" for name, diagnosis in found.items() for line in diagnosis.advice),
    )
