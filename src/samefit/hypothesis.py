"""A hypothesis as data: dense layers and a likelihood.

Weights travel in two forms. *Unpacked* is `[W1, b1, W2, b2, ...]`, with each W shaped
(inputs, outputs). *Packed* is the same arrays flattened and joined into one vector.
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
    def __contains__(self, name: object) -> bool:
        return True


# For the `parts` of an implementation whose backend itself refuses what it lacks.
EVERY_PART: Container[str] = _EveryName()


@dataclass(frozen=True)
class Layer:
    units: int
    activation: str = "linear"

    def is_narrow(self, inputs: int) -> bool:
        """Whether fused elementwise products beat a matrix library, which first packs its tiles."""
        return inputs * self.units <= 64


@dataclass(frozen=True)
class Hypothesis:
    """The last layer gives z, of which each likelihood makes a row's loss.

    bernoulli, categorical: the cross-entropy of z's sigmoid, or of its softmax.
    one-vs-rest: the sum of each class's own Bernoulli cross-entropy.
    gaussian: half the summed squares of z - y. squared-error: half the square of sigmoid(z) - y.
    hinge: max(0, 1 - z) if y is 1, and max(0, 1 + z) if it is 0.
    """

    features: int
    layers: tuple[Layer, ...]
    likelihood: str

    def __post_init__(self) -> None:
        if not self.layers:
            raise ValueError("a hypothesis needs at least one layer")

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        layers = tuple(Layer(**layer) for layer in fields["layers"])
        return cls(fields["features"], layers, fields["likelihood"])

    @property
    def classes(self) -> int:
        """0 if the response is numbers."""
        return 0 if self.likelihood == "gaussian" else max(2, self.layers[-1].units)

    @property
    def is_logistic(self) -> bool:
        return self.likelihood == "bernoulli" and self.layers == (Layer(1),)

    @property
    def parts(self) -> set[str]:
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
        """Packed positions in the order of an estimate: unit by unit, the bias, then the weights.

        Softmax's class 0 is left out: predictions depend only on differences between classes.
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
        """For each packed position, whether it is a weight and not a bias."""
        return pack([np.full(shape, len(shape) == 2) for shape in self.shapes])

    @property
    def array_names(self) -> list[str]:
        return [f"{kind}{layer + 1}" for layer in range(len(self.layers)) for kind in "Wb"]

    def unpack(self, packed: Any) -> list[Any]:
        """Views of a packed NumPy, JAX or PyTorch vector."""
        return [
            packed[span].reshape(shape) for span, shape in zip(self.spans, self.shapes, strict=True)
        ]


def pack(weights: Sequence[ArrayLike]) -> Array:
    return np.concatenate(weights, axis=None)


def pack_path(weights_by_epoch: Sequence[ArrayLike]) -> Array:
    """Pack arrays that each have a leading epoch axis into one of shape (epochs, size)."""
    return np.hstack([array.reshape(len(array), -1) for array in map(np.asarray, weights_by_epoch)])
