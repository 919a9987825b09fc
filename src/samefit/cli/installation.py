"""Implement the commands that show what is installed: list, doctor and envs."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from samefit import __version__
from samefit.cell import DEFAULT_STUDIES, DEFAULT_TIMEOUT_SECONDS, Setup
from samefit.cli.terminal import progress_line, show, write
from samefit.contract import Implementation
from samefit.engine import cuda_builds, registry, settings
from samefit.engine.gpus import why_no_gpu
from samefit.engine.launch import Launch
from samefit.engine.machine import describe_machine, usable_cores
from samefit.engine.pool import WorkerPool
from samefit.errors import CellError, ExitStatus, UsageError, require_known
from samefit.quantities import format_bytes
from samefit.records.blocks import Notes, TextTable
from samefit.records.record import as_json_data
from samefit.records.run import Machine


@dataclass(frozen=True)
class Health:
    """What `doctor` found of one implementation. `advice` holds its problems and their fixes."""

    state: Literal["working", "missing", "broken"]
    advice: list[str]
    versions: dict[str, str | None] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)


def doctor_command(*, as_json: bool) -> int:
    """Run `samefit doctor`: start each framework, and report its state and devices.

    It succeeds if some implementation works, none is broken, and any required GPU is seen.
    """
    machine, no_gpu = describe_machine(), why_no_gpu()
    with progress_line() as progress:
        progress("importing each framework")
        found = _diagnose_all(has_gpu=not no_gpu)

    if as_json:
        document = {
            "samefit": __version__,
            "machine": asdict(machine),
            "gpu_not_found": no_gpu,
            "cache_directory": str(settings.cache_directory()),
            "implementations": {name: asdict(health) for name, health in found.items()},
        }
        write(json.dumps(document))
    else:
        _show_health(found, machine, no_gpu)
    if settings.gpu_is_required() and not any("gpu" in each.devices for each in found.values()):
        cause = no_gpu or "no framework sees the GPU"
        show(f"samefit: {settings.REQUIRE_GPU} is set, but: {cause}", stderr=True)
        return ExitStatus.NO_VERDICT
    states = {health.state for health in found.values()}
    return (
        ExitStatus.OK if "working" in states and "broken" not in states else ExitStatus.NO_VERDICT
    )


def _diagnose_all(*, has_gpu: bool) -> dict[str, Health]:
    """Start a worker for each installed implementation, and return every one's health by name."""
    found, implementations, launches = {}, {}, {}
    with WorkerPool(threads=usable_cores(), timeout=DEFAULT_TIMEOUT_SECONDS) as pool:
        for name in registry.implementation_names():
            try:
                implementation = implementations[name] = registry.load_implementation(name)
                device = "gpu" if has_gpu and "gpu" in implementation.devices else "cpu"
                setup = Setup(implementation.modes[-1], device)
                if missing := registry.not_installed(name, implementation):
                    found[name] = Health("missing", [missing])
                else:
                    launches[name] = Launch.of(name, implementation, setup, pool.threads)
            except (CellError, UsageError) as error:
                found[name] = Health("broken", [str(error)])
        pool.start_all(launches.values())
        for name, launch in launches.items():
            found[name] = _diagnose(name, implementations[name], pool, launch)
    return dict(sorted(found.items()))


def _diagnose(
    name: str, implementation: Implementation, pool: WorkerPool, launch: Launch
) -> Health:
    """Return an implementation's health, from what its worker reports or why it did not start."""
    try:
        facts = pool.facts(launch)
    except CellError as error:
        if launch.device == "gpu" and cuda_builds.why_usual_build_fails(
            implementation, launch.device
        ):
            advice = [str(error), cuda_builds.how_to_reach_gpu(name, implementation, launch.device)]
            return Health("broken", advice)
        reinstall = registry.install_command(name, ["--force-reinstall", *implementation.packages])
        return Health("broken", [str(error), f"to reinstall it, run: {reinstall}"])
    advice = list(facts.missing_tools)
    if launch.device not in facts.devices:
        advice.append(cuda_builds.how_to_reach_gpu(name, implementation, launch.device))
    if settings.own_interpreter(name):
        advice.append(f"runs in {launch.python}")
    return Health("working", advice, facts.versions, facts.devices)


def _show_health(found: dict[str, Health], machine: Machine, no_gpu: str | None) -> None:
    gpus = ", ".join(machine.gpus)
    rows = [["implementation", "state", "devices", "versions"]]
    for name, health in found.items():
        versions = ", ".join(f"{package} {number}" for package, number in health.versions.items())
        rows.append([name, health.state, ", ".join(health.devices), versions])
    show(
        f"samefit {__version__} on {machine.cpu}: {machine.cores} cores, "
        f"{machine.memory_bytes / 2**30:.0f} GiB",
        no_gpu or f"GPU: {gpus}, driver {machine.gpu_driver}",
        f"Compiled code is kept in {settings.cache_directory()}",
        "",
        TextTable(rows, "words"),
        "",
        Notes([f"{name}: {line}" for name, health in found.items() for line in health.advice]),
    )


def list_command(*, as_json: bool) -> int:
    """Run `samefit list`: print the studies and the implementations."""
    sources = {name: registry.load_source(name) for name in registry.study_names()}
    implementations: dict[str, dict[str, Any]] = {}
    for name in registry.implementation_names():
        each = registry.load_implementation(name)
        keys = "summary", "methods", "modes", "devices", "dtypes", "runs_by_default"
        is_installed = not registry.not_installed(name, each)
        implementations[name] = {"installed": is_installed} | {
            key: getattr(each, key) for key in keys
        }
    if as_json:
        studies = {name: each.describe(each.seed, each.rows) for name, each in sources.items()}
        write(json.dumps(as_json_data({"studies": studies, "implementations": implementations})))
        return ExitStatus.OK
    study_rows = [["study", "default", "hypothesis"]]
    for name, source in sources.items():
        study_rows.append([name, "yes" if name in DEFAULT_STUDIES else "", source.summary])
    rows = [["implementation", "default", "installed", "methods", "built from"]]
    for name, about in implementations.items():
        default, installed = (
            "yes" if about["runs_by_default"] else "",
            "yes" if about["installed"] else "no",
        )
        rows.append([name, default, installed, ", ".join(about["methods"]), about["summary"]])
    show(TextTable(study_rows, "words"), "", TextTable(rows, "words"))
    return ExitStatus.OK


def envs_command(*, remove: list[str], as_json: bool) -> int:
    """Run `samefit envs`: remove the cached environments that are named, and list the rest."""
    # Imported late, so that `doctor` works on a minimal host that lacks this module's dependencies.
    from samefit.engine import environments

    folder = environments.folder()
    known = [path.name for path in folder.glob("*/")]
    for name in remove:
        require_known("environment", name, [*known, "all"])
    for name in known if "all" in remove else dict.fromkeys(remove):
        environments.remove(name)
        show(f"Removed {name}", stderr=True)
    cached = environments.cached()
    if as_json:
        listed = [asdict(each) | {"last_used": each.last_used.isoformat()} for each in cached]
        write(json.dumps({"folder": str(folder), "environments": listed}))
    elif cached:
        rows = [["name", "requirements", "last used", "size"]]
        for each in cached:
            requirements = each.requirements or "(unfinished, and never used)"
            used, size = f"{each.last_used:%Y-%m-%d}", format_bytes(each.size_bytes)
            rows.append([each.name, requirements, used, size])
        show(
            TextTable(rows, "words"), f"In {folder}; `samefit envs --remove NAME` or `all` removes."
        )
    else:
        show("No environment is cached.")
    return ExitStatus.OK
