"""A hypothesis as flax layers and an optax loss."""

from dataclasses import dataclass
from typing import Any

import jax
import optax
from flax import linen

from samefit.contract import look_up
from samefit.errors import NotApplicableError
from samefit.hypothesis import Hypothesis
from samefit_runtime.on_jax.losses import with_sigmoid_derivative

Weights = list[jax.Array]

_ACTIVATIONS = {
    "linear": lambda sums: sums,
    "tanh": linen.tanh,
    "sigmoid": linen.sigmoid,
    "relu": linen.relu,
    "gelu": lambda sums: linen.gelu(sums, approximate=False),
}
_binary_loss = with_sigmoid_derivative(optax.sigmoid_binary_cross_entropy)


@dataclass(frozen=True)
class Model:
    """Hashable, so that compiled code is kept by model and shape."""

    hypothesis: Hypothesis
    tuned: bool

    def __call__(self, weights: Weights, x: jax.Array, y: jax.Array) -> jax.Array:
        """The mean loss. `x` is (rows, features)."""
        logits = self._logits(weights, x)
        binary_loss = _binary_loss if self.tuned else optax.sigmoid_binary_cross_entropy
        match self.hypothesis.likelihood:
            case "bernoulli":
                return binary_loss(logits[:, 0], y.astype(x.dtype)).mean()
            case "one-vs-rest":
                one_hot = jax.nn.one_hot(y, logits.shape[1], dtype=x.dtype, axis=0)
                return binary_loss(logits.T, one_hot).sum(axis=0).mean()
            case "gaussian":
                return optax.l2_loss(logits, y.reshape(logits.shape)).sum(axis=1).mean()
            case "squared-error":
                return optax.l2_loss(linen.sigmoid(logits[:, 0]), y.astype(x.dtype)).mean()
            case "hinge":
                return optax.hinge_loss(logits[:, 0], 2 * y.astype(x.dtype) - 1).mean()
            case "categorical" if not self.tuned:
                return optax.softmax_cross_entropy_with_integer_labels(logits, y).mean()
            case "categorical":
                one_hot = jax.nn.one_hot(y, logits.shape[1], dtype=x.dtype, axis=0)
                return optax.softmax_cross_entropy(logits.T, one_hot, axis=0).mean()
        raise NotApplicableError(f"it has no {self.hypothesis.likelihood} likelihood")

    def _logits(self, weights: Weights, x: jax.Array) -> jax.Array:
        for index, layer in enumerate(self.hypothesis.layers):
            kernel, bias = weights[2 * index : 2 * index + 2]
            narrow = self.tuned and layer.is_narrow(len(kernel))
            dense = linen.Dense(
                layer.units, param_dtype=x.dtype, dot_general=_narrow_product if narrow else None
            )
            sums = dense.apply({"params": {"kernel": kernel, "bias": bias}}, x)
            x = look_up(_ACTIVATIONS, layer.activation, "activation")(sums)
        return x


def _narrow_product(x: jax.Array, kernel: jax.Array, *_: Any, **__: Any) -> jax.Array:
    """`x @ kernel`, in a form that XLA fuses and vectorises along the rows."""
    return (kernel[:, :, None] * x.T[:, None, :]).sum(axis=0).T
