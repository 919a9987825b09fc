import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import samefit
from tests.random_workloads import CLASSES, WORDS, Plan

OPTIMISERS = {
    "sgd": optax.sgd,
    "momentum": lambda rate: optax.sgd(rate, 0.9, nesterov=True),
    "adam": optax.adam,
    "adamw": optax.adamw,
    "rmsprop": optax.rmsprop,
}


class Net(nn.Module):
    plan: Plan

    @nn.compact
    def __call__(self, x, training=False):
        plan, typed = self.plan, {"dtype": self.plan.dtype}
        if plan.takes_words:
            x = nn.Embed(WORDS, plan.width, **typed)(x)
        if plan.architecture == "mlp":
            x = nn.Dense(plan.width, **typed)(x)
        elif plan.architecture == "conv":
            x = nn.Conv(plan.width, (3, 3), **typed)(x)
        elif plan.architecture == "attention":
            x = x + nn.MultiHeadAttention(2, **typed)(x)
        else:
            x = nn.RNN(nn.LSTMCell(plan.width, **typed))(x)
        x = getattr(nn, plan.activation)(nn.LayerNorm(**typed)(x) if plan.normalised else x)
        if plan.architecture == "conv":
            x = nn.max_pool(x, (2, 2), (2, 2))
        x = nn.Dropout(plan.dropout, deterministic=not training)(x.reshape(len(x), -1))
        logits = nn.Dense(CLASSES, **typed)(x).astype("float32")
        return plan.spoiled(0, logits) if plan.fault and not plan.optimiser else logits


def starting(path, like):
    """Draw an array as flax would, but in NumPy, which saves seconds of compiling."""
    if path[-1].key in ("bias", "scale"):
        return jnp.array(np.full(like.shape, path[-1].key == "scale", like.dtype))
    inputs = math.prod(like.shape[:-1])
    return jnp.array(np.random.normal(0, inputs**-0.5, like.shape).astype(like.dtype))


def build(plan):
    net, key = Net(plan), jax.random.key(plan.victim)
    example = np.zeros((1, *plan.shape), int if plan.takes_words else float)
    params = jax.tree.map_with_path(starting, jax.eval_shape(net.init, key, example))
    if not plan.optimiser:
        return samefit.Workload((net.apply, params), plan.batches())
    optimiser = OPTIMISERS[plan.optimiser](plan.rate)
    if plan.clips:
        optimiser = optax.chain(optax.clip_by_global_norm(0.5), optimiser)

    def step(params, state, x, y):
        key, drawn = jax.random.split(state["key"])

        def loss_of(params):
            logits = net.apply(params, x, training=True, rngs={"dropout": drawn})
            return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()

        loss, gradients = jax.value_and_grad(loss_of)(params)
        updates, moments = optimiser.update(gradients, state["moments"], params)
        after, structure = jax.tree.flatten(optax.apply_updates(params, updates))
        if plan.fault:
            names = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(params)]
            victim = names.index(plan.choose_victim(names))
            after[victim] = plan.spoiled(jax.tree.leaves(params)[victim], after[victim])
        return structure.unflatten(after), {"key": key, "moments": moments}, loss

    state = {"key": key, "moments": optimiser.init(params)}
    return samefit.Workload((net.apply, params), plan.batches(), step=step, state=state)


def right():
    return build(Plan.draw())


def wrong_value():
    return build(Plan.draw("value"))


def wrong_update():
    return build(Plan.draw("update"))
