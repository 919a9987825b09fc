"""`samefit run`: verify and time the chosen cells, storing the run as it grows."""

from samefit.cell import DEFAULT_OUT, DEFAULT_TIMEOUT_SECONDS, Progress, no_progress
from samefit.engine.measure import run_tasks, start_run
from samefit.engine.selection import Implementations, Names, Rows, Studies, cell_options, select
from samefit.engine.session import Session
from samefit.quantities import Number
from samefit.records import store
from samefit.records.run import Run
from samefit.records.store import Location


def run(
    studies: Studies = None,
    *,
    impl: Implementations = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    rows: Rows = None,
    seed: Number | None = None,
    precision: str | None = None,
    deterministic: bool = False,
    optimizer: str | None = None,
    learning_rate: Number | None = None,
    batch_size: Number | None = None,
    epochs: Number | None = None,
    l2: Number | None = None,
    momentum: Number | None = None,
    epsilon: Number | None = None,
    weight_decay: Number | None = None,
    depth: Number | None = None,
    prior_sd: Number | None = None,
    steps: Number | None = None,
    scale: Number | None = None,
    out: Location | None = DEFAULT_OUT,
    threads: Number | None = None,
    timeout: Number = DEFAULT_TIMEOUT_SECONDS,
    progress: Progress = no_progress,
) -> Run:
    """Fit each cell, verify its answer, and time it if that is right.

    An option that takes names also takes a comma list or a sequence of them.

    Args:
        studies: Names, study files, or workloads as "file.py:workload" or the function itself.
            The default is logistic, tanh and softmax.
        impl: Implementations by name, a function as "file.py:fit", or the function itself.
        method: "sgd" follows the recipe, "mle" goes to the optimum, and "bayes" samples.
        mode: "stock" is the usual loop, or a workload as written. "compiled" puts that under
            the framework's compiler. "tuned", the default for studies, is samefit's fastest loop.
        device: "cpu", "gpu", or one GPU such as "gpu:1". The default is all that are found.
        dtype: "float32" or "float64". The default is float32 for sgd, and otherwise float64.
        rows: The size of the data, or several sizes. The default is the study's.
        seed: Draws the data, the starting weights and the batch order.
        precision: "full", or "tf32" for float32 sgd on a GPU.
        deterministic: Whether repeated fits must be bit-identical.
        optimizer: Replaces the study's, such as with "adam". See docs/optimisers.md.
        learning_rate: The default is the study's, or one that suits `optimizer`.
        batch_size: Rows in each step.
        epochs: Passes over the rows.
        l2: A penalty on the squared weights.
        momentum: For momentum and nesterov.
        epsilon: For the adaptive optimisers.
        weight_decay: For adamw.
        depth: The layers of the study `chain`.
        prior_sd: The width of the priors of bayes.
        steps: How many of a workload's batches to take. The default is 20.
        scale: Multiplies the width and batch size of a network such as convnet.
        out: The folder in which the result is stored. With None, nothing is.
        threads: For each framework. The default is every usable core.
        timeout: Seconds for any one import, load or fit.
        progress: Called with a line of text before each step.

    Returns:
        The run. A wrong answer or a crash raises nothing: it is the status of its cell.

    Raises:
        UsageError: If a choice is not valid.
    """
    selection = select(**cell_options(locals()))
    with Session(threads=threads, timeout=timeout) as session:
        record = start_run(session, selection.options(), selection.notes)
        store.reserve(record, out)
        run_tasks(record, session, selection.tasks, progress)
    return record
