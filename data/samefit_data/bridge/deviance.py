"""Cross-entropy, deviance and KL divergence are one quantity."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, rel_entr

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array
from samefit.tables.families import BINOMIAL
from samefit_data import binary

_ROUNDINGS = 100  # A mean over many rows gathers some.


class _IsTheDeviance(Claim):
    statement = (
        "The framework's own cross-entropy, times 2n, equals the deviance, and twice the summed "
        "KL divergence."
    )

    def _deviance_and_divergence(self, weights: Array) -> tuple[float, float]:
        y, logits = self.problem.y, np.polyval(weights.astype(float), self.problem.x[:, 0])
        divergences = rel_entr(y, expit(logits)) + rel_entr(1 - y, expit(-logits))
        return BINOMIAL.deviances(logits[None], y).sum(), 2 * divergences.sum()

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        if (loss := answer.own_loss()) is None:
            return {}
        scaled, limit = (
            2 * len(self.problem.y) * loss,
            _ROUNDINGS * float(np.finfo(answer.path.dtype).eps),
        )
        deviance, divergence = self._deviance_and_divergence(answer.path[-1])
        return {
            "relative_gap_to_the_deviance": (abs(scaled / deviance - 1), limit),
            "relative_gap_to_twice_the_divergence": (abs(scaled / divergence - 1), limit),
        }

    def figures(self, answer: Answer) -> list[Figure]:
        slope, bias = answer.path[-1]
        slopes = slope * np.linspace(0.5, 1.5, 15)
        deviances, divergences = np.transpose(
            [self._deviance_and_divergence(np.array([it, bias])) for it in slopes]
        )
        lines = [
            Line.of("deviance", slopes, deviances),
            Line.of("twice the summed KL", slopes, divergences, "points"),
        ]
        caption = (
            f"At the fit, the deviance is {deviances[7]:,.2f}: a mean cross-entropy of "
            f"{deviances[7] / 2 / len(self.problem.y):.6f}."
        )
        return [
            Figure("One curve, as the weight varies", "weight", "deviance", lines, caption=caption)
        ]


STUDY = replace(binary.DEVIANCE, claim=_IsTheDeviance)
