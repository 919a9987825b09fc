"""Logistic SGD in a `lax.scan`. On small batches, it is slower in jax 0.4.33 than in 0.4.31.

samefit compare jax==0.4.31 jax==0.4.33 deviance --impl examples/upgrades/jax_scan.py:fit
"""

import jax
import jax.numpy as jnp
import numpy as np


def loss(weights, x, y):
    logits = (x @ weights[0] + weights[1])[:, 0]
    return jnp.mean(jnp.logaddexp(0, logits) - y * logits)


@jax.jit
def descend(weights, x, y, rate):
    def step(weights, batch):
        gradients = jax.grad(loss)(weights, *batch)
        return jax.tree.map(lambda array, change: array - rate * change, weights, gradients), None

    return jax.lax.scan(step, weights, (x, y))[0]


def fit(problem):
    rows = np.array(problem.batches)
    labels = problem.y.astype(problem.x.dtype)
    return descend(problem.weights, problem.x[rows], labels[rows], problem.recipe.learning_rate)
