"""The derivatives that the shared solver needs, by JAX's automatic differentiation."""

from functools import partial

import jax

from samefit_jax.model import Model


@partial(jax.jit, static_argnames="model")
def gradient(model: Model, by_feature: jax.Array, y: jax.Array, weights: jax.Array) -> jax.Array:
    return jax.grad(_loss)(weights, model, by_feature, y)


@partial(jax.jit, static_argnames="model")
def expansion(
    model: Model, by_feature: jax.Array, y: jax.Array, weights: jax.Array, rows: jax.Array
) -> tuple[jax.Array, ...]:
    def gradient_with_lower_terms(weights: jax.Array) -> tuple[jax.Array, tuple[jax.Array, ...]]:
        loss, gradient = jax.value_and_grad(_loss)(weights, model, by_feature[:, rows], y[rows])
        return gradient, (loss, gradient)

    hessian, lower_terms = jax.jacfwd(gradient_with_lower_terms, has_aux=True)(weights)
    return *lower_terms, hessian


def _loss(weights: jax.Array, model: Model, by_feature: jax.Array, y: jax.Array) -> jax.Array:
    return model.loss(model.hypothesis.unpack(weights), by_feature.T, y)
