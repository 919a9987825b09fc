"""A layer of sigmoid units is one logistic regression for each class."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import expit

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array
from samefit.tables.fitting import fit
from samefit_data.bridge.shared import binned, outputs, weight_gap
from samefit_data.softmax import SOFTMAX

_CLASSES, _FEATURES = SOFTMAX.hypothesis.classes, SOFTMAX.hypothesis.features


class _AreSeparateFits(Claim):
    statement = (
        "K sigmoid units equal K separate logistic fits, each of one class against the rest."
    )

    @cached_property
    def _separate(self) -> Array:
        x, y = self.problem.x, self.problem.y
        return np.array([fit(x=x, y=y == label).estimate for label in range(_CLASSES)])

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        return weight_gap(answer, self._separate)

    def figures(self, answer: Answer) -> list[Figure]:
        x, y = self.further
        multinomial = fit(x=self.problem.x, y=self.problem.y, family="multinomial")
        chances = {
            "one against the rest": expit(outputs(self.problem, answer, x)),
            "multinomial": multinomial.probabilities(x),
        }
        happened = (y == np.arange(_CLASSES)[:, None]).ravel()
        lines = [binned(name, it.ravel(), happened, 25) for name, it in chances.items()]
        lines.append(Line.of("perfect", [0, 1], [0, 1], "dashes"))
        ours, theirs = (np.mean(it.argmax(axis=0) == y) for it in chances.values())
        low, high = np.quantile(chances["one against the rest"].sum(axis=0), [0.05, 0.95])
        caption = (
            f"On {len(y):,} test rows, accuracy is {ours:.4f} for one against the rest and "
            f"{theirs:.4f} for the multinomial fit. But the sigmoids need not add up to 1: "
            f"nine rows in ten have a sum from {low:.2f} to {high:.2f}."
        )
        return [
            Figure(
                "Calibration, over all classes",
                "predicted probability",
                "share that happened",
                lines,
                caption=caption,
            )
        ]


STUDY = replace(
    SOFTMAX,
    summary=(
        "Five sigmoid units on softmax's rows: the wrong model, so there is no truth to recover"
    ),
    hypothesis=replace(SOFTMAX.hypothesis, likelihood="one-vs-rest"),
    terms=tuple(
        f"class {label} {term}"
        for label in range(_CLASSES)
        for term in ("bias", *(f"x{feature + 1}" for feature in range(_FEATURES)))
    ),
    truth=None,
    claim=_AreSeparateFits,
)
