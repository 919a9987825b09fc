"""A formula and a table, turned into a sample."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from samefit.errors import TableError, UsageError
from samefit.tables import cells, response
from samefit.tables.arrays import Array
from samefit.tables.formula import codes_in, parse, words_in
from samefit.tables.reading import Table, read_table
from samefit.tables.sample import (
    Sample,
    require_finite,
    require_rows,
    rows_with_weight,
)
from samefit.tables.terms import Terms

_WEIGHTS = "(weights)"
_WITNESS_ROWS = 8


def from_formula(
    text: str,
    data: Any,
    *,
    weights: Any = None,
    family: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    trusted: bool = True,
) -> Sample:
    """An un`trusted` formula may call only the listed transforms."""
    named = [weights] if isinstance(weights, str) else []
    table = _table_of(data, [*words_in(text), *named], sheet, decimal, codes_in(text))
    columns = list(table.frame.columns)
    parsed = parse(text, columns, named, trusted=trusted)
    if set(named) - set(columns):
        raise TableError(
            f"the table has no column {weights!r} of weights.", "no such column", named
        )
    right = Terms(parsed.right, columns)
    left = Terms(parsed.left, columns)
    if both := [name for name in left.columns if name in right.columns]:
        raise TableError(f"{both[0]} is on both sides of the formula.", names=both[:1])
    frame = pd.DataFrame(left.tidied(table) | right.tidied(table), copy=False)
    if weights is not None:
        frame[_WEIGHTS] = _weights(weights, table)

    counted = [_WEIGHTS] * (weights is not None)
    complete = frame.notna().all(axis=1)
    kept = complete & (
        rows_with_weight(str(named[0] if named else "weights"), frame[_WEIGHTS])
        if counted
        else True
    )
    gaps = [name for name in frame if frame[name].isna().any()]
    require_rows(int(kept.sum()), len(kept), gaps)
    frame = _settled(frame, kept)
    outcomes = {str(term): left.values_of(term.factors[0], frame) for term in parsed.left}
    if len(outcomes) == 2:
        outcomes = {name: _numeric(name, values) for name, values in outcomes.items()}
        tried = pd.Series(
            np.any([rows_with_weight(*it) for it in outcomes.items()], axis=0), frame.index
        )
        require_rows(int(tried.sum()), len(kept))
        frame, outcomes = _settled(frame, tried), {name: it[tried] for name, it in outcomes.items()}
    found = _response(outcomes, frame[_WEIGHTS].to_numpy(copy=True) if counted else None, family)

    right.require_room(frame, found.outputs)
    x = right.matrix(frame)
    notes = [*table.notes, *_doubts(frame)]
    if len(frame) < len(kept):
        reasons = [f"a gap in {', '.join(gaps)}"] if gaps else []
        reasons += ["no weight"] if len(frame) < complete.sum() else []
        notes.insert(0, f"Rows were dropped for {' or '.join(reasons)}.")
    some = slice(None, None, -(-len(frame) // _WITNESS_ROWS))
    encode = partial(
        _encode, right, frame[right.columns][some].copy(), x[some].copy(), table.decimal
    )
    return Sample(
        x,
        right.names,
        right.sources,
        right.intercept,
        found,
        encode,
        len(kept) - len(frame),
        tuple(notes),
    )


def _table_of(
    data: Any, names: list[str], sheet: str | None, decimal: str | None, codes: Collection[str] = ()
) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data).expanduser(), names, sheet=sheet, decimal=decimal, codes=codes)
    try:
        frame = pd.DataFrame(data.to_pandas() if hasattr(data, "to_pandas") else data, copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the data should be a frame, a dict of columns or a path ({error})."
        ) from None
    return Table(
        frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1)), decimal or "."
    )


def _weights(weights: Any, table: Table) -> Any:
    if isinstance(weights, str):
        return _numeric(weights, cells.tidy(weights, table.frame[weights], table.decimal))
    if np.shape(weights) != (len(table.frame),):
        raise TableError(f"there should be {len(table.frame):,} weights, one for each row.")
    return _numeric(
        "weights", cells.tidy("weights", pd.Series(np.asarray(weights), table.frame.index), ".")
    )


def _numeric(name: str, column: Any) -> Any:
    if column.dtype == "category":
        raise TableError(
            f"{name} should hold numbers, not {column.dropna().iloc[0]!r}.", "not a number", [name]
        )
    require_finite(name, column.astype(float).fillna(0).to_numpy(), column.index)
    return column.astype(float)


def _settled(frame: Any, kept: Any) -> Any:
    """The kept rows, with only their own levels."""
    frame = frame.copy(deep=False) if kept.all() else frame[kept]
    for name, column in frame.items():
        if column.dtype == "category":
            frame[name] = column.cat.remove_unused_categories()
        elif column.dtype == "boolean":
            frame[name] = column.astype(bool)
        else:
            require_finite(name, column.to_numpy(), frame.index)
    return frame


def _response(
    outcomes: dict[str, Any], weights: Array | None, family: str | None
) -> response.Response:
    if len(outcomes) == 2:
        return response.of_counts(
            {name: it.to_numpy() for name, it in outcomes.items()}, weights, family
        )
    [(name, column)] = outcomes.items()
    if column.dtype != "category":
        return response.of_column(name, column.to_numpy(), None, weights, family)
    if family is None and (twins := _twins(column)):
        raise TableError(
            f"{name} holds {twins}. If they are one class, spell them alike; if not, give "
            "--family.",
            "ambiguous",
            [name],
        )
    return response.of_column(
        name, column.cat.codes.to_numpy(), column.cat.categories.tolist(), weights, family
    )


def _twins(column: Any) -> str | None:
    """Two levels that differ only in case."""
    first: dict[str, str] = {}
    for level in map(str, column.cat.categories):
        if first.setdefault(level.casefold(), level) != level:
            return f"both {first[level.casefold()]!r} and {level!r}"
    return None


def _doubts(frame: Any) -> list[str]:
    notes = [
        f"{it} is fitted as a term; if it only names rows, write `. - {it}`."
        for it in frame
        if it.casefold() == "id"
    ]
    for name, column in frame.select_dtypes("category").items():
        if twins := _twins(column):
            notes.append(f"{name} has {twins} as levels.")
        for level in column.cat.categories.intersection(list(cells.NUMBER_GAPS)):
            notes.append(
                f"{name} has {level!r} as a level: in text, only NA or an empty cell is a gap."
            )
    return notes


def _encode(terms: Terms, like: Any, like_x: Array, decimal: str | None, data: Any) -> Array:
    """`like` is a few of the fitted rows, and `like_x` their terms."""
    for row in range(len(like)):
        alone = terms.matrix(like[row : row + 1])[0]
        for place in np.flatnonzero(~np.isclose(alone, like_x[row], rtol=1e-9, atol=1e-12)):
            raise TableError(
                f"{terms.names[place]} depends on the other rows, so it would mean something "
                "else in a new table; use center() or scale(), or a number.",
                names=terms.sources[place],
            )
    table = _table_of(data, terms.columns, None, None)
    if missing := [name for name in terms.columns if list(table.frame.columns).count(name) != 1]:
        raise TableError(
            f"the new table should have one column {missing[0]}.", "no such column", missing
        )
    frame = pd.DataFrame(index=table.frame.index)
    for name, model in like.items():
        column = table.frame[name]
        if model.dtype == "category":
            frame[name] = cells.as_levels(name, column, model.cat.categories)
        else:
            frame[name] = _numeric(name, cells.tidy(name, column, table.decimal or decimal)).astype(
                "boolean" if model.dtype == bool else float
            )
    complete = frame.notna().all(axis=1)
    # Blank rows of a file keep their places, so that predictions line up with it.
    x = np.full((frame.index.max() if len(frame) else 0, len(terms.names)), np.nan)
    if complete.any():
        x[frame.index[complete] - 1] = terms.matrix(frame[complete].astype(like.dtypes.to_dict()))
    return x
