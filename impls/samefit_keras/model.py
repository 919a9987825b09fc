"""A hypothesis as a Keras model and loss, for any back end. Both compute in `floatx()`."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import keras
from keras import ops

from samefit.contract import look_up
from samefit.errors import NotApplicableError
from samefit.hypothesis import Hypothesis

KerasLoss = Callable[[Any, Any], Any]
_Result = TypeVar("_Result")


def _gelu(sums: Any) -> Any:
    """Return Keras's GELU, except in float64 on TensorFlow, which rounds its √2 through float32."""
    if (keras.backend.backend(), keras.config.floatx()) == ("tensorflow", "float64"):
        return sums * (1 + ops.erf(sums * 0.5**0.5)) / 2
    return keras.activations.gelu(sums)


# Listed, since a name that Keras happens to know need not be the function that samefit means.
_ACTIVATIONS = {
    "linear": keras.activations.linear,
    "tanh": keras.activations.tanh,
    "sigmoid": keras.activations.sigmoid,
    "relu": keras.activations.relu,
    "gelu": _gelu,
}


class Network(keras.Sequential):
    """Inside a compiled graph, Python runs only to trace it, so there `calls` counts traces."""

    calls: ClassVar[int] = 0

    def call(self, inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        Network.calls += 1
        return super().call(inputs, training=training, mask=mask)


def build_model(hypothesis: Hypothesis, *, tuned: bool, regulariser: Any = None) -> keras.Model:
    model = Network([keras.Input((hypothesis.features,))])
    for layer, (inputs, _) in zip(hypothesis.layers, hypothesis.shapes[::2], strict=True):
        dense = NarrowDense if tuned and layer.is_narrow(inputs) else keras.layers.Dense
        model.add(
            dense(
                layer.units,
                look_up(_ACTIVATIONS, layer.activation, "activation"),
                kernel_initializer="zeros",
                kernel_regularizer=regulariser,
            )
        )
    return model


def build_loss(hypothesis: Hypothesis, *, sparse: bool = True) -> KerasLoss:
    """Return `loss(labels, logits)`, the mean over the rows.

    Unless it is `sparse`, a softmax's cross-entropy turns its labels into one-hot rows.
    """
    if hypothesis.likelihood == "bernoulli":
        return keras.losses.BinaryCrossentropy(from_logits=True)
    outputs = hypothesis.layers[-1].units
    if hypothesis.likelihood == "categorical":
        if sparse:
            return keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        dense = keras.losses.CategoricalCrossentropy(from_logits=True)
        return lambda labels, logits: dense(
            ops.one_hot(ops.reshape(labels, (-1,)), outputs, dtype=logits.dtype), logits
        )

    def loss(labels: Any, logits: Any) -> Any:
        labels = ops.reshape(
            ops.cast(labels, logits.dtype), (-1, 1 if hypothesis.classes else outputs)
        )
        # Keras's own losses take the mean over the outputs, and its squared error has no half.
        match hypothesis.likelihood:
            case "one-vs-rest":
                one_hot = ops.cast(
                    ops.equal(labels, ops.arange(outputs, dtype=logits.dtype)), logits.dtype
                )
                return (
                    ops.mean(ops.binary_crossentropy(one_hot, logits, from_logits=True)) * outputs
                )
            case "hinge":
                return ops.mean(ops.relu(1 - (2 * labels - 1) * logits))
            case "squared-error":
                return ops.mean(keras.losses.mean_squared_error(labels, ops.sigmoid(logits))) / 2
            case "gaussian":
                return ops.mean(keras.losses.mean_squared_error(labels, logits)) * (outputs / 2)
        raise NotApplicableError(f"it has no {hypothesis.likelihood} likelihood")

    return loss


def use_dtype(dtype: str) -> None:
    """Keras takes its dtype from global state, when it builds and again when it traces."""
    keras.config.set_floatx(dtype)
    keras.config.set_dtype_policy(dtype)


def in_dtype(dtype: str, function: Callable[[], _Result]) -> Callable[[], _Result]:
    def call() -> _Result:
        use_dtype(dtype)
        return function()

    return call


def require_dtype(dtype: str) -> None:
    """Before its x64 mode, Keras had float64 on TensorFlow alone."""
    use_dtype(dtype)
    computed = keras.backend.standardize_dtype(keras.layers.Dense(1)(ops.ones((1, 1))).dtype)
    if computed != dtype:
        raise NotApplicableError(
            f"Keras {keras.__version__} has no {dtype} on {keras.backend.backend()}: its Dense "
            f"layer returns {computed}. Upgrade it, or use --dtype {computed}"
        )


class NarrowDense(keras.layers.Dense):
    """Dense, with its product in a form that compilers fuse and vectorise along the rows."""

    def call(self, inputs: Any) -> Any:
        products = self.kernel[:, :, None] * ops.transpose(inputs)[:, None, :]
        return self.activation(ops.transpose(ops.sum(products, axis=0) + self.bias[:, None]))
