"""One JAX fit of about 20 ms, and the same fit with some of its steps done twice over."""

import jax
import jax.numpy as jnp
import numpy as np


def _loss(weights, x, y):
    logits = (x @ weights[0] + weights[1])[:, 0]
    return jnp.mean(jnp.logaddexp(0, logits) - y * logits)


@jax.jit
def _descend(weights, x, y, batches, steps, rate):
    def step(index, weights):
        gradients = jax.grad(_loss)(weights, x[batches[index]], y[batches[index]])
        return [array - rate * change for array, change in zip(weights, gradients, strict=True)]

    return jax.lax.fori_loop(0, steps, step, weights)


def _fit(problem, waste):
    x, y, weights = jnp.asarray(problem.x), jnp.asarray(problem.y, "float32"), problem.weights
    rate, owed = problem.recipe.learning_rate, 0.0
    for first in range(0, len(problem.batches), 20):
        repeats, owed = divmod(owed + waste + 1e-9, 1)
        for _ in range(1 + int(repeats)):
            batches = np.array(problem.batches[first : first + 20], np.int32)
            after = jax.block_until_ready(_descend(weights, x, y, batches, len(batches), rate))
        weights = after
    return weights


def fit(problem):
    return _fit(problem, 0)


def slower_by_3(problem):
    return _fit(problem, 0.03)


def slower_by_10(problem):
    return _fit(problem, 0.10)
