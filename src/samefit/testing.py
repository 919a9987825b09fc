"""Check training code with samefit, from your own test suite."""

from samefit.cell import DEFAULT_STUDIES, DEFAULT_TIMEOUT_SECONDS, Progress, no_progress
from samefit.engine.selection import Name, Names, Studies, cell_options
from samefit.engine.sides import REFERENCE, SideName
from samefit.errors import ExitStatus
from samefit.jobs.diff import diff
from samefit.jobs.run import run
from samefit.quantities import Number
from samefit.records.diff import Diff
from samefit.records.run import Run
from samefit.records.store import Location
from samefit.worker.functions import Function, FunctionProblem

__all__ = ["FunctionProblem", "assert_same_fit", "assert_verified"]


def assert_verified(
    workload: Studies,
    *,
    mode: Names = None,
    device: Names = None,
    steps: Number | None = None,
    seed: Number | None = None,
    allow_partial: bool = False,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
) -> Run:
    """Assert that each step of a `samefit.Workload` agrees with its float64 twin.

    Args:
        workload: The function that returns it, or "file.py:workload". It runs in a worker process.
        mode: "stock", the default, is the code as written, and "compiled" is under its framework's
            compiler.
        device: "cpu", the default, "gpu", or one GPU such as "gpu:1".
        steps: How many of its batches to take. The default is 20.
        seed: For the random generators of Python, NumPy and the framework.
        allow_partial: Whether to accept a pass in which some operation could not be widened.
        threads: For the framework. The default is every usable core.
        timeout: Seconds for any one import, load or fit.

    Returns:
        The run, which is not stored.

    Raises:
        AssertionError: With the step and the array that is wrong, or why there is no verdict.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    options = {"mode": mode, "device": device, "steps": steps, "seed": seed}
    found = run(workload, out=None, threads=threads, timeout=timeout, **cell_options(options))
    faults = [f"{cell}: {cell.reason}" for cell in found.cells if cell.status != "passed"]
    if not allow_partial:
        faults += [
            f"{cell}: {check.detail}. To accept that, pass allow_partial=True."
            for cell in found.cells
            for check in cell.checks
            if check.status == "skipped"
        ]
    if faults:
        raise AssertionError("\n".join(faults))
    return found


def assert_same_fit(
    fit: SideName,
    study: Name = DEFAULT_STUDIES[0],
    *,
    against: SideName = REFERENCE,
    impl: str | Function | None = None,
    mode: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    rows: Number | None = None,
    seed: Number | None = None,
    optimizer: str | None = None,
    learning_rate: Number | None = None,
    batch_size: Number | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    out: Location | None = None,
    threads: Number | None = None,
    timeout: Number | None = None,
    progress: Progress = no_progress,
) -> Diff:
    """Assert that some training code gives the right fit, at every step.

    Args:
        fit: A function, which is called in this process, or any other side of `samefit.diff`.
        study: A name, or the path of a study file.
        against: The side that it must agree with. The default is the float64 reference.
        impl: What a side such as a revision runs. The default is the other side's.
        mode: "stock" is a framework's usual loop, and "tuned", the default, a compiled one.
        device: "cpu", the default, "gpu", or one GPU such as "gpu:1".
        dtype: "float32", the default, or "float64".
        rows: The size of the data. The default is the study's.
        seed: Draws the data, the starting weights and the batch order.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: The default is the study's, or one that suits `optimizer`.
        batch_size: Rows in each step.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        out: A folder in which to store the result.
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one call. The default is 60 for functions, and otherwise 600.
        progress: Called with a line of text before each step.

    Returns:
        What `samefit.diff` found.

    Raises:
        AssertionError: With the first wrong step and its cause. An exception in `fit` itself passes
            through with its traceback.
    """
    options = cell_options(locals())
    __tracebackhide__ = True  # pytest then shows the caller's line.
    found = diff(
        fit, against, study, out=out, threads=threads, timeout=timeout, progress=progress, **options
    )
    if found.outcome != ExitStatus.OK:
        raise AssertionError(str(found))
    return found
