"""The derivatives that the shared solver needs, by TensorFlow's automatic differentiation."""

import tensorflow as tf

from samefit.hypothesis import Hypothesis
from samefit_keras.model import build_loss, build_model
from samefit_keras.on_tensorflow.loss import tuned_loss


class Differentiator:
    """`gradient` and `expansion` are TensorFlow graphs, which XLA compiles unless `stock`."""

    def __init__(self, hypothesis: Hypothesis, *, mode: str, sparse: bool) -> None:
        tuned, in_xla = mode == "tuned", mode != "stock"
        self.model = build_model(hypothesis, tuned=tuned)
        self._hypothesis = hypothesis
        self._loss = (tuned_loss if tuned else build_loss)(hypothesis, sparse=sparse)
        self.gradient = tf.function(self._gradient, jit_compile=in_xla, autograph=False)
        self.expansion = tf.function(self._expansion, jit_compile=in_xla, autograph=False)

    def _gradient(self, by_feature: tf.Tensor, y: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        return self._loss_and_gradient(by_feature, y, weights)[1]

    def _expansion(
        self, by_feature: tf.Tensor, y: tf.Tensor, weights: tf.Tensor, rows: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        sample = tf.gather(by_feature, rows, axis=1), tf.gather(y, rows)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            loss, gradient = self._loss_and_gradient(*sample, weights)
        return loss, gradient, tape.jacobian(gradient, weights)

    def _loss_and_gradient(
        self, by_feature: tf.Tensor, y: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        layout = zip(self._hypothesis.spans, self._hypothesis.shapes, strict=True)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            arrays = [tf.reshape(weights[span], shape) for span, shape in layout]
            logits, _ = self.model.stateless_call(arrays, [], tf.transpose(by_feature))
            loss = self._loss(y, logits)
        return loss, tape.gradient(loss, weights)
