"""SGD as a plain `lax.scan` over optax's loss, with JAX's default options."""

import jax
import jax.numpy as jnp
import optax

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.hypothesis import pack_path
from samefit.problem import Problem


class GatherEachStep(Backend):
    gather_each_epoch = False

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        optimiser = optax.sgd(problem.recipe.learning_rate)

        def loss(weights, x, y):
            for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
                x = jnp.tanh(x @ kernel + bias)
            logits = x @ weights[-2] + weights[-1]
            if problem.hypothesis.likelihood == "bernoulli":
                return optax.sigmoid_binary_cross_entropy(logits[:, 0], y).mean()
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        @jax.jit
        def train(weights, x, y, blocks):
            def step(state, batch):
                weights, moments = state
                batch = batch if self.gather_each_epoch else (x[batch], y[batch])
                updates, moments = optimiser.update(jax.grad(loss)(weights, *batch), moments)
                return (optax.apply_updates(weights, updates), moments), None

            def epoch(state, blocks):
                for rows in blocks:
                    batches = (x[rows], y[rows]) if self.gather_each_epoch else rows
                    state, _ = jax.lax.scan(step, state, batches)
                return state, state[0]

            return jax.lax.scan(epoch, (weights, optimiser.init(weights)), blocks)[1]

        data = jax.device_put(
            (problem.weights, problem.x, problem.y, problem.batch_blocks), jax.devices("cpu")[0]
        )
        return lambda: Outcome(pack_path(train(*data)), "cpu")


class GatherEachEpoch(GatherEachStep):
    gather_each_epoch = True
