"""Describe a model as plain data: dense layers and a likelihood.

Weights travel in two forms. *Unpacked* is `[W1, b1, W2, b2, ...]`, with each W shaped (inputs,
outputs). *Packed* is the same arrays flattened and joined into one vector.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
LIKELIHOOD_OF_FAMILY: dict[str, str] = {
    "binomial": "bernoulli",
    "multinomial": "categorical",
    "gaussian": "gaussian",
}


class _EveryName:
    """A container that holds every name."""

    def __contains__(self, name: object) -> bool:
        return True


# For the `parts` of an implementation whose backend itself refuses what it lacks.
EVERY_PART: Container[str] = _EveryName()


@dataclass(frozen=True)
class Layer:
    """A dense layer: its number of outputs, and the name of its activation."""

    units: int
    activation: str = "linear"

    def is_narrow(self, inputs: int) -> bool:
        """Return whether the layer is small enough to compute as fused elementwise products.

        At that size they beat a matrix library, which first has to pack its tiles.
        """
        return inputs * self.units <= 64


@dataclass(frozen=True)
class Hypothesis:
    """A dense network and its likelihood, from which each implementation builds its model.

    The likelihood turns the last layer's output z, and the response y, into a row's loss:

    - bernoulli: the cross-entropy of sigmoid(z).
    - categorical: the cross-entropy of softmax(z).
    - one-vs-rest: the sum of each class's own Bernoulli cross-entropy.
    - gaussian: half the summed squares of z - y.
    - squared-error: half the square of sigmoid(z) - y.
    - hinge: max(0, 1 - z) if y is 1, and max(0, 1 + z) if it is 0.

    Attributes:
        features: The number of inputs to the first layer.
        layers: The layers, from input to output. There is at least one.
        likelihood: One of the names above.
    """

    features: int
    layers: tuple[Layer, ...]
    likelihood: str

    def __post_init__(self) -> None:
        if not self.layers:
            raise ValueError("a hypothesis needs at least one layer")

    @classmethod
    def of_family(
        cls,
        family: str,
        features: int,
        classes: int,
        hidden: Sequence[int] = (),
        activation: str = "tanh",
    ) -> Self:
        """Build the generalised linear model of a family, after `hidden` layers of these widths."""
        last = Layer(classes if family == "multinomial" else 1)
        layers = (*(Layer(units, activation) for units in hidden), last)
        return cls(features, layers, LIKELIHOOD_OF_FAMILY[family])

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Rebuild a hypothesis from the fields that `dataclasses.asdict` gave."""
        layers = tuple(Layer(**layer) for layer in fields["layers"])
        return cls(fields["features"], layers, fields["likelihood"])

    @property
    def classes(self) -> int:
        """The number of classes of the response, or 0 if the response is numeric."""
        return 0 if self.likelihood == "gaussian" else max(2, self.layers[-1].units)

    @property
    def is_logistic(self) -> bool:
        """Whether the model is plain logistic regression."""
        return self.likelihood == "bernoulli" and self.layers == (Layer(1),)

    @property
    def is_probabilistic(self) -> bool:
        """Whether the loss is a negative log-likelihood, which standard errors and `mle` need."""
        return self.likelihood not in ("squared-error", "hinge")

    @property
    def parts(self) -> set[str]:
        """The names of the likelihood and activations, which an implementation must have."""
        return {self.likelihood, *(layer.activation for layer in self.layers)}

    @cached_property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each unpacked array."""
        widths = [self.features, *(layer.units for layer in self.layers)]
        return [
            shape
            for inputs, outputs in pairwise(widths)
            for shape in ((inputs, outputs), (outputs,))
        ]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each unpacked array lies in the packed vector."""
        edges = accumulate((prod(shape) for shape in self.shapes), initial=0)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @property
    def size(self) -> int:
        """The length of the packed vector."""
        return int(self.spans[-1].stop)

    @cached_property
    def identified(self) -> Array:
        """The positions in the packed vector of the weights that make up an estimate.

        They go unit by unit, with each unit's bias before its weights. Softmax's class 0 is left
        out, as predictions depend only on the differences between classes.
        """
        positions = self.unpack(np.arange(self.size))
        by_unit = [
            np.vstack([bias, kernel]).T
            for kernel, bias in zip(positions[::2], positions[1::2], strict=True)
        ]
        if self.likelihood == "categorical":
            by_unit[-1] = by_unit[-1][1:]
        return np.concatenate(by_unit, axis=None)

    @cached_property
    def in_kernels(self) -> Array:
        """A mask of the packed vector, which is true for weights and false for biases."""
        return pack([np.full(shape, len(shape) == 2) for shape in self.shapes])

    @property
    def array_names(self) -> list[str]:
        """The name of each unpacked array: W1, b1, W2, b2 and so on."""
        return [f"{kind}{layer + 1}" for layer in range(len(self.layers)) for kind in "Wb"]

    def unpack(self, packed: Any) -> list[Any]:
        """Split a packed NumPy, JAX or PyTorch vector into views, as `[W1, b1, W2, b2, ...]`."""
        return [
            packed[span].reshape(shape) for span, shape in zip(self.spans, self.shapes, strict=True)
        ]


def pack(weights: Sequence[ArrayLike]) -> Array:
    """Flatten `[W1, b1, W2, b2, ...]` and join them into one vector."""
    return np.concatenate(weights, axis=None)


def pack_path(weights_by_epoch: Sequence[ArrayLike]) -> Array:
    """Pack arrays that each have a leading epoch axis into one of shape (epochs, size)."""
    return np.hstack([array.reshape(len(array), -1) for array in map(np.asarray, weights_by_epoch)])
