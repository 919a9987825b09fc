"""Compute each likelihood's loss and its derivatives, from explicit formulas.

`z` is the last layer's output, shaped (outputs, rows), and `y` is the response.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, log_expit

from samefit.hypothesis import Array


class Bernoulli:
    """The cross-entropy of one sigmoid output. It is also the base of the other likelihoods.

    Attributes:
        has_kink: Whether the loss's derivative jumps anywhere.
    """

    has_kink = False

    def losses(self, z: Array, y: Array) -> Array:
        """Return each row's loss."""
        return -log_expit((2 * y - 1) * z[0])

    def residuals(self, z: Array, y: Array) -> Array:
        """Return the derivative of each row's loss with respect to `z`."""
        return expit(z) - y

    def root_covariance(self, z: Array) -> Iterator[Array]:
        """Yield residuals whose outer products add up to the expected curvature of the loss."""
        root_odds = np.exp(-np.abs(z) / 2)
        yield root_odds / (1 + root_odds**2)

    def predictions(self, z: Array) -> Array:
        """Return the probability of each class, or the mean of each numeric output."""
        return np.vstack([expit(-z), expit(z)])


class Categorical(Bernoulli):
    """The cross-entropy of a softmax over the classes."""

    def losses(self, z: Array, y: Array) -> Array:
        return -_log_softmax(z)[y, np.arange(len(y))]

    def residuals(self, z: Array, y: Array) -> Array:
        residuals = self.predictions(z)
        residuals[y, np.arange(len(y))] -= 1
        return residuals

    def root_covariance(self, z: Array) -> Iterator[Array]:
        chances = self.predictions(z)
        for one_hot, chance in zip(np.eye(len(z)), chances, strict=True):
            yield np.sqrt(chance) * (chances - one_hot[:, None])

    def predictions(self, z: Array) -> Array:
        return np.exp(_log_softmax(z))


class OneVsRest(Bernoulli):
    """The sum of one Bernoulli cross-entropy for each class."""

    def losses(self, z: Array, y: Array) -> Array:
        return -log_expit(np.where(_one_hot(z, y), z, -z)).sum(axis=0)

    def residuals(self, z: Array, y: Array) -> Array:
        return expit(z) - _one_hot(z, y)

    def root_covariance(self, z: Array) -> Iterator[Array]:
        return (one_hot[:, None] * np.sqrt(expit(z) * expit(-z)) for one_hot in np.eye(len(z)))

    def predictions(self, z: Array) -> Array:
        """Return each class's sigmoid, scaled so that a row's add up to 1."""
        return np.exp(_log_softmax(log_expit(z)))


class Gaussian(Bernoulli):
    """Half the squared error of a numeric response: a normal likelihood with a variance of 1."""

    def losses(self, z: Array, y: Array) -> Array:
        return np.square(z - y.T).sum(axis=0) / 2

    def residuals(self, z: Array, y: Array) -> Array:
        return z - y.T

    def root_covariance(self, z: Array) -> Iterator[Array]:
        return (one_hot[:, None] * np.ones_like(z) for one_hot in np.eye(len(z)))

    def predictions(self, z: Array) -> Array:
        return z


class SquaredError(Bernoulli):
    """Half the squared difference between a sigmoid output and a label of 0 or 1."""

    def losses(self, z: Array, y: Array) -> Array:
        return np.square(expit(z[0]) - y) / 2

    def residuals(self, z: Array, y: Array) -> Array:
        return (expit(z) - y) * expit(z) * expit(-z)


class Hinge(Bernoulli):
    """The hinge loss. It gives no probabilities, so a score's sigmoid stands in for one."""

    has_kink = True

    def losses(self, z: Array, y: Array) -> Array:
        return np.maximum(0, 1 - (2 * y - 1) * z[0])

    def residuals(self, z: Array, y: Array) -> Array:
        return np.where((2 * y - 1) * z < 1, 1.0 - 2 * y, 0)


def _one_hot(z: Array, y: Array) -> Array:
    return y == np.arange(len(z))[:, None]


def _log_softmax(z: Array) -> Array:
    shifted: Array = z - z.max(axis=0)
    shifted -= np.log(np.exp(shifted).sum(axis=0))
    return shifted


LIKELIHOODS = {
    "bernoulli": Bernoulli(),
    "categorical": Categorical(),
    "one-vs-rest": OneVsRest(),
    "gaussian": Gaussian(),
    "squared-error": SquaredError(),
    "hinge": Hinge(),
}
