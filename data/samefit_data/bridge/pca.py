"""A linear autoencoder finds the subspace of the leading principal components."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy.linalg import subspace_angles

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.oracles.dense.reference import network
from samefit.study import Data, Recipe, Study

_SPREADS, _KEPT = np.array([2, 1.5, 1.1, 0.6, 0.5, 0.45, 0.4, 0.35]), 3
# SGD's own jitter leaves about a quarter of each.
_DEGREES, _EXCESS = 1.0, 0.005


class _SpansThePrincipalSubspace(Claim):
    statement = "A linear autoencoder spans PCA's subspace, and reaches its reconstruction error."

    @cached_property
    def _pca(self) -> tuple[Array, float]:
        """The leading axes, and the mean squared error that they leave."""
        x = self.problem.x
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(x.T, bias=True)))
        return axes[:, -_KEPT:], variances[:-_KEPT].sum()

    def _angles(self, weights: Array) -> Array:
        decoder = self.problem.hypothesis.unpack(weights.astype(float))[2]
        return np.degrees(subspace_angles(decoder.T, self._pca[0]))

    def _error(self, weights: Array) -> float:
        x = self.problem.x
        return network.deviance(self.problem.hypothesis, weights.astype(float), Data(x, x)) / len(x)

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        weights = answer.path[-1]
        angles = self._angles(weights)  # A decoder of lower rank has fewer.
        return {
            "largest_principal_angle_in_degrees": (
                angles.max() if len(angles) == _KEPT else 90,
                _DEGREES,
            ),
            "excess_reconstruction_error": (self._error(weights) / self._pca[1] - 1, _EXCESS),
        }

    def figures(self, answer: Answer) -> list[Figure]:
        path = np.vstack([self.problem.start, answer.path])
        epochs, angles = np.arange(len(path)), np.array([self._angles(it) for it in path])
        by_angle = [Line.of(f"angle {it + 1}", epochs, angles[:, it]) for it in range(_KEPT)]
        errors = [
            Line.of("the autoencoder", epochs, [self._error(it) for it in path]),
            Line.of("PCA", epochs[[0, -1]], [self._pca[1]] * 2, "dashes"),
        ]
        caption = (
            "Any basis of that subspace does as well, so the weights themselves are not identified."
        )
        return [
            Figure(
                "Principal angles to PCA's subspace", "epoch", "degrees", by_angle, True, caption
            ),
            Figure("Reconstruction error", "epoch", "mean squared error", errors, True),
        ]


def _draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
    random = np.random.RandomState(seed)
    # A reflection turns the axes by arithmetic alone, so every machine gets the same rows.
    normal = random.standard_normal(len(_SPREADS))
    for size in sizes:
        x = random.standard_normal((size, len(_SPREADS))) * _SPREADS
        x += 0.2 - 2 * np.outer((x * normal).sum(axis=1), normal) / np.square(normal).sum()
        yield Data(x, x)


STUDY = Study(
    summary="A linear autoencoder: eight correlated features through three units, and back",
    hypothesis=Hypothesis(len(_SPREADS), (Layer(_KEPT), Layer(len(_SPREADS))), "gaussian"),
    recipe=Recipe(learning_rate=0.03, batch_size=1000, epochs=20),
    draw=_draw,
    terms=(),
    truth=None,
    seed=1,
    methods=("sgd",),
    claim=_SpansThePrincipalSubspace,
)
