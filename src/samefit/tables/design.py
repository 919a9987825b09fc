"""A model's terms in coordinates where they are uncorrelated, with mean 0 and variance 1.

There the scale and offset of a column cannot matter, and Newton's equations are well conditioned.
A fit's `theta` is (outputs, size), in those coordinates.
"""

from typing import Any, NamedTuple

import numpy as np

from samefit.solver import sample_of
from samefit.tables.arrays import Array, Rows, blocks
from samefit.tables.passes import Terms, summed
from samefit.tables.sample import Sample

# Within these, products of the raw columns keep eight digits or more, so no copy is needed.
_MAX_OFFSET, _MAX_CONDITION, _MAX_SCALE = 100, 1e4, 1e50
# A term is aliased if earlier ones leave this share of its spread, or of its and their magnitudes.
_LEFT_OF_SPREAD, _LEFT_OF_MAGNITUDE = 1e-10, 1e-14
_WIDE = 32


class Design(NamedTuple):
    """`to_x` takes theta to the coefficients of the intercept, if there is one, and of `x`.

    `to_standard` takes it to those of the `kept` terms, each less its centre and over its scale.
    """

    x: Array
    intercept: bool
    to_x: Array
    kept: Array
    to_standard: Array
    centres: Array
    scales: Array

    @property
    def size(self) -> int:
        return len(self.to_x)

    @property
    def to_terms(self) -> Array:
        """Takes theta to the coefficients that users see."""
        return _unstandardised(self.to_standard, self.centres, self.scales, self.intercept)

    def aliased_among(self, terms: list[str]) -> list[str]:
        """Return those of the sample's terms that earlier ones determine, which are not `kept`."""
        kept = set(self.kept.tolist())
        return [term for place, term in enumerate(terms) if place not in kept]

    def standardise(self, x: Array) -> Array:
        """The kept terms of some rows of the sample's terms."""
        return (x[:, self.kept] - self.centres) / self.scales

    def columns(self, rows: Rows, factors: Array | float = 1.0, dtype: type = float) -> Array:
        """The intercept's ones and `x`, shaped (size, rows), with each row times its factor."""
        x = self.x[rows]
        # NumPy is quick only where its inner loop is long, and runs along memory.
        by_row = x.shape[1] >= _WIDE and x.strides[1] < x.strides[0]
        columns: Array = np.empty((self.size, len(x)), dtype, order="F" if by_row else "C")
        columns[: self.intercept] = 1
        columns[self.intercept :] = x.T
        columns *= np.asarray(factors, dtype)
        return columns

    def logits_of(self, coefficients: Array, rows: Rows) -> Array:
        """`coefficients` are those of `x`."""
        logits = coefficients[:, self.intercept :].dot(self.x[rows].T)
        if self.intercept:
            logits += coefficients[:, :1]
        return logits

    def logits(self, theta: Array) -> Array:
        logits, coefficients = np.empty((len(theta), len(self.x))), theta @ self.to_x.T

        def fill(rows: slice) -> Terms:
            logits[:, rows] = self.logits_of(coefficients, rows)
            return ()

        summed(fill, len(self.x), self.size)
        return logits

    def products(self, by_row: Array, rows: Rows) -> Array:
        """Of (outputs, rows) with the intercept and each column of `x`."""
        products = by_row.dot(self.x[rows])
        return (
            np.hstack([by_row.sum(axis=1, keepdims=True), products]) if self.intercept else products
        )


def design_of(sample: Sample, *, exact: bool) -> Design:
    """Unless its centres and scales must be `exact`, those of a sample of the rows may do."""
    rows = (
        None if exact or not sample.intercept else sample_of(len(sample.x), len(sample.all_terms))
    )
    return (rows is not None and _in_place(sample.x, sample.x[rows])) or _whitened(sample)


def _in_place(x: Array, some: Array) -> Design | None:
    centres, scales = some.mean(axis=0), some.std(axis=0)
    usual = (np.abs(centres) < _MAX_OFFSET * scales) & (np.abs(np.log(scales)) < np.log(_MAX_SCALE))
    if not (usual.all() and len(usual)):
        return None
    standard = (some - centres) / scales
    variances, axes = np.linalg.eigh(standard.T @ standard / len(some))
    if not variances[0] * _MAX_CONDITION > variances[-1]:
        return None
    to_standard = np.eye(len(scales) + 1)
    to_standard[1:, 1:] = axes / np.sqrt(variances)
    to_x = _unstandardised(to_standard, centres, scales, True)
    return Design(x, True, to_x, np.arange(len(scales)), to_standard, centres, scales)


def _whitened(sample: Sample) -> Design:
    """By a QR factorisation of all the rows, which also shows the aliased terms."""
    x, first, weights = sample.x, int(sample.intercept), sample.response.weights
    # Subtracting a typical value is exact for the values near it.
    origins = np.median(x[:: 1 + len(x) // 1000], axis=0) * first
    spreads = np.maximum(x.max(axis=0) - origins, origins - x.min(axis=0))
    spreads[spreads == 0] = 1

    def scaled(rows: slice) -> Array:
        shifted = (x[rows] - origins) / spreads
        return np.hstack([np.ones((len(shifted), first)), shifted])

    factor: Any = np.empty((0, first + x.shape[1]))
    for rows in blocks(len(x), 1):
        roots = 1 if weights is None else np.sqrt(weights[rows, None])
        factor = np.linalg.qr(np.vstack([factor, scaled(rows) * roots]), mode="r")
    factor /= np.sqrt(sample.response.total_weight)
    deviations = np.linalg.norm(factor[first:], axis=0)
    magnitudes = np.linalg.norm(factor, axis=0) + np.append([0] * first, np.abs(origins) / spreads)
    transform, kept = _orthonormalise(factor, deviations, magnitudes)

    whitened = np.empty((len(x), len(kept) - first))
    for rows in blocks(*x.shape):
        whitened[rows] = scaled(rows) @ transform[:, first:]
    slopes = kept[first:]
    means = factor[0, slopes] / factor[0, 0] if first else np.zeros(len(slopes))
    to_standard = np.eye(len(kept))
    to_standard[first:, first:] = transform[slopes, first:] * deviations[slopes, None]
    terms = slopes - first
    centres, scales = origins[terms] + spreads[terms] * means, spreads[terms] * deviations[slopes]
    return Design(
        whitened, sample.intercept, np.eye(len(kept)), terms, to_standard, centres, scales
    )


def _orthonormalise(factor: Array, deviations: Array, magnitudes: Array) -> tuple[Array, Array]:
    """Gram-Schmidt in the terms' order, so that of an aliased set the last goes, as in R."""
    size = factor.shape[1]
    basis, transform = np.zeros((len(factor), size)), np.zeros((size, size))
    kept: list[int] = []
    for term in range(size):
        left, recipe = factor[:, term], np.eye(1, size, term)[0]
        for _ in range(2):  # Once leaves rounding errors along the basis.
            along = left @ basis
            left, recipe = left - basis @ along, recipe - transform @ along
        length = np.linalg.norm(left)
        if length > max(
            _LEFT_OF_SPREAD * deviations[term], _LEFT_OF_MAGNITUDE * np.abs(recipe) @ magnitudes
        ):
            basis[:, term], transform[:, term] = left / length, recipe / length
            kept.append(term)
    return transform[:, kept], np.array(kept, int)


def _unstandardised(standard: Array, centres: Array, scales: Array, intercept: bool) -> Array:
    slopes = standard[intercept:] / scales[:, None]
    return np.vstack([standard[0] - centres @ slopes, slopes]) if intercept else slopes
