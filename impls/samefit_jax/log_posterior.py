"""The log posterior of a logistic regression. Weights are the bias, and then the slopes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

_FACTORS = 32  # Each is from 1 to 2, so their product is far from overflow, even in float32.


class Model(NamedTuple):
    """`design` is (weights, rows). `scores` is its product with the successes."""

    design: jax.Array
    scores: jax.Array
    trials: jax.Array | None
    precision: jax.Array


def log_density(model: Model, weights: jax.Array) -> jax.Array:
    @jax.custom_jvp
    def density(weights: jax.Array) -> jax.Array:
        return _value_and_slope(model, weights)[0]

    @density.defjvp
    def with_slope(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, ...]:
        value, slope = _value_and_slope(model, *primals)
        return value, slope @ tangents[0]

    return density(weights)


@jax.jit
def expansion(model: Model, weights: jax.Array) -> tuple[jax.Array, ...]:
    """Of minus the log posterior."""
    value, slope = _value_and_slope(model, weights)
    chances = jax.nn.sigmoid(weights @ model.design)
    variances = chances * (1 - chances) * (1 if model.trials is None else model.trials)
    return -value, -slope, (model.design * variances) @ model.design.T + model.precision


def _value_and_slope(model: Model, weights: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both from one exponential for each row."""
    logits = (weights[:, None] * model.design).sum(axis=0)
    tails = jnp.exp(-jnp.abs(logits))
    chances = jnp.where(logits > 0, 1, tails) / (1 + tails)
    if model.trials is None:
        # A logarithm costs more than all the rest, so one serves a product of many rows.
        factors = jnp.pad(1 + tails, (0, -len(tails) % _FACTORS), constant_values=1)
        normaliser = (
            jnp.maximum(logits, 0).sum() + jnp.log(factors.reshape(_FACTORS, -1).prod(axis=0)).sum()
        )
    else:
        normaliser = model.trials @ (jnp.maximum(logits, 0) + jnp.log1p(tails))
        chances *= model.trials
    pull = model.precision @ weights
    value = weights @ (model.scores - pull / 2) - normaliser
    return value, model.scores - pull - (model.design * chances).sum(axis=1)
