"""Equivalence: on rows that neither has seen, a fit predicts as the reference's does."""

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.reference import network
from samefit.study import Data

NAME = "equivalence"

# Below the sampling error of a fit on 100,000 rows, which moves probabilities by about 0.003.
MARGIN = 0.001
TF32_MARGIN = 0.005  # TF32's own rounding can use up the whole of the usual one.


class Predictions:
    """Of some weights, on some rows."""

    def __init__(self, hypothesis: Hypothesis, weights: Array, data: Data) -> None:
        self.rows = len(data.y)
        self.values = network.predictions(hypothesis, weights, data.x)
        self.accuracy = network.accuracy(hypothesis, weights, data)
        self.deviance = network.deviance(hypothesis, weights, data)


def check_equivalence(ours: Predictions, expected: Predictions, margin: float) -> Check:
    largest = float(np.abs(ours.values - expected.values).max())
    if ours.accuracy is None or expected.accuracy is None:
        gaps = {"prediction": largest}
    else:
        gaps = {"probability": largest, "accuracy": abs(ours.accuracy - expected.accuracy)}
    gaps["relative_deviance"] = float(abs(np.divide(ours.deviance, expected.deviance) - 1))
    listed = ", ".join(f"{name.replace('_', ' ')} {gap:.2g}" for name, gap in gaps.items())
    detail = f"gaps to the reference on {ours.rows:,} further rows: {listed} (limit {margin:.2g})"
    return within_limits(NAME, detail, gaps, dict.fromkeys(gaps, margin))
