"""The derivatives that the shared solver needs, by JAX's automatic differentiation."""

from functools import partial

import jax

from samefit.hypothesis import Hypothesis
from samefit_runtime.parts import Loss


@partial(jax.jit, static_argnames=("hypothesis", "loss"))
def gradient(
    hypothesis: Hypothesis, loss: Loss, by_feature: jax.Array, y: jax.Array, weights: jax.Array
) -> jax.Array:
    return jax.grad(lambda packed: loss(hypothesis.unpack(packed), by_feature.T, y))(weights)


@partial(jax.jit, static_argnames=("hypothesis", "loss"))
def expansion(
    hypothesis: Hypothesis,
    loss: Loss,
    by_feature: jax.Array,
    y: jax.Array,
    weights: jax.Array,
    rows: jax.Array,
) -> tuple[jax.Array, ...]:
    def sample_loss(packed: jax.Array) -> jax.Array:
        return loss(hypothesis.unpack(packed), by_feature[:, rows].T, y[rows])

    def gradient_with_lower_terms(packed: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        value, gradient = jax.value_and_grad(sample_loss)(packed)
        return gradient, (value, gradient)

    hessian, lower_terms = jax.jacfwd(gradient_with_lower_terms, has_aux=True)(weights)
    return *lower_terms, hessian
