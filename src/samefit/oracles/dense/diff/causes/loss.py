"""Faults in the loss and its gradient."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, softmax

from samefit.hypothesis import Array, Hypothesis
from samefit.oracles.dense.diff import precision
from samefit.oracles.dense.diff.altered import Theory, exactly
from samefit.oracles.dense.diff.causes.catalogue import OTHER_LOSS, cause
from samefit.oracles.dense.diff.window import Window
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.oracles.dense.reference.network import Residuals, residuals


@cause(
    "sum-not-mean",
    "Divide the loss by the number of rows in each batch.",
    torch='Leave the loss at reduction="mean".',
    keras='Leave the loss at reduction="sum_over_batch_size".',
    jax="optax's losses give one value for each row: take .mean().",
)
def _sum_not_mean(window: Window) -> Iterator[Theory]:
    size = window.problem.recipe.batch_size
    yield exactly(
        "the loss is summed over the batch, not averaged",
        gradient=lambda gradient, at: gradient * at.batch_rows,
    )
    yield exactly(
        f"the loss is summed and divided by {size:,}, even for a short batch",
        gradient=lambda gradient, at: gradient * at.batch_rows / size,
    )


@cause(
    "stale-gradient",
    "Start each step's gradient from zero.",
    torch="Call optimizer.zero_grad() before each backward().",
)
def _stale_gradient(window: Window) -> Iterator[Theory]:
    yield exactly(
        "the gradient is never zeroed, so each step adds to all those before it",
        gradient=lambda gradient, at: gradient + at.last_gradient,
    )


@cause(
    "double-activation",
    "Give the loss the last layer's raw output.",
    torch="BCEWithLogitsLoss and CrossEntropyLoss apply the sigmoid or softmax themselves.",
    keras="With from_logits=True, the last Dense layer takes no activation.",
    jax="optax's cross-entropies apply the sigmoid or softmax themselves.",
)
def _double_activation(window: Window) -> Iterator[Theory]:
    def after_sigmoid(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        chances = expit(logits)
        return residuals(hypothesis, chances, y) * chances * (1 - chances)

    def after_softmax(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        chances = softmax(logits, axis=0)
        outer = residuals(hypothesis, chances, y)
        return chances * (outer - (chances * outer).sum(axis=0))

    yield exactly("a sigmoid comes before a loss that takes logits", loss=after_sigmoid)
    if window.problem.hypothesis.likelihood == "categorical":
        yield exactly("a softmax comes before a loss that takes logits", loss=after_softmax)


@cause(
    "broadcast",
    "Give the outputs and the labels one shape, as with logits[:, 0] or y[:, None].",
    jax='jax.numpy_rank_promotion("raise") turns this into an error.',
)
def _broadcast(window: Window) -> Iterator[Theory]:
    def against_every_label(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        labels = np.unique(y)
        each = [residuals(hypothesis, logits, np.full_like(y, label)) for label in labels]
        return np.average(each, axis=0, weights=np.bincount(y)[labels])

    words = "shapes (n, 1) and (n,) broadcast to (n, n), so each row meets every row's label"

    def against_the_mean(hypothesis: Hypothesis, outputs: Array, y: Array) -> Array:
        return residuals(hypothesis, outputs, np.broadcast_to(y.mean(axis=0), y.shape))

    loss = against_every_label if window.problem.hypothesis.classes else against_the_mean
    yield exactly(words, loss=loss)
    yield exactly(words, loss=loss, gradient=lambda gradient, at: gradient * at.batch_rows)


@cause(
    "precision",
    "Compute in the dtype of problem.x throughout.",
    torch='Remove autocast and half(), and call torch.set_float32_matmul_precision("highest").',
    keras="Remove the mixed-precision policy, and switch off TensorFlow's "
    "tensor_float_32_execution.",
    jax="Remove casts to 16 bits, and set JAX_DEFAULT_MATMUL_PRECISION=highest.",
)
def _precision(window: Window) -> Iterator[Theory]:
    for name, place, change in precision.emulations(window.trace.dtype):
        yield exactly(f"it rounds {place} to {name}", **vars(change))


@cause(
    OTHER_LOSS,
    "The loss is each row's cross-entropy from logits, or half its squared error, summed over "
    "outputs and averaged over rows.",
    torch="BCEWithLogitsLoss does not saturate as BCELoss does; MSELoss is not halved; and both "
    "average over outputs too.",
    keras="Give the loss from_logits=True; MeanSquaredError is not halved, and averages over "
    "outputs too.",
)
def _other_loss(window: Window) -> Iterator[Theory]:
    likelihood, dtype = window.problem.hypothesis.likelihood, window.trace.dtype
    outputs = window.problem.hypothesis.layers[-1].units

    def scaled(words: str, factor: float, by: Residuals = residuals) -> Theory:
        return exactly(words, loss=lambda *given: factor * by(*given))

    def squared(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        return LIKELIHOODS["squared-error"].residuals(logits, y)

    def clipped(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        return residuals(hypothesis, logits, y) * (expit(-np.abs(logits)) > 1e-7)

    def rounded(hypothesis: Hypothesis, logits: Array, y: Array) -> Array:
        chances = expit(logits.astype(dtype))  # PyTorch divides by their variance, or by 1e-12.
        return residuals(hypothesis, logits, y) * np.minimum(1, chances * (1 - chances) / 1e-12)

    if likelihood in ("gaussian", "squared-error"):
        yield scaled("the squared error is not halved", 2)
    if outputs > 1 and likelihood == "gaussian":
        yield scaled("the squared error is not halved, and is averaged over outputs", 2 / outputs)
    if outputs > 1 and likelihood != "categorical":
        yield scaled("the loss is averaged over outputs, not summed", 1 / outputs)
    if likelihood == "bernoulli":
        for factor in (1, 2):
            yield scaled("the loss is a squared error, not cross-entropy", factor, squared)
        for loss in (clipped, rounded):
            yield exactly(
                "probabilities near 0 or 1 are clipped or rounded, which stops their gradient",
                loss=loss,
            )
