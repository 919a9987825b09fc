from functools import cache

import keras
import numpy as np
from keras import ops


def fit(problem, fault):
    recipe, start = problem.recipe, fault.start(problem)
    built_in = (fault.kind, fault.size) if fault.kind in _IN_THE_MODEL else ("none", 0)
    model = _model(problem.hypothesis, recipe, *built_in)
    model.set_weights(start)
    for variable in model.optimizer.variables:
        variable.assign(ops.zeros(variable.shape, variable.dtype))
    for step, rows in enumerate(fault.batches(problem), start=1):
        rows = rows[: len(rows) // 2] if fault.kind == "half-batch" else rows
        classes, smoothing = problem.hypothesis.classes, fault.size * (fault.at(step) == "smoothed")
        targets = (
            np.eye(classes, dtype="float32")[problem.y[rows]] * (1 - smoothing)
            + smoothing / classes
        )
        model.optimizer.learning_rate = fault.rate(step, recipe.learning_rate)
        model.train_on_batch(problem.x[rows], targets[:, -len(start[-1]) :])
    return model.get_weights()


# Keras gathers its gradients itself, so these cannot be written.
IMPOSSIBLE = "stale", "bias-doubled"
_IN_THE_MODEL = (
    "summed",
    "activated",
    "broadcast",
    "frozen",
    "decay",
    "clip-norm",
    "clip-value",
    "momentum",
    "epsilon",
    "bfloat16",
    "float16",
)


@cache
def _model(hypothesis, recipe, kind, size):
    binary = hypothesis.likelihood == "bernoulli"
    policy = f"mixed_{kind}" if kind in ("bfloat16", "float16") else None
    penalty = keras.regularizers.L2(size / 2 if kind == "decay" else recipe.l2 / 2)
    model = keras.Sequential([keras.Input((hypothesis.features,))])
    for layer in hypothesis.layers:
        model.add(
            keras.layers.Dense(
                layer.units, layer.activation, kernel_regularizer=penalty, dtype=policy
            )
        )
    if kind == "activated":
        # Keras would see through its own activation, and recover the logits.
        model.add(
            keras.layers.Lambda(lambda z: 1.0 * (ops.sigmoid(z) if binary else ops.softmax(z)))
        )
    if kind == "frozen":
        model.layers[0].bias.trainable = False
    crossentropy = (
        keras.losses.BinaryCrossentropy if binary else keras.losses.CategoricalCrossentropy
    )
    loss = crossentropy(
        from_logits=True, reduction="sum" if kind == "summed" else "sum_over_batch_size"
    )
    if kind == "broadcast":
        loss = _broadcast_binary if binary else _broadcast_categorical
    clipping = {"clip-norm": {"global_clipnorm": size}, "clip-value": {"clipvalue": size}}.get(
        kind, {}
    )
    epsilon = size if kind == "epsilon" else recipe.epsilon
    optimiser = {
        "adam": keras.optimizers.Adam(epsilon=epsilon),
        "rmsprop": keras.optimizers.RMSprop(epsilon=epsilon),
    }.get(recipe.optimizer) or keras.optimizers.SGD(
        momentum=size if kind == "momentum" else recipe.momentum,
        nesterov=recipe.optimizer == "nesterov",
        **clipping,
    )
    model.compile(optimiser, loss, auto_scale_loss=False)
    optimiser.build(model.trainable_variables)
    return model


def _broadcast_binary(targets, logits):
    return ops.mean(ops.softplus(logits) - logits * targets[:, 0])


def _broadcast_categorical(targets, logits):
    return -ops.mean(ops.sum(ops.log_softmax(logits)[:, None] * targets, axis=-1))
