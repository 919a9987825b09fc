"""The rows and terms that a model is fitted to, from arrays or from a formula."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samefit.errors import TableError
from samefit.quantities import MAX_VALUES
from samefit.tables.arrays import INTERCEPT, Array, Rows
from samefit.tables.passes import summed, threads_for
from samefit.tables.response import Response, of_column

MAX_TERMS, MAX_COEFFICIENTS = 500, 2000


class Sample(NamedTuple):
    """`x` is (rows, terms), without the intercept. `sources` names each term's table columns.

    `encode` makes the same terms of new data, with NaN in rows that have a gap.
    """

    x: Array
    terms: list[str]
    sources: list[tuple[str, ...]]
    intercept: bool
    response: Response
    encode: Callable[[Any], Array]
    rows_dropped: int = 0
    notes: tuple[str, ...] = ()

    @property
    def all_terms(self) -> list[str]:
        return [INTERCEPT] * self.intercept + self.terms

    def take(self, rows: Rows) -> "Sample":
        return self._replace(x=self.x[rows], response=self.response.take(rows))


def require_affordable(
    rows: int, terms: int, outputs: int, widest: str = "", names: Sequence[str] = ()
) -> None:
    """`widest` says which columns bring the most terms."""
    for what, count, most in (
        ("terms", terms, MAX_TERMS),
        ("coefficients", terms * outputs, MAX_COEFFICIENTS),
        ("values (rows × terms)", rows * terms, MAX_VALUES),
    ):
        if count > most:
            raise TableError(
                f"the model would have {count:,} {what}, and the limit is {most:,}.{widest}",
                "too large",
                names,
            )


def require_finite(
    name: str, values: Array, row_numbers: Array | None = None, columns: Sequence[str] = ()
) -> None:
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        row = wrong[0] + 1 if row_numbers is None else row_numbers[wrong[0]]
        raise TableError(
            f"{name} is {values[wrong[0]]} in data row {row:,}, which is not finite. Mend the "
            "value, or leave it empty to drop the row.",
            "not finite",
            columns or [name],
        )


def rows_with_weight(name: str, weights: Array) -> Array:
    if (weights < 0).any():
        raise TableError(
            f"{name} holds {np.nanmin(weights):g}, and a weight or count cannot be negative.",
            "not a count",
            [name],
        )
    return weights > 0


def require_rows(kept: int, dropped: int, gaps: Sequence[str] = ()) -> None:
    if not kept:
        why = f": all {dropped:,} have a gap in {' or '.join(gaps) or 'x or y'}, or no weight"
        raise TableError(f"there are no rows to fit{why * bool(dropped)}.", "no rows", gaps)


def from_arrays(x: Any, y: Any, weights: Any, family: str | None) -> Sample:
    """As in a table, NaN is a gap. `x` is used where it lies, unless rows have to be dropped."""
    named = getattr(x, "columns", None)
    x, y_name = _as_matrix("x", x), str(getattr(y, "name", None) or "y")
    terms = (
        [f"x{place + 1}" for place in range(x.shape[1])] if named is None else list(map(str, named))
    )
    y, labels = _as_response(y)
    weights = None if weights is None else _as_matrix("weights", weights).ravel()
    for name, column in (("y", y), ("weights", weights)):
        if column is not None and column.shape != (len(x),):
            raise TableError(
                f"x has {len(x):,} rows, so {name} should have that many values; its shape is "
                f"{column.shape}."
            )
    require_affordable(len(x), len(terms) + 1, 1)

    rows, numbers = len(x), [(y_name, y), *([] if weights is None else [("weights", weights)])]
    kept = np.ones(rows, bool) if weights is None else rows_with_weight("weights", weights)
    # A sum is the quickest test, and is finite only if all its parts are.
    if not all(np.isfinite(_sum_of(it)) for it in (x, *(column for _, column in numbers))):
        for name, column in [*zip(terms, x.T, strict=True), *numbers]:
            require_finite(name, np.where(np.isnan(column), 0, column))
            kept &= ~np.isnan(column)
    if not kept.all():
        x, y, weights = x[kept], y[kept], None if weights is None else weights[kept]
        if labels:
            present, y = np.unique(y, return_inverse=True)
            labels = [labels[int(place)] for place in present]
    require_rows(len(x), rows - len(x))
    response = of_column(y_name, y, labels, weights, family)
    require_affordable(len(x), len(terms) + 1, response.outputs)

    def encode(new: Any) -> Array:
        matrix = _as_matrix(
            "x", new[list(named)] if named is not None and hasattr(new, "columns") else new
        )
        if matrix.shape[1] != len(terms):
            raise TableError(f"the model has {len(terms)} columns, and x has {matrix.shape[1]}.")
        return matrix

    return Sample(x, terms, [(term,) for term in terms], True, response, encode, rows - len(x))


def _sum_of(array: Array) -> float:
    if array.dtype.kind != "f" or not array.size:
        return 0.0
    matrix = array.reshape(len(array), -1)
    with threads_for(matrix.shape[1]):
        return float(summed(lambda rows: (np.einsum("ij->", matrix[rows]),), *matrix.shape)[0])


def _as_matrix(name: str, values: Any) -> Array:
    try:
        matrix = (
            np.ma.filled(values.astype(float), np.nan)
            if hasattr(values, "filled")
            else np.asarray(values, float)
        )
    except (TypeError, ValueError) as error:
        raise TableError(
            f"{name} must hold numbers alone ({error}); a formula takes categories.",
            "not a number",
            [name],
        ) from None
    if matrix.ndim not in (1, 2):
        raise TableError(f"{name} should be shaped (rows, columns), not {matrix.shape}.")
    return matrix[:, None] if matrix.ndim == 1 else matrix


def _as_response(y: Any) -> tuple[Array, list[Any] | None]:
    """Numbers, or places among labels, with NaN for a gap."""
    values = _as_matrix("y", y) if hasattr(y, "filled") else np.asarray(y)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind in "biuf" or values.ndim != 1:
        return values, None
    if values.dtype.kind == "U" and not hasattr(y, "cat"):
        labels, places = np.unique(values, return_inverse=True)
        return places, labels.tolist()
    from samefit.tables.cells import places_and_labels  # It needs pandas.

    return places_and_labels(y)
