"""A small convnet in flax. Try: samefit run in_flax.py:workload --mode stock,compiled"""

import jax
import numpy as np
import optax
from flax import nnx

import samefit


def workload() -> samefit.Workload:
    rngs = nnx.Rngs(0)
    model = nnx.Sequential(
        nnx.Conv(3, 16, (3, 3), padding="VALID", rngs=rngs),
        nnx.BatchNorm(16, rngs=rngs),
        nnx.relu,
        lambda x: nnx.max_pool(x, (2, 2), (2, 2)).reshape(len(x), -1),
        nnx.Dropout(0.1, rngs=rngs),
        nnx.Linear(16 * 7 * 7, 10, rngs=rngs),
    )
    optimizer = nnx.Optimizer(model, optax.adamw(1e-3), wrt=nnx.Param)

    def step(images: jax.Array, labels: jax.Array) -> jax.Array:
        def loss_of(model: nnx.Module) -> jax.Array:
            return optax.softmax_cross_entropy_with_integer_labels(model(images), labels).mean()

        loss, gradients = nnx.value_and_grad(loss_of)(model)
        optimizer.update(model, gradients)
        return loss

    random = np.random.default_rng(0)
    images, labels = random.normal(size=(20, 32, 16, 16, 3)), random.integers(10, size=(20, 32))
    return samefit.Workload(model, zip(images, labels, strict=True), step=step, state=[optimizer])
