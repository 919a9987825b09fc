"""`model.fit` with `steps_per_epoch`. Keras 3.6.0 trains nothing in every second epoch.

samefit compare "keras==3.7.0 jax==0.4.35" "keras==3.6.0 jax==0.4.35" --rows 1e4 \\
    --impl examples/upgrades/keras_epochs.py:fit
"""

import os

os.environ["KERAS_BACKEND"] = "jax"

import keras


class Batches(keras.utils.PyDataset):
    def __init__(self, problem, steps):
        super().__init__()
        self.problem, self.steps, self.epoch = problem, steps, 0

    def __len__(self):
        return self.steps

    def __getitem__(self, step):
        rows = self.problem.batches[self.epoch * self.steps + step]
        return self.problem.x[rows], self.problem.y[rows]


def fit(problem):
    steps = -(-len(problem.y) // problem.recipe.batch_size)
    batches = Batches(problem, steps)
    model = keras.Sequential([keras.Input(problem.x.shape[1:]), keras.layers.Dense(1)])
    model.compile(
        keras.optimizers.SGD(problem.recipe.learning_rate),
        keras.losses.BinaryCrossentropy(from_logits=True),
    )
    model.train_on_batch(*batches[0])  # Or 3.6.0 would also lose a batch to building the model.
    model.set_weights(problem.weights)
    follow = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda epoch, _: setattr(batches, "epoch", epoch)
    )
    model.fit(
        batches,
        epochs=len(problem.batches) // steps,
        steps_per_epoch=steps,
        shuffle=False,
        callbacks=[follow],
        verbose=0,
    )
    return model.get_weights()
