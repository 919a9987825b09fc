"""Faults in a fit's starting weights and batches, and frozen or nondeterministic weights."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.altered import Theory, exactly
from samefit.oracles.dense.diff.causes.catalogue import beside, cause
from samefit.oracles.dense.diff.window import Window


@cause(
    "batch-order",
    "Take one step on each of problem.batches, in turn.",
    torch="Give a DataLoader batch_sampler=problem.batches, not shuffle=True.",
    keras="model.fit shuffles unless it is given shuffle=False.",
    jax="Do not permute the rows with a key of your own.",
)
def _batch_order(window: Window) -> Iterator[Theory]:
    problem, length = window.problem, window.problem.steps_per_epoch
    unshuffled = replace(problem, order=np.sort(problem.order[:1]))
    for words, rows in {
        "it takes the rows unshuffled": lambda step: unshuffled.rows_of((step - 1) % length + 1),
        "it repeats the first epoch's order": lambda step: problem.rows_of((step - 1) % length + 1),
        "it repeats the first batch": lambda step: problem.rows_of(1),
    }.items():
        yield exactly(words, rows=rows)


@cause(
    "dropped-batch",
    "Take a step on every one of problem.batches, a short one too.",
    torch="Leave a DataLoader at drop_last=False.",
    keras="Check steps_per_epoch, and drop_remainder in a tf.data pipeline.",
    jax="lax.scan needs batches of one size, so take the short one's step after it.",
)
def _dropped_batch(window: Window) -> Iterator[Theory]:
    problem = window.problem
    idle = [
        step
        for start, before, end, after in window.stretches()
        if np.array_equal(before, after)
        for step in range(start + 1, end + 1)
    ]
    if idle and not _has_stopped(window):
        is_short = len(problem.rows_of(idle[0])) < problem.recipe.batch_size
        short = " (a short batch)" if is_short else ""
        more = f", and {len(idle) - 1} more by step {idle[-1]:,}" if len(idle) > 1 else ""
        yield exactly(
            f"it leaves out batch {idle[0]:,}{short}{more}",
            rows=lambda step: None if step in idle else problem.rows_of(step),
        )
    yield exactly(
        "it leaves out the last of the batches that it is given",
        rows=lambda step: problem.rows_of(step - 1) if step > window.anchor + 1 else None,
    )


def _has_stopped(window: Window) -> bool:
    """Return whether no weight ever leaves its start, in the window or after two epochs."""
    problem, start = window.problem, window.problem.start
    if not all(np.array_equal(start, weights) for weights in window.seen.values()):
        return False
    later = window.trace.seen_after(min(problem.steps, 2 * problem.steps_per_epoch))
    return later is not None and np.array_equal(start, later)


@cause(
    "initial-weights",
    "Start from problem.weights.",
    torch="nn.Linear draws its own, and holds each W transposed: copy W.T and the bias into it.",
    keras="Call model.set_weights(problem.weights) once the model is built.",
    jax="Use them as the parameters, not what model.init returns.",
)
def _initial_weights(window: Window) -> Iterator[Theory]:
    problem = window.problem
    start = None if window.anchor else starting_weights(window)
    if start is not None and not np.array_equal(start, problem.start):
        worst = int(np.abs(start - problem.start).argmax())
        found = beside(start[worst], problem.start[worst])
        name = problem.name_of(worst)
        yield exactly(
            f"it starts with {name} = {found}, not {problem.start[worst]:.6g}", start=start
        )


def starting_weights(window: Window) -> Array | None:
    """Return the weights that the side really starts from, or None if it cannot show them.

    They are what it returns for no batch or, failing that, for one step at a learning rate of zero.
    """
    if (start := window.trace.seen_after(0)) is not None:
        return start
    recipe = replace(window.problem.recipe, learning_rate=0.0)
    with window.trace.on(replace(window.problem, recipe=recipe)) as still:
        return still.seen_after(1)


@cause(
    "frozen-weights",
    "Update every array, at every step.",
    torch="Check requires_grad and detach(), that the optimiser has all the parameters, and that "
    "step() comes before zero_grad().",
    keras="Check each layer's `trainable`, and which variables the optimiser is given.",
    jax="Check for stop_gradient, an optax mask, or an update that is not kept.",
)
def _frozen_weights(window: Window) -> Iterator[Theory]:
    hypothesis, start = window.problem.hypothesis, window.first.weights
    frozen = np.all([weights == start for weights in window.seen.values()], axis=0)
    if frozen.any() and (not frozen.all() or _has_stopped(window)):
        names = [
            name if part.all() else f"part of {name}"
            for name, part in zip(hypothesis.array_names, hypothesis.unpack(frozen), strict=True)
            if part.any()
        ]
        yield exactly(
            f"it does not update {', '.join(names)}",
            weights=lambda before, after: np.where(frozen, before, after),
        )


@cause(
    "nondeterministic",
    "Draw nothing at random, and keep no state from one call to the next.",
    torch="Check for dropout, shuffle=True and a model that is never loaded; on a GPU, "
    "use_deterministic_algorithms(True).",
    keras="Check for dropout, model.fit's shuffle=True and a model that is never loaded; on a GPU, "
    "enable_op_determinism().",
    jax="On a GPU, set XLA_FLAGS=--xla_gpu_deterministic_ops=true.",
)
def _nondeterministic(window: Window) -> Iterator[Theory]:
    """Yield no theory, since no replay can reproduce this. `diagnosis` calls the side twice."""
    yield from ()
