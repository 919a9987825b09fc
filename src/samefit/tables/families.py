"""The three likelihoods, each with its canonical link.

`logits` is (outputs, rows): one line for binomial and gaussian, and one for each class after the
first for multinomial. `y` is a share of successes, a number, or a class index.
"""

import numpy as np

from samefit.tables.arrays import Array


class Family:
    name: str

    def means(self, logits: Array) -> Array:
        raise NotImplementedError

    def targets(self, y: Array, outputs: int) -> Array:
        """What the means estimate."""
        return y[None]

    def deviances(self, logits: Array, y: Array) -> Array:
        """Of each row, at a weight of 1."""
        raise NotImplementedError

    def root_weights(self, means: Array, weights: Array | None) -> Array | float:
        """What each row's terms are multiplied by, before `information`."""
        return 1.0 if weights is None else np.sqrt(weights)

    def information(self, means: Array, columns: Array) -> Array:
        """Of the coefficients, output by output. `columns` is (terms, rows)."""
        return columns @ columns.T


class Gaussian(Family):
    name = "gaussian"

    def means(self, logits: Array) -> Array:
        return logits

    def deviances(self, logits: Array, y: Array) -> Array:
        return (logits[0] - y) ** 2


class Binomial(Family):
    name = "binomial"

    def means(self, logits: Array) -> Array:
        odds_against = np.exp(-logits)
        odds_against += 1
        return np.reciprocal(odds_against, out=odds_against)

    def deviances(self, logits: Array, y: Array) -> Array:
        losses = np.log1p(np.exp(-np.abs(logits[0]))) + ((logits[0] > 0) - y * 1.0) * logits[0]
        if y.dtype.kind == "f":  # A share between 0 and 1 cannot be fitted with no loss.
            for share in (y, 1 - y):
                losses += share * np.log(np.where(share > 0, share, 1))
        return 2 * np.maximum(losses, 0)

    def root_weights(self, means: Array, weights: Array | None) -> Array:
        variances = means[0] * (1 - means[0])
        return np.sqrt(variances if weights is None else variances * weights)


class Multinomial(Family):
    name = "multinomial"

    def means(self, logits: Array) -> Array:
        top = np.maximum(logits.max(axis=0), 0)
        odds = np.exp(logits - top)
        odds /= odds.sum(axis=0) + np.exp(-top)
        return odds

    def targets(self, y: Array, outputs: int) -> Array:
        return y == np.arange(1, outputs + 1, dtype=y.dtype)[:, None]

    def deviances(self, logits: Array, y: Array) -> Array:
        shifted = with_baseline(logits)
        shifted -= shifted.max(axis=0)
        return 2 * (np.log(np.exp(shifted).sum(axis=0)) - shifted[y, np.arange(len(y))])

    def information(self, means: Array, columns: Array) -> Array:
        """A class's own block is summed over its rivals, since p - p² would lose digits."""
        columns, (terms, rows) = np.ascontiguousarray(columns), columns.shape
        chances = np.vstack([1 - means.sum(axis=0), means]).astype(columns.dtype)
        by_class = (chances[:, None] * columns).reshape(-1, rows)
        pairs = (by_class @ by_class.T).reshape(len(chances), terms, len(chances), terms)
        own = np.arange(len(chances))
        pairs[own, :, own] = 0
        pairs[own, :, own] = -pairs.sum(axis=2)
        return -pairs[1:, :, 1:].reshape(len(means) * terms, -1)


def with_baseline(logits: Array) -> Array:
    """One line for every class."""
    return np.vstack([np.zeros_like(logits[:1]), logits])


def probabilities(logits: Array) -> Array:
    """Of every class, shaped (classes, rows). Even a small one keeps all its digits."""
    odds = with_baseline(logits)
    odds -= odds.max(axis=0)
    np.exp(odds, out=odds)
    odds /= odds.sum(axis=0)
    return odds


BINOMIAL, MULTINOMIAL, GAUSSIAN = Binomial(), Multinomial(), Gaussian()
FAMILIES = {family.name: family for family in (BINOMIAL, MULTINOMIAL, GAUSSIAN)}
