"""A small convnet in Keras. Try: KERAS_BACKEND=jax samefit run in_keras.py:workload"""

import keras
import numpy as np
from keras import layers

import samefit


def workload() -> samefit.Workload:
    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.Conv2D(16, 3),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.Flatten(),
            layers.Dropout(0.1),
            layers.Dense(10),
        ]
    )
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.AdamW(), loss)
    random = np.random.default_rng(0)
    images, labels = random.normal(size=(20, 32, 16, 16, 3)), random.integers(10, size=(20, 32))
    return samefit.Workload(model, zip(images, labels, strict=True), step=model.train_on_batch)
