"""The data and starting weights of the studies `mlp`, `convnet`, `transformer` and `lstm`.

Each is a softmax classifier of `CLASSES` classes. Every framework builds it from its own layers,
and takes all its numbers from here, so that they all follow the same path. Each batch is new, so
the accuracy on a batch, just before the step on it, is an accuracy on unseen examples.

Kernels have the shape (..., inputs, outputs). Biases start at 0, and normalisation's scales at 1.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from samefit.contract import DefaultCell, Implementation
from samefit.hypothesis import Array
from samefit.workload import NETWORKS_VARIABLE, RUNS_WORKLOADS, SHARING_THE_GPU

CLASSES = 10
FEATURES = 64  # Of a point.
EPOCHS, MINIBATCHES = 2, 2
SIDE, CHANNELS = 16, 3  # Of an image.
WORDS, LENGTH = 64, 16  # The size of the vocabulary, and of a sequence.
HEAD_SIZE = 16
BLOCKS = 2

# The frameworks' defaults for these differ.
NORM_EPSILON = 1e-5
NORM_MOMENTUM = 0.9
MOMENTUM = 0.9
WEIGHT_DECAY = 0.01
RMS_DECAY = 0.9
# The frameworks put ε in different places in their formulas, so it must be too small to matter.
EPSILON = 1e-12

_WIDTH = _BATCH_SIZE = 32  # At scale 1.
_TOPICAL_SHARE = 0.4

_COVERED = {
    "convnet": "convolution, batch normalisation, momentum",
    "transformer": "attention, layer normalisation, matrix products, AdamW",
}

Batches = Iterator[tuple[Array, Array]]


@dataclass(frozen=True)
class Network:
    """What a framework needs in order to build and train one of the networks.

    Attributes:
        width: Of its hidden layers.
        weights: The starting kernels and embeddings, by layer.
        batches: An endless stream of inputs and their classes.
    """

    width: int
    learning_rate: float
    weights: dict[str, Array]
    batches: Batches


def with_networks(implementation: Implementation, module: str, **variables: str) -> Implementation:
    """Return an implementation that also has the networks, which are functions in `module`.

    Their worker gets these environment variables, and none of the implementation's tuning flags.
    """
    switches = SHARING_THE_GPU | variables | {NETWORKS_VARIABLE: module}
    fields: dict[str, Any] = RUNS_WORKLOADS | {
        "workloads": ("network",),
        "choices": (),
        "networks": None,
    }
    networks = replace(implementation, **fields, switches=lambda setup: switches)
    return replace(implementation, networks=networks)


def default_cell(
    study: str, covers: str = "", *, mode: str = "stock", steps: int = 8
) -> DefaultCell:
    """Return a few steps of a network for `compare`. It `covers` more than its layers, perhaps."""
    covered = ", ".join(filter(None, [_COVERED.get(study), covers]))
    return DefaultCell(study, covered, {"mode": mode, "steps": steps})


def mlp(scale: int = 1) -> Network:
    """Two layers of tanh units, four times as wide as the others' are, trained by RMSprop.

    A step is `EPOCHS` epochs of the framework's own loop, each through `MINIBATCHES` parts of the
    batch in order. It returns the mean loss and accuracy of the first epoch.
    """
    random, width = _generator(), 4 * _WIDTH * scale
    shapes = {"first": (FEATURES, width), "second": (width, width), "head": (width, CLASSES)}
    return Network(width, 0.001 / scale, _kernels(random, shapes), _points(random, scale))


def convnet(scale: int = 1) -> Network:
    """Two blocks of convolution, batch normalisation, ReLU and pooling, trained with momentum.

    The first block pools by the maximum of 2 × 2, and the second by the mean of the whole image.
    Each class of image has stripes of its own colour and angle, under noise.
    """
    random, width = _generator(), _WIDTH * scale
    shapes = {
        "conv1": (3, 3, CHANNELS, width),
        "conv2": (3, 3, width, 2 * width),
        "head": (2 * width, CLASSES),
    }
    return Network(width, 0.2 / scale**0.5, _kernels(random, shapes), _images(random, scale))


def transformer(scale: int = 1) -> Network:
    """Embeddings of words and positions, `BLOCKS` encoder blocks and their mean, trained by AdamW.

    A block normalises before its attention, and before its GELU layer, which is four times as wide.
    """
    random, width = _generator(), _WIDTH * scale
    shapes = {"head": (width, CLASSES)}
    for block in range(BLOCKS):
        shapes |= {f"{name}{block}": (width, width) for name in ("query", "key", "value", "out")}
        shapes |= {f"up{block}": (width, 4 * width), f"down{block}": (4 * width, width)}
    weights = _kernels(random, shapes)
    weights["words"] = random.standard_normal((WORDS, width), np.float32)
    weights["positions"] = random.standard_normal((LENGTH, width), np.float32) / 10
    return Network(width, 0.01 / scale, weights, _sequences(random, scale))


def lstm(scale: int = 1) -> Network:
    """An embedding of words, an LSTM and the mean of its outputs, trained by Adam.

    The LSTM's kernels hold its gates in the order input, forget, cell and output.
    """
    random, width = _generator(), _WIDTH * scale
    gates = width, 4 * width
    shapes = {"input": gates, "recurrent": gates, "head": (width, CLASSES)}
    weights = _kernels(random, shapes)
    weights["words"] = random.standard_normal((WORDS, width), np.float32)
    return Network(width, 0.03 / scale, weights, _sequences(random, scale))


def _generator() -> np.random.Generator:
    """Return a generator that follows `--seed`, with which samefit seeds NumPy's global one."""
    return np.random.default_rng(np.random.randint(2**31))


