"""SGD in JAX: a jitted step per batch (stock), or the whole fit in one compiled loop (tuned)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from samefit_runtime.parts import Arrays, Loss, Optimiser

# On a GPU, each turn of a loop costs kernels of its own, about as many as a small step does.
UNROLL = {"cpu": 1, "gpu": 10}

State = tuple[Arrays, Any]


def fit_stock(
    loss: Loss, optimiser: Optimiser, weights: Arrays, x: jax.Array, y: jax.Array, blocks: Arrays
) -> Arrays:
    """The weights after each epoch, stacked."""
    state = weights, optimiser.start(weights)
    path = []
    for epoch in zip(*blocks, strict=True):
        for block in epoch:
            for rows in block:
                state = _step_on_rows(loss, optimiser, state, x, y, rows)
        path.append(state[0])
    return [jnp.stack(by_epoch) for by_epoch in zip(*path, strict=True)]


@partial(jax.jit, static_argnames=("loss", "optimiser", "unroll"))
def fit_tuned(
    loss: Loss,
    optimiser: Optimiser,
    weights: Arrays,
    x: jax.Array,
    y: jax.Array,
    blocks: Arrays,
    *,
    unroll: int,
) -> Arrays:
    """The weights after each epoch, stacked."""

    def step(state: State, batch: tuple[jax.Array, jax.Array]) -> tuple[State, None]:
        by_feature, labels = batch
        return _step(loss, optimiser, state, by_feature.T, labels), None

    def epoch(state: State, blocks: Arrays) -> tuple[State, Arrays]:
        for rows in blocks:
            # One large gather overlaps its cache misses, and lays each batch out by feature.
            batches = _take_rows(x, rows).swapaxes(1, 2), _take_rows(y, rows)
            state, _ = jax.lax.scan(step, state, batches, unroll=unroll)
        return state, state[0]

    return jax.lax.scan(epoch, (weights, optimiser.start(weights)), blocks)[1]


@partial(jax.jit, static_argnames=("loss", "optimiser", "unroll"))
def fit_many(loss: Loss, optimiser: Optimiser, *stacked: Any, unroll: int) -> Arrays:
    """`fit_tuned`, with a leading axis of problems on every array."""
    return jax.vmap(partial(fit_tuned, loss, optimiser, unroll=unroll))(*stacked)


def _take_rows(array: jax.Array, rows: jax.Array) -> jax.Array:
    """Indexing would also test each row number's sign, and only recent JAX can be told not to."""
    axes = jax.lax.GatherDimensionNumbers(
        offset_dims=tuple(range(rows.ndim, rows.ndim + array.ndim - 1)),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
    )
    sizes = 1, *array.shape[1:]
    return jax.lax.gather(array, rows[..., None], axes, sizes, mode="promise_in_bounds")


def _step(loss: Loss, optimiser: Optimiser, state: State, x: jax.Array, y: jax.Array) -> State:
    weights, optimiser_state = state
    return optimiser.apply(weights, jax.grad(loss)(weights, x, y), optimiser_state)


@partial(jax.jit, static_argnames=("loss", "optimiser"))
def _step_on_rows(
    loss: Loss, optimiser: Optimiser, state: State, x: jax.Array, y: jax.Array, rows: jax.Array
) -> State:
    return _step(loss, optimiser, state, x[rows], y[rows])
