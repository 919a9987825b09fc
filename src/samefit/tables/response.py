"""A response column, and the family that it calls for."""

import math
from typing import Any, NamedTuple

import numpy as np

from samefit.errors import TableError, require_known
from samefit.tables.arrays import Array, Rows, blocks
from samefit.tables.families import BINOMIAL, FAMILIES, GAUSSIAN, MULTINOMIAL, Family

MAX_CLASSES = 100


class Response(NamedTuple):
    """`weights` include each row's trials. `ways` is the log of the binomial coefficients."""

    name: str
    family: Family
    y: Array
    classes: tuple[str, ...] = ()
    weights: Array | None = None
    ways: float = 0.0

    @property
    def outputs(self) -> int:
        return max(1, len(self.classes) - 1)

    @property
    def total_weight(self) -> float:
        return len(self.y) if self.weights is None else float(self.weights.sum())

    def take(self, rows: Rows) -> "Response":
        weights = None if self.weights is None else self.weights[rows]
        return self._replace(y=self.y[rows], weights=weights)

    def weighted(self, by_row: Array) -> Array:
        return by_row if self.weights is None else by_row * self.weights

    def residuals(self, means: Array) -> Array:
        """The derivative of half the deviance in each logit."""
        return self.weighted(means - self.family.targets(self.y, self.outputs))

    def deviances(self, logits: Array) -> Array:
        return self.weighted(self.family.deviances(logits, self.y))

    def deviance(self, logits: Array) -> float:
        parts = blocks(len(self.y), self.outputs)
        return math.fsum(self.take(rows).deviances(logits[:, rows]).sum() for rows in parts)

    def counts(self, label: int) -> Array:
        """How many of this class each row holds."""
        if self.family is BINOMIAL:
            return self.weighted(self.y * 1.0 if label else 1.0 - self.y)
        return self.weighted((self.y == label) * 1.0)


def label_of(value: Any) -> str:
    """2.0 is the class "2"."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def of_column(
    name: str, values: Array, labels: list[Any] | None, weights: Array | None, family: str | None
) -> Response:
    """`values` are numbers, or if there are `labels`, places among them. Every label occurs."""
    if family is not None:
        require_known("family", family, FAMILIES)
    low, high = values.min().item(), values.max().item()
    if low == high:
        only = label_of(labels[0] if labels else low)
        raise TableError(
            f"{name} is {only} in every row that is used, so there is nothing to fit.",
            "one class",
            [name],
        )
    if family == "gaussian":
        if labels:
            raise TableError(
                f"a gaussian model needs numbers, and {name} holds {labels[0]!r}.",
                "not a number",
                [name],
            )
        return Response(name, GAUSSIAN, values.astype(float), weights=weights)
    is_high = values == high
    has_two = np.count_nonzero(is_high) + np.count_nonzero(values == low) == len(values)
    may_be_shares = (
        not labels
        and weights is not None
        and 0 <= low < high <= 1
        and (high - low < 1 or not has_two)
    )
    if has_two and family != "multinomial" and not (family and may_be_shares):
        return Response(
            name, BINOMIAL, is_high, tuple(map(label_of, labels or (low, high))), weights
        )
    if family == "binomial":
        if weights is None or not may_be_shares:
            raise TableError(
                f"{name} has more than two values. A binomial model takes two, or counts as "
                "`successes + failures ~ x`, or shares with their trials as --weights.",
                names=[name],
            )
        return of_counts(
            {name: values * weights, f"not {name}": (1 - values) * weights}, None, None
        )
    if not (labels or family):
        return Response(name, GAUSSIAN, values.astype(float), weights=weights)
    if labels is None:
        found, values = np.unique(values, return_inverse=True)
        labels = found.tolist()
    if len(labels) > MAX_CLASSES:
        raise TableError(
            f"{name} has {len(labels):,} classes, and the limit is {MAX_CLASSES}.",
            "too large",
            [name],
        )
    return Response(
        name, MULTINOMIAL, values.astype(np.uint8), tuple(map(label_of, labels)), weights
    )


def of_counts(columns: dict[str, Array], weights: Array | None, family: str | None) -> Response:
    """Successes, and then failures. Every row has some trial."""
    from scipy.special import gammaln  # Slow to import, and needed only here.

    if family not in (None, "binomial"):
        raise TableError(f"counts take the binomial family, not {family}.", names=columns)
    for name, counts in columns.items():
        wrong = (counts < 0) | (np.abs(counts - np.rint(counts)) > 1e-3)
        if wrong.any():
            raise TableError(
                f"{name} is a count, but holds {counts[wrong][0]:g}.", "not a count", [name]
            )
        if not counts.any():
            raise TableError(
                f"{name} is 0 in every row, so there is nothing to fit.", "one class", [name]
            )
    (positive, successes), (negative, failures) = columns.items()
    trials, repeats = successes + failures, 1 if weights is None else weights
    ways = gammaln(trials + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    name, classes = f"{positive} + {negative}", (negative, positive)
    return Response(
        name, BINOMIAL, successes / trials, classes, trials * repeats, float(np.sum(ways * repeats))
    )
