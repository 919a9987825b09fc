"""Choose the CUDA build of a framework that this host's driver and GPU can run.

`python -m samefit.engine.cuda_builds IMPLEMENTATION` prints its requirement, for `make cuda`.
"""

import sys

from samefit.contract import CudaBuild, Implementation
from samefit.engine import registry
from samefit.engine.gpus import driver_versions, find_gpu
from samefit.errors import CellError, ExitStatus, InstallError

# By CUDA's major version: the oldest Linux driver that runs it, and the compute capability and
# name of the oldest generation of GPU.
_NEEDS = {12: (525, (5, 2), "Maxwell"), 13: (580, (7, 5), "Turing")}


def gpu_requirement(implementation: Implementation, device: str = "gpu") -> str | None:
    """Return what pip should install for this GPU, or the newest build on a host without one.

    Raises InstallError, saying what is needed, if no build can run on it.
    """
    builds = implementation.gpu_requirement
    if not isinstance(builds, tuple):
        return builds
    for build in builds:
        if not _why_unsuitable(build, device):
            return build.requirement
    oldest = builds[-1]
    remedy = ""
    if oldest.cuda > min(_NEEDS):
        remedy = f" Otherwise, install a CUDA {min(_NEEDS)} build from its makers' own site."
    raise InstallError(f"{_why_unsuitable(oldest, device)}.{remedy}")


def how_to_reach_gpu(name: str, implementation: Implementation, device: str) -> str:
    """Say what to do about an implementation that does not see a GPU which NVML does."""
    try:
        requirement = gpu_requirement(implementation, device)
    except InstallError as error:
        return f"{name} sees no GPU: {error}"
    if not requirement:
        return f"{name} sees no GPU"
    install = registry.install_command(name, ["--force-reinstall", requirement])
    if unsuitable := why_usual_build_fails(implementation, device):
        # Two CUDA builds in one environment overwrite each other's files.
        install += " (first uninstall any other CUDA build)"
        return (
            f"{name} sees no GPU: {unsuitable}. For an older build, run `make cuda` or: {install}"
        )
    return f"{name} sees no GPU; for a CUDA build, run `make cuda` or: {install}"


def why_usual_build_fails(implementation: Implementation, device: str) -> str | None:
    """Return why this GPU cannot run the implementation's newest build, if it cannot."""
    builds = implementation.gpu_requirement
    return _why_unsuitable(builds[0], device) if isinstance(builds, tuple) else None


def _why_unsuitable(build: CudaBuild, device: str) -> str | None:
    """Return why the driver or GPU is too old for a build. None if neither is, or without a GPU."""
    try:
        gpu = find_gpu(device)
    except CellError:
        return None
    least_driver, least_capability, generation = _NEEDS[build.cuda]
    # The driver's own CUDA version counts, as NVIDIA's compatibility package can raise it.
    driver, driver_cuda = driver_versions()
    capability, lacks = gpu.compute_capability(), []
    if driver_cuda and int(driver_cuda.partition(".")[0]) < build.cuda:
        lacks.append(f"NVIDIA driver {least_driver} or later, and this host has {driver}")
    if capability and capability < least_capability:
        wanted, found = ("{}.{}".format(*each) for each in (least_capability, capability))
        lacks.append(
            f"a {generation} GPU or later (compute capability {wanted}), "
            f"and {gpu.model} has {found}"
        )
    if not lacks:
        return None
    return f"{build.requirement} is built for CUDA {build.cuda}, which needs {'; and '.join(lacks)}"


if __name__ == "__main__":
    try:
        print(gpu_requirement(registry.load_implementation(sys.argv[1])))
    except InstallError as error:
        print(f"samefit: {error}", file=sys.stderr)
        sys.exit(ExitStatus.NO_VERDICT)
