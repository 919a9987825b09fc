"""SGD in JAX: a jitted step per batch (stock), or the whole fit in one compiled loop (tuned)."""

from functools import partial

import jax
import jax.numpy as jnp
import optax

from samefit_jax.model import Model, Weights

State = tuple[Weights, optax.OptState]


def fit_stock(
    model: Model, rate: float, weights: Weights, x: jax.Array, y: jax.Array, blocks: list[jax.Array]
) -> Weights:
    """The weights after each epoch, stacked."""
    state = weights, optax.sgd(rate).init(weights)
    path = []
    for epoch in zip(*blocks, strict=True):
        for block in epoch:
            for rows in block:
                state = _step_on_rows(model, rate, state, x, y, rows)
        path.append(state[0])
    return [jnp.stack(by_epoch) for by_epoch in zip(*path, strict=True)]


@partial(jax.jit, static_argnames=("model", "rate"))
def fit_tuned(
    model: Model, rate: float, weights: Weights, x: jax.Array, y: jax.Array, blocks: list[jax.Array]
) -> Weights:
    """The weights after each epoch, stacked."""

    def step(state: State, batch: tuple[jax.Array, jax.Array]) -> tuple[State, None]:
        by_feature, labels = batch
        return _step(model, rate, state, by_feature.T, labels), None

    def epoch(state: State, blocks: list[jax.Array]) -> tuple[State, Weights]:
        for rows in blocks:
            # One large gather overlaps its cache misses, and lays each batch out by feature.
            batches = take_rows(x, rows).swapaxes(1, 2), take_rows(y, rows)
            state, _ = jax.lax.scan(step, state, batches)
        return state, state[0]

    return jax.lax.scan(epoch, (weights, optax.sgd(rate).init(weights)), blocks)[1]


def take_rows(array: jax.Array, rows: jax.Array) -> jax.Array:
    return array.at[rows].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _step(model: Model, rate: float, state: State, x: jax.Array, y: jax.Array) -> State:
    weights, optimiser_state = state
    gradients = jax.grad(model.loss)(weights, x, y)
    updates, optimiser_state = optax.sgd(rate).update(gradients, optimiser_state)
    return optax.apply_updates(weights, updates), optimiser_state


@partial(jax.jit, static_argnames=("model", "rate"))
def _step_on_rows(
    model: Model, rate: float, state: State, x: jax.Array, y: jax.Array, rows: jax.Array
) -> State:
    return _step(model, rate, state, x[rows], y[rows])
