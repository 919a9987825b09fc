"""A fitted model. What takes a pass over the rows is worked out when it is first asked for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from samefit.errors import ExitStatus
from samefit.tables import scores
from samefit.tables.arrays import Array
from samefit.tables.families import BINOMIAL, GAUSSIAN, MULTINOMIAL, probabilities

if TYPE_CHECKING:
    from samefit.records.blocks import Block
    from samefit.tables.agreement import Agreement
    from samefit.tables.glm import Optimum
    from samefit.tables.holdout import Holdout
    from samefit.tables.network import Network
    from samefit.tables.sample import Sample

_NORMAL_95 = 1.959963984540054


class FittedModel:
    """What a `Fit` and a `BayesianFit` share: how they predict, and how they are printed."""

    sample: Sample
    threshold: float

    def logits_at(self, x: Array) -> Array:
        """Return the logits of some rows of the sample's terms, shaped (outputs, rows)."""
        raise NotImplementedError

    def blocks(self) -> Iterable[Block]:
        """Describe the fit in words and tables."""
        raise NotImplementedError

    def predict(self, data: Any) -> Any:
        """Return a frame of each class's probability and the `predicted` one, or a gaussian mean.

        `data` is like that of the fit, without need of the response. A row with a gap is empty.
        """
        import pandas as pd

        logits, classes = self.logits_at(self.sample.encode(data)), self.sample.response.classes
        index = data.index if hasattr(data, "iloc") else None
        if not classes:
            return pd.DataFrame({"predicted": logits[0]}, index)
        frame = pd.DataFrame(probabilities(logits).T, index, [f"P({it})" for it in classes])
        places = np.where(np.isnan(logits[0]), -1, scores.predicted_classes(logits, self.threshold))
        return frame.assign(predicted=pd.Categorical.from_codes(places, classes))

    def __repr__(self) -> str:
        from samefit.records.blocks import as_text

        return as_text(self.blocks())

    def _repr_html_(self) -> str:
        from samefit.records.blocks import as_html

        return as_html(self.blocks())


class Fit(FittedModel):
    """`estimate` and `std_error` follow `terms`, with NaN for an aliased one.

    For a multinomial model they have one line for each of `classes[1:]`.
    """

    holdout: Holdout | None = None
    network: Network | None = None
    agreement: tuple[Agreement, ...] = ()

    def __init__(
        self, sample: Sample, optimum: Optimum, formula: str | None, l2: float, threshold: float
    ) -> None:
        self.sample, self.optimum, self._response = sample, optimum, sample.response
        self.formula, self.l2, self.threshold = formula, l2, threshold
        self.family, self.classes = sample.response.family.name, list(sample.response.classes)
        self.positive = self.classes[1] if sample.response.family is BINOMIAL else None
        self.terms, self.notes = sample.all_terms, list(sample.notes)
        self.rows_used, self.rows_dropped = len(sample.x), sample.rows_dropped
        self.iterations = optimum.iterations

        design = optimum.design
        kept = [0] * design.intercept + (design.kept + design.intercept).tolist()
        self.aliased = design.aliased_among(sample.terms)
        to_terms = design.to_terms
        estimate, std_error = np.full((2, len(optimum.theta), len(self.terms)), np.nan)
        estimate[:, kept] = optimum.theta @ to_terms.T
        roots = to_terms @ optimum.root.reshape(len(optimum.theta), design.size, -1)
        std_error[:, kept] = np.hypot.reduce(roots, axis=-1, initial=0)  # Squares could overflow.
        several = sample.response.family is MULTINOMIAL
        self.estimate, self.std_error = (
            (estimate, std_error) if several else (estimate[0], std_error[0])
        )
        self.df_null = None if several else self.rows_used - design.intercept
        self.df_residual = None if several else self.rows_used - design.size

    @property
    def statistic(self) -> Array:
        """z, or t for a gaussian model."""
        with np.errstate(all="ignore"):
            return self.estimate / self.std_error

    @property
    def p_value(self) -> Array:
        from scipy.special import ndtr, stdtr

        tail = -np.abs(self.statistic)
        return 2 * (
            stdtr(self.df_residual, tail) if self._response.family is GAUSSIAN else ndtr(tail)
        )

    @property
    def odds_ratio(self) -> Array | None:
        """With the ends of its 95% Wald interval: shaped as `estimate`, and then 3."""
        if self._response.family is GAUSSIAN:
            return None
        with np.errstate(over="ignore"):
            return np.exp(
                self.estimate[..., None] + self.std_error[..., None] * [0, -_NORMAL_95, _NORMAL_95]
            )

    @cached_property
    def deviance(self) -> float:
        return self._response.deviance(self.optimum.logits)

    @cached_property
    def null_deviance(self) -> float:
        response, null = self._response, np.zeros((self._response.outputs, 1))
        if self.sample.intercept and response.family is GAUSSIAN:
            null += np.average(response.y, weights=response.weights)
        elif self.sample.intercept:
            totals = np.array([response.counts(it).sum() for it in range(len(self.classes))])
            null[:, 0] = np.log(totals[1:] / totals[0])
        return response.deviance(np.broadcast_to(null, self.optimum.logits.shape))

    @cached_property
    def aic(self) -> float:
        response, count = self._response, self.optimum.theta.size
        if response.family is GAUSSIAN:
            spread = (
                math.log(2 * math.pi * self.deviance / self.rows_used)
                if self.deviance
                else -math.inf
            )
            precisions = 0 if response.weights is None else np.log(response.weights).sum()
            return float(self.rows_used * (spread + 1) - precisions + 2 * (count + 1))
        saturated = response.ways
        if response.y.dtype.kind == "f":
            for label, share in enumerate([1 - response.y, response.y]):
                saturated += response.counts(label) @ np.log(np.where(share > 0, share, 1))
        return float(self.deviance - 2 * saturated + 2 * count)

    @cached_property
    def residual_quantiles(self) -> list[float] | None:
        """Of the deviance residuals: the least, the three quartiles and the greatest."""
        response, logits = self._response, self.optimum.logits
        if response.family is MULTINOMIAL:
            return None
        with np.errstate(over="ignore"):
            signs = -response.residuals(response.family.means(logits))[0]
        residuals = np.copysign(np.sqrt(response.deviances(logits)), signs)
        return np.quantile(residuals, [0, 0.25, 0.5, 0.75, 1], overwrite_input=True).tolist()

    @cached_property
    def confusion(self) -> Array | None:
        return (
            scores.confusion(self._response, self.optimum.logits, self.threshold)
            if self.classes
            else None
        )

    @property
    def accuracy(self) -> float | None:
        return (
            None if self.confusion is None else float(self.confusion.trace() / self.confusion.sum())
        )

    @cached_property
    def auc(self) -> float | None:
        return scores.auc(self._response, self.optimum.logits) if self.classes else None

    @property
    def exit_status(self) -> ExitStatus:
        from samefit.records.record import outcome_of

        return outcome_of({it.status for it in self.agreement}) if self.agreement else ExitStatus.OK

    def probabilities(self, data: Any) -> Array:
        """Of each class, shaped (classes, rows)."""
        return probabilities(self.logits_at(self.sample.encode(data)))

    def logits_at(self, x: Array) -> Array:
        return self.network.logits(x) if self.network else self.optimum.logits_at(x)

    def to_dict(self) -> dict[str, Any]:
        from samefit.tables.document import document_of

        return document_of(self)

    def blocks(self) -> Iterable[Block]:
        from samefit.tables.summary import blocks_of

        return blocks_of(self)