def _kernels(
    random: np.random.Generator, shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, Array]:
    """Draw kernels that keep the variance of their inputs."""
    return {
        name: random.standard_normal(shape, np.float32) / math.sqrt(math.prod(shape[:-1]))
        for name, shape in shapes.items()
    }


def _points(random: np.random.Generator, scale: int) -> Batches:
    """Yield normal points around the centres of their classes, with those classes."""
    size = MINIBATCHES * _BATCH_SIZE * scale
    centres = random.standard_normal((CLASSES, FEATURES), np.float32) / 2
    while True:
        classes = random.integers(CLASSES, size=size, dtype=np.int32)
        yield centres[classes] + random.standard_normal((size, FEATURES), np.float32), classes


def _images(random: np.random.Generator, scale: int) -> Batches:
    """Yield images of the shape (batch, rows, columns, channels), with their classes."""
    size, (rows, columns) = _BATCH_SIZE * scale, np.indices((SIDE, SIDE))
    angles = np.pi * np.arange(CLASSES)[:, None, None] / CLASSES
    across_stripes = rows * np.cos(angles) + columns * np.sin(angles)
    colours = random.choice([-1, 1], (CLASSES, 1, 1, CHANNELS))
    while True:
        classes = random.integers(CLASSES, size=size, dtype=np.int32)
        stripes = np.sin(across_stripes[classes] + random.uniform(0, 2 * np.pi, (size, 1, 1)))
        noise = random.standard_normal((size, SIDE, SIDE, CHANNELS))
        yield (stripes[..., None] * colours[classes] + noise).astype(np.float32), classes


def _sequences(random: np.random.Generator, scale: int) -> Batches:
    """Yield sequences of random words, with their classes. Each class favours a few words."""
    shape, own_words = (_BATCH_SIZE * scale, LENGTH), WORDS // CLASSES
    while True:
        classes = random.integers(CLASSES, size=shape[0], dtype=np.int32)
        topical = own_words * classes[:, None] + random.integers(own_words, size=shape)
        is_topical = random.random(shape) < _TOPICAL_SHARE
        words = np.where(is_topical, topical, random.integers(WORDS, size=shape))
        yield words.astype(np.int32), classes
