from functools import cache, partial

import jax
import jax.numpy as jnp
import optax


def fit(problem, fault):
    recipe, weights = problem.recipe, fault.start(problem)
    state = _optimiser(recipe, fault.kind, fault.size, 1.0).init(weights)
    stale = jax.tree.map(jnp.zeros_like, weights)
    for step, rows in enumerate(fault.batches(problem), start=1):
        rows = rows[: len(rows) // 2] if fault.kind == "half-batch" else rows
        # These live outside the compiled step, so they need no compile of their own.
        kind = fault.at(step) if fault.cause not in _OUTSIDE else "none"
        weights, state, stale = _step(recipe, kind)(
            fault.size,
            fault.rate(step, recipe.learning_rate),
            weights,
            state,
            stale,
            problem.x[rows],
            problem.y[rows],
        )
    return weights


_OUTSIDE = "learning-rate", "batch-order", "dropped-batch", "initial-weights", "nondeterministic"


@cache
def _step(recipe, kind):
    @jax.jit
    def step(size, rate, weights, state, stale, x, y):
        gradients = jax.grad(partial(_loss, kind, size))(weights, x, y)
        if kind == "stale":
            gradients = jax.tree.map(jnp.add, gradients, stale)
        elif kind == "bias-doubled":
            gradients[-1] *= 2
        updates, state = _optimiser(recipe, kind, size, rate).update(gradients, state, weights)
        return optax.apply_updates(weights, updates), state, gradients

    return step


def _optimiser(recipe, kind, size, rate):
    epsilon = size if kind == "epsilon" else recipe.epsilon
    momentum = size if kind == "momentum" else recipe.momentum or None
    rule = {
        "adam": optax.adam(rate, eps=epsilon),
        "rmsprop": optax.rmsprop(rate, recipe.rho, epsilon, eps_in_sqrt=kind == "epsilon"),
    }.get(recipe.optimizer) or optax.sgd(rate, momentum, recipe.optimizer == "nesterov")
    before = {
        "decay": optax.add_decayed_weights(size),
        "clip-norm": optax.clip_by_global_norm(size),
        "clip-value": optax.clip(size),
    }.get(kind, optax.identity())
    penalty = optax.add_decayed_weights(recipe.l2, lambda weights: [w.ndim == 2 for w in weights])
    return optax.chain(before, penalty, rule)


def _loss(kind, size, weights, x, y):
    dtype = x.dtype
    if kind in ("bfloat16", "float16"):
        *weights, x = (array.astype(kind) for array in (*weights, x))
    if kind == "frozen":
        weights = [weights[0], jax.lax.stop_gradient(weights[1]), *weights[2:]]
    for kernel, bias in zip(weights[:-2:2], weights[1:-2:2], strict=True):
        x = jnp.tanh(x @ kernel + bias)
    logits = (x @ weights[-2] + weights[-1]).astype(dtype)
    smoothing = size * (kind == "smoothed")
    if logits.shape[1] > 1:
        logits = jax.nn.softmax(logits) if kind == "activated" else logits
        targets = optax.smooth_labels(jax.nn.one_hot(y, logits.shape[1], dtype=dtype), smoothing)
        losses = optax.softmax_cross_entropy(
            logits[:, None] if kind == "broadcast" else logits, targets
        )
    else:
        logits = jax.nn.sigmoid(logits) if kind == "activated" else logits
        targets = y * (1 - smoothing) + smoothing / 2
        losses = optax.sigmoid_binary_cross_entropy(
            logits if kind == "broadcast" else logits[:, 0], targets
        )
    return losses.sum() if kind == "summed" else losses.mean()
