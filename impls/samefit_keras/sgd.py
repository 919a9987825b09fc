"""SGD in Keras: `model.fit` (stock), or the same parts in one XLA-compiled loop (tuned)."""

import keras
import numpy as np
import tensorflow as tf

from samefit.hypothesis import Array, Hypothesis, pack
from samefit.study import Recipe
from samefit_keras.model import build_loss, build_model


class StockTrainer:
    def __init__(self, hypothesis: Hypothesis, recipe: Recipe, **compile_options: object) -> None:
        self.model = build_model(hypothesis, tuned=False)
        loss = build_loss(hypothesis, tuned=False)
        self.model.compile(keras.optimizers.SGD(recipe.learning_rate), loss, **compile_options)
        self._batch_size = recipe.batch_size

    def fit(self, weights: list[tf.Tensor], x: tf.Tensor, y: tf.Tensor, order: Array) -> Array:
        """The packed weights after each epoch."""

        def batches(rows: tf.Tensor) -> tf.data.Dataset:
            shuffled = tf.gather(x, rows), tf.gather(y, rows)
            return tf.data.Dataset.from_tensors(shuffled).rebatch(self._batch_size)

        path = []
        record = keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: path.append(pack(self.model.get_weights()))
        )
        self.model.set_weights(weights)
        self.model.fit(
            tf.data.Dataset.from_tensor_slices(order).flat_map(batches).prefetch(tf.data.AUTOTUNE),
            epochs=len(order),
            steps_per_epoch=-(-order.shape[1] // self._batch_size),
            shuffle=False,
            callbacks=[record],
            verbose=0,
        )
        return np.array(path)


class TunedTrainer:
    def __init__(self, hypothesis: Hypothesis, recipe: Recipe) -> None:
        self.model = build_model(hypothesis, tuned=True)
        self._loss = build_loss(hypothesis, tuned=True)
        self._optimiser = keras.optimizers.SGD(recipe.learning_rate)
        self._optimiser.build(self.model.trainable_variables)

    @tf.function(jit_compile=True)
    def fit(
        self, weights: list[tf.Tensor], x: tf.Tensor, y: tf.Tensor, blocks: list[tf.Tensor]
    ) -> tf.Tensor:
        """The packed weights after each epoch."""
        variables = self.model.trainable_variables
        for variable, start in zip(variables, weights, strict=True):
            variable.assign(start)
        epochs = len(blocks[0])
        path = tf.TensorArray(x.dtype, epochs)
        for epoch in tf.range(epochs):
            for block in blocks:
                # One large gather overlaps its cache misses, and lays each batch out by feature.
                by_feature = tf.transpose(tf.gather(x, block[epoch]), (0, 2, 1))
                labels = tf.gather(y, block[epoch])
                for step in tf.range(len(labels)):
                    with tf.GradientTape() as tape:
                        logits = self.model(tf.transpose(by_feature[step]))
                        loss = self._loss(labels[step], logits)
                    self._optimiser.apply(tape.gradient(loss, variables), variables)
            path = path.write(epoch, tf.concat([tf.reshape(v, [-1]) for v in variables], axis=0))
        return path.stack()
