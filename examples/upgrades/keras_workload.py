"""`model.fit` with `steps_per_epoch`. Keras 3.6.0 trains nothing in every second epoch.

samefit compare keras==3.7.0 keras==3.6.0 examples/upgrades/keras_workload.py:workload
"""

import keras
import numpy as np

import samefit


def workload() -> samefit.Workload:
    model = keras.Sequential(
        [keras.Input((8,)), keras.layers.Dense(16, "tanh"), keras.layers.Dense(1)]
    )
    model.compile("sgd", "mse")

    def step(x, y):
        fitted = model.fit(x, y, batch_size=16, epochs=2, steps_per_epoch=4, verbose=0)
        return fitted.history["loss"][0]

    features = np.random.default_rng(0).normal(size=(3, 64, 8))
    return samefit.Workload(model, [(x, x.sum(1)) for x in features], step=step)
