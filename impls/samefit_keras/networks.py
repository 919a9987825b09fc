"""The built-in networks in Keras. Each is an ordinary workload."""

from typing import Any

import keras
from keras import layers, optimizers

import samefit
from samefit.hypothesis import Array
from samefit_runtime import networks
from samefit_runtime.networks import CLASSES, EPSILON, LENGTH, NORM_EPSILON, WORDS, Network


def mlp(scale: int = 1) -> samefit.Workload:
    """Return the study `mlp`, whose step is a call of `model.fit`."""
    shared = networks.mlp(scale)
    hidden = points = keras.Input((networks.FEATURES,))
    for name in ("first", "second"):
        hidden = _applied(layers.Dense(shared.width, "tanh"), [hidden], shared.weights[name])
    optimizer = optimizers.RMSprop(shared.learning_rate, networks.RMS_DECAY, epsilon=EPSILON**2)
    model = _compiled(points, hidden, optimizer, shared)

    def step(points: Any, classes: Any) -> tuple[float, float]:
        history = model.fit(
            points,
            classes,
            batch_size=len(points) // networks.MINIBATCHES,
            epochs=networks.EPOCHS,
            steps_per_epoch=networks.MINIBATCHES,
            shuffle=False,
            verbose=0,
        ).history
        return history["loss"][0], history["accuracy"][0]

    return samefit.Workload(model, shared.batches, step=step)


def convnet(scale: int = 1) -> samefit.Workload:
    """Return the study `convnet`."""
    shared = networks.convnet(scale)

    def block(inputs: Any, name: str) -> Any:
        kernel = shared.weights[name]
        conv = layers.Conv2D(kernel.shape[3], 3, padding="same", use_bias=False)
        norm = layers.BatchNormalization(momentum=networks.NORM_MOMENTUM, epsilon=NORM_EPSILON)
        return layers.ReLU()(norm(_applied(conv, [inputs], kernel)))

    images = keras.Input((networks.SIDE, networks.SIDE, networks.CHANNELS))
    hidden = block(layers.MaxPool2D()(block(images, "conv1")), "conv2")
    optimizer = optimizers.SGD(shared.learning_rate, networks.MOMENTUM)
    return _training(images, layers.GlobalAveragePooling2D()(hidden), optimizer, shared)


class Positions(layers.Layer):
    """Adds a learned embedding of each position."""

    def build(self, shape: tuple[int, ...]) -> None:
        self.embeddings = self.add_weight(shape=shape[1:], initializer="zeros", name="embeddings")

    def call(self, inputs: Any) -> Any:
        return inputs + self.embeddings


def transformer(scale: int = 1) -> samefit.Workload:
    """Return the study `transformer`."""
    shared = networks.transformer(scale)
    width, weights = shared.width, shared.weights

    def normalised(inputs: Any) -> Any:
        return layers.LayerNormalization(epsilon=NORM_EPSILON, center=False)(inputs)

    words = keras.Input((LENGTH,), dtype="int32")
    hidden = _embedded(words, weights["words"])
    hidden = _applied(Positions(), [hidden], weights["positions"])
    for index in range(networks.BLOCKS):
        heads = width // networks.HEAD_SIZE
        attention = layers.MultiHeadAttention(heads, networks.HEAD_SIZE, use_bias=False)
        kernels = (weights[f"{name}{index}"] for name in ("query", "key", "value", "out"))
        hidden += _applied(attention, [normalised(hidden)] * 2, *kernels)
        up = layers.Dense(4 * width, "gelu", use_bias=False)
        wide = _applied(up, [normalised(hidden)], weights[f"up{index}"])
        hidden += _applied(layers.Dense(width, use_bias=False), [wide], weights[f"down{index}"])
    optimizer = optimizers.AdamW(shared.learning_rate, networks.WEIGHT_DECAY, epsilon=EPSILON)
    return _training(words, layers.GlobalAveragePooling1D()(hidden), optimizer, shared)


def lstm(scale: int = 1) -> samefit.Workload:
    """Return the study `lstm`."""
    shared = networks.lstm(scale)
    weights = shared.weights
    words = keras.Input((LENGTH,), dtype="int32")
    hidden = _embedded(words, weights["words"])
    recurrent = layers.LSTM(shared.width, return_sequences=True, unit_forget_bias=False)
    hidden = _applied(recurrent, [hidden], weights["input"], weights["recurrent"])
    optimizer = optimizers.Adam(shared.learning_rate, epsilon=EPSILON)
    return _training(words, layers.GlobalAveragePooling1D()(hidden), optimizer, shared)


def _compiled(inputs: Any, features: Any, optimizer: Any, shared: Network) -> keras.Model:
    """Put a dense layer on some features, and return the whole model, ready to train."""
    model = keras.Model(inputs, _applied(layers.Dense(CLASSES), [features], shared.weights["head"]))
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer, loss, metrics=["accuracy"])
    return model


def _training(inputs: Any, features: Any, optimizer: Any, shared: Network) -> samefit.Workload:
    model = _compiled(inputs, features, optimizer, shared)

    def step(inputs: Any, classes: Any) -> Any:
        model.reset_metrics()  # Older releases return the means since the first step.
        return model.train_on_batch(inputs, classes)

    return samefit.Workload(model, shared.batches, step=step)


def _embedded(words: Any, embeddings: Array) -> Any:
    """Embed words with a dense layer, whose gradient is dense on every back end.

    `Embedding` has a sparse one on TensorFlow. Adam then squares each use of a word, rather than
    their sum, and so takes another step than it does in the other frameworks.
    """
    layer = layers.Dense(embeddings.shape[1], use_bias=False)
    return _applied(layer, [keras.ops.one_hot(words, WORDS)], embeddings)


def _applied(layer: Any, inputs: list[Any], *kernels: Array) -> Any:
    """Call a layer, and give its first weights these starting values."""
    outputs = layer(*inputs)
    for weight, kernel in zip(layer.weights, kernels, strict=False):
        weight.assign(kernel.reshape(weight.shape))
    return outputs
