"""Equivalence: on rows that neither has seen, a fit predicts as the reference's does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from samefit.checks.check import Check, within_limits
from samefit.hypothesis import Array, Hypothesis
from samefit.reference.network import accuracy, deviance, probabilities
from samefit.study import Data

NAME = "equivalence"

# Below the sampling error of a fit on 100,000 rows, which moves probabilities by about 0.003.
MARGIN = 0.001


def check_equivalence(
    hypothesis: Hypothesis, weights: Array, expected: Array, data: Data, margin: float
) -> Check:
    def ours_and_theirs(measure: Callable[..., Any], rows: object) -> list[Any]:
        return [measure(hypothesis, each, rows) for each in (weights, expected)]

    gaps = {
        "probability": float(np.abs(np.subtract(*ours_and_theirs(probabilities, data.x))).max()),
        "accuracy": float(abs(np.subtract(*ours_and_theirs(accuracy, data)))),
        "relative_deviance": float(abs(np.divide(*ours_and_theirs(deviance, data)) - 1)),
    }
    listed = ", ".join(f"{name.replace('_', ' ')} {gap:.2g}" for name, gap in gaps.items())
    detail = f"gaps to the reference on {len(data.y):,} further rows: {listed} (limit {margin:.2g})"
    return within_limits(NAME, detail, gaps, dict.fromkeys(gaps, margin))
