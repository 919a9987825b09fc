"""A hypothesis as a Keras model and loss. Both compute in `keras.config.floatx()`."""

from collections.abc import Callable

import keras
import tensorflow as tf

from samefit.hypothesis import Hypothesis

Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def build_model(hypothesis: Hypothesis, *, tuned: bool) -> keras.Model:
    model = keras.Sequential([keras.Input((hypothesis.features,))])
    for layer, (inputs, _) in zip(hypothesis.layers, hypothesis.shapes[::2], strict=True):
        dense = NarrowDense if tuned and layer.is_narrow(inputs) else keras.layers.Dense
        model.add(dense(layer.units, layer.activation, kernel_initializer="zeros"))
    return model


def build_loss(hypothesis: Hypothesis, *, tuned: bool) -> Loss:
    """`loss(labels, logits)`: the mean over the rows."""
    if hypothesis.likelihood == "bernoulli":
        return keras.losses.BinaryCrossentropy(from_logits=True)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return _with_softmax_derivative(loss) if tuned else loss


class NarrowDense(keras.layers.Dense):
    """Dense, with its product in a form that XLA fuses and vectorises along the rows."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        products = self.kernel[:, :, None] * tf.transpose(inputs)[:, None, :]
        return self.activation(tf.transpose(tf.reduce_sum(products, axis=0) + self.bias[:, None]))


def _with_softmax_derivative(loss: Loss) -> Loss:
    """TensorFlow's own derivative runs along the few classes, which does not vectorise."""

    def tuned_loss(labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def of_logits(logits: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
            def derivative(upstream: tf.Tensor) -> tf.Tensor:
                rows, classes = logits.shape
                by_class = tf.transpose(logits)
                odds = tf.exp(by_class - tf.stop_gradient(tf.reduce_max(by_class, axis=0)))
                one_hot = tf.one_hot(labels, classes, axis=0, dtype=logits.dtype)
                residuals = odds * (1 / tf.reduce_sum(odds, axis=0)) - one_hot
                return tf.transpose(residuals * (upstream / rows))

            return loss(labels, logits), derivative

        return of_logits(logits)

    return tuned_loss
