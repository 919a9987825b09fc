"""The built-in networks in flax. Each is an ordinary workload."""

from collections.abc import Callable
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import samefit
from samefit.hypothesis import Array
from samefit_runtime import networks
from samefit_runtime.networks import CLASSES, EPSILON, NORM_EPSILON, WORDS, Network


class Perceptron(nn.Module):
    """Two layers of tanh units, and a dense layer."""

    width: int

    @nn.compact
    def __call__(self, hidden: jax.Array) -> jax.Array:
        for name in ("first", "second"):
            hidden = nn.tanh(nn.Dense(self.width, name=name)(hidden))
        return nn.Dense(CLASSES, name="head")(hidden)


def mlp(scale: int = 1) -> samefit.Workload:
    """Return the study `mlp`, whose step is a `lax.scan` within another."""
    shared = networks.mlp(scale)
    optimizer = optax.rmsprop(shared.learning_rate, networks.RMS_DECAY, EPSILON**2)
    points = np.zeros((1, networks.FEATURES), np.float32)
    return _training(Perceptron(shared.width), optimizer, shared, points, shared.weights, _epochs)


class ConvNet(nn.Module):
    """Two blocks of convolution, and a dense layer on the mean of their outputs."""

    width: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        def block(inputs: jax.Array, width: int, name: str) -> jax.Array:
            norm = nn.BatchNorm(False, momentum=networks.NORM_MOMENTUM, epsilon=NORM_EPSILON)
            return nn.relu(norm(nn.Conv(width, (3, 3), use_bias=False, name=name)(inputs)))

        hidden = nn.max_pool(block(images, self.width, "conv1"), (2, 2), (2, 2))
        hidden = block(hidden, 2 * self.width, "conv2")
        return nn.Dense(CLASSES, name="head")(hidden.mean((1, 2)))


def convnet(scale: int = 1) -> samefit.Workload:
    """Return the study `convnet`."""
    shared = networks.convnet(scale)
    optimizer = optax.sgd(shared.learning_rate, networks.MOMENTUM)
    images = np.zeros((1, networks.SIDE, networks.SIDE, networks.CHANNELS), np.float32)
    return _training(ConvNet(shared.width), optimizer, shared, images, shared.weights, _step)


class Transformer(nn.Module):
    """Embeddings, encoder blocks, and a dense layer on the mean of their outputs."""

    width: int

    @nn.compact
    def __call__(self, words: jax.Array) -> jax.Array:
        dense = partial(nn.Dense, use_bias=False)
        norm = partial(nn.LayerNorm, NORM_EPSILON, use_bias=False)
        attention = partial(nn.MultiHeadAttention, self.width // networks.HEAD_SIZE, use_bias=False)
        hidden = nn.Embed(WORDS, self.width, name="words")(words)
        hidden += nn.Embed(networks.LENGTH, self.width, name="positions").embedding
        for index in range(networks.BLOCKS):
            hidden += attention(name=f"attention{index}")(norm()(hidden))
            wide = dense(4 * self.width, name=f"up{index}")(norm()(hidden))
            hidden += dense(self.width, name=f"down{index}")(nn.gelu(wide, approximate=False))
        return nn.Dense(CLASSES, name="head")(hidden.mean(1))


def transformer(scale: int = 1) -> samefit.Workload:
    """Return the study `transformer`."""
    shared = networks.transformer(scale)
    decay = networks.WEIGHT_DECAY
    optimizer = optax.adamw(shared.learning_rate, eps=EPSILON, weight_decay=decay)
    kernels = shared.weights | {
        f"attention{index}/{name}": shared.weights[f"{name}{index}"]
        for index in range(networks.BLOCKS)
        for name in ("query", "key", "value", "out")
    }
    return _training(Transformer(shared.width), optimizer, shared, _WORDS, kernels, _step)


class Recurrent(nn.Module):
    """An embedding, an LSTM, and a dense layer on the mean of its outputs."""

    width: int

    @nn.compact
    def __call__(self, words: jax.Array) -> jax.Array:
        embedded = nn.Embed(WORDS, self.width, name="words")(words)
        outputs = nn.RNN(nn.OptimizedLSTMCell(self.width, name="lstm"))(embedded)
        return nn.Dense(CLASSES, name="head")(outputs.mean(1))


def lstm(scale: int = 1) -> samefit.Workload:
    """Return the study `lstm`."""
    shared = networks.lstm(scale)
    optimizer = optax.adam(shared.learning_rate, eps=EPSILON)
    kernels = shared.weights | {
        f"lstm/{source}{gate}": kernel
        for source, name in (("i", "input"), ("h", "recurrent"))
        for gate, kernel in zip("ifgo", np.split(shared.weights[name], 4, axis=1), strict=True)
    }
    return _training(Recurrent(shared.width), optimizer, shared, _WORDS, kernels, _step)


_WORDS = np.zeros((1, networks.LENGTH), np.int32)


def _training(
    model: nn.Module,
    optimizer: Any,
    shared: Network,
    example: Array,
    kernels: dict[str, Array],
    step: Callable[..., Any],
) -> samefit.Workload:
    """Return the workload that trains a model. `kernels` are by the paths of their layers."""

    def starting(path: Any, like: Any) -> Array:
        _, *layer, name = (each.key for each in path)
        if name in ("kernel", "embedding"):
            return kernels["/".join(layer)].reshape(like.shape)
        return np.full(like.shape, name in ("scale", "var"), np.float32)

    shapes = jax.eval_shape(lambda: model.init(jax.random.PRNGKey(0), example))
    variables = jax.device_put(jax.tree_util.tree_map_with_path(starting, shapes))
    step = jax.jit(partial(step, model.apply, optimizer))
    state = jax.jit(optimizer.init)(variables["params"])
    return samefit.Workload((model.apply, variables), shared.batches, step=step, state=state)


def _step(
    apply: Callable[..., Any],
    optimizer: Any,
    variables: Any,
    state: Any,
    inputs: jax.Array,
    classes: jax.Array,
) -> tuple[Any, Any, Any]:
    def loss_of(params: Any) -> Any:
        logits, statistics = apply(variables | {"params": params}, inputs, mutable="batch_stats")
        loss = optax.softmax_cross_entropy_with_integer_labels(logits, classes).mean()
        return loss, (statistics, jnp.mean(logits.argmax(1) == classes))

    params = variables["params"]
    (loss, (statistics, accuracy)), gradients = jax.value_and_grad(loss_of, has_aux=True)(params)
    updates, state = optimizer.update(gradients, state, params)
    return statistics | {"params": optax.apply_updates(params, updates)}, state, (loss, accuracy)


def _epochs(
    apply: Callable[..., Any], optimizer: Any, variables: Any, state: Any, *batch: jax.Array
) -> tuple[Any, Any, Any]:
    minibatches = [each.reshape(networks.MINIBATCHES, -1, *each.shape[1:]) for each in batch]

    def update(carried: Any, minibatch: Any) -> Any:
        variables, state, results = _step(apply, optimizer, *carried, *minibatch)
        return (variables, state), results

    def epoch(carried: Any, _: None) -> Any:
        return jax.lax.scan(update, carried, minibatches)

    (variables, state), results = jax.lax.scan(epoch, (variables, state), length=networks.EPOCHS)
    return variables, state, [each[0].mean() for each in results]
