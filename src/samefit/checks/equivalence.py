"""Equivalence: on rows that neither has seen, a fit predicts as the reference's does."""

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.reference.network import deviance_and_accuracy, probabilities
from samefit.study import Data

NAME = "equivalence"

# Below the sampling error of a fit on 100,000 rows, which moves probabilities by about 0.003.
MARGIN = 0.001


def check_equivalence(
    hypothesis: Hypothesis, weights: Array, expected: Array, data: Data, margin: float
) -> Check:
    chances = probabilities(hypothesis, weights, data.x)
    deviance, accuracy = deviance_and_accuracy(hypothesis, weights, data)
    expected_deviance, expected_accuracy = deviance_and_accuracy(hypothesis, expected, data)
    gaps = {
        "probability": float(np.abs(chances - probabilities(hypothesis, expected, data.x)).max()),
        "accuracy": abs(accuracy - expected_accuracy),
        "relative_deviance": abs(deviance / expected_deviance - 1),
    }
    listed = ", ".join(f"{name.replace('_', ' ')} {gap:.2g}" for name, gap in gaps.items())
    detail = f"gaps to the reference on {len(data.y):,} further rows: {listed} (limit {margin:.2g})"
    return within_limits(NAME, detail, gaps, dict.fromkeys(gaps, margin))
