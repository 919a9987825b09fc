from functools import partial

import keras
from keras import layers, optimizers

import samefit
from tests.random_workloads import CLASSES, WORDS, Plan

OPTIMISERS = {
    "sgd": optimizers.SGD,
    "momentum": partial(optimizers.SGD, momentum=0.9, nesterov=True),
    "adam": optimizers.Adam,
    "adamw": optimizers.AdamW,
    "rmsprop": optimizers.RMSprop,
}


def build(plan):
    dtype = plan.dtype
    if (keras.backend.backend(), plan.architecture, dtype) == ("jax", "attention", "float16"):
        dtype = "bfloat16"  # On a CPU, JAX has no attention in float16.
    keras.config.set_dtype_policy("float32" if dtype == "float32" else f"mixed_{dtype}")
    x = inputs = keras.Input(plan.shape, dtype="int32" if plan.takes_words else "float32")
    if plan.takes_words:
        x = layers.Embedding(WORDS, plan.width)(x)
    if plan.architecture == "mlp":
        x = layers.Dense(plan.width)(x)
    elif plan.architecture == "conv":
        x = layers.Conv2D(plan.width, 3)(x)
    elif plan.architecture == "attention":
        x = x + layers.MultiHeadAttention(2, plan.width // 2)(x, x)
    else:
        x = layers.LSTM(plan.width, return_sequences=True)(x)
    if plan.normalised:
        is_conv = plan.architecture == "conv"
        x = (layers.BatchNormalization if is_conv else layers.LayerNormalization)()(x)
    x = layers.Activation(plan.activation)(x)
    if plan.architecture == "conv":
        x = layers.MaxPool2D()(x)
    logits = layers.Dense(CLASSES)(layers.Dropout(plan.dropout)(layers.Flatten()(x)))
    logits = keras.ops.cast(logits, "float32")
    if not plan.optimiser:
        outputs = logits * (1 + plan.error) if plan.fault else logits
        return samefit.Workload(keras.Model(inputs, outputs), plan.batches())
    model = keras.Model(inputs, logits)
    optimiser = OPTIMISERS[plan.optimiser](plan.rate, global_clipnorm=0.5 if plan.clips else None)
    model.compile(optimiser, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    weights = {weight.path: weight for weight in model.trainable_weights}
    victim = weights[plan.choose_victim(weights)]

    def step(x, y):
        before = victim.numpy().copy() if plan.fault else None
        loss = model.train_on_batch(x, y)
        if plan.fault:
            victim.assign(plan.spoiled(before, victim.numpy()))
        return loss

    return samefit.Workload(model, plan.batches(), step=step)


def right():
    return build(Plan.draw())


def wrong_value():
    return build(Plan.draw("value"))


def wrong_update():
    return build(Plan.draw("update"))
