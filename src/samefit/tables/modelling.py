"""A formula and a table, turned into a sample."""

import os
import warnings
from collections.abc import Callable
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from samefit.errors import TableError, UsageError
from samefit.tables import cells, response
from samefit.tables.arrays import Array
from samefit.tables.formula import factors_of, parse, used_by, words_in
from samefit.tables.glm import too_few_rows
from samefit.tables.reading import Table, read_table
from samefit.tables.sample import (
    Sample,
    require_affordable,
    require_finite,
    require_rows,
    rows_with_weight,
)

_WEIGHTS = "(weights)"


def _category(values: Any, *arguments: Any, **options: Any) -> Any:
    """formulaic's C, with the level of 2.0 named 2."""
    values = pd.Series(values)
    if values.dtype == float and (values % 1 == 0).all():
        values = values.astype(int)
    return TRANSFORMS["C"](values, *arguments, **options)


_CONTEXT = {"C": _category, "abs": np.abs, "log1p": np.log1p, "sqrt": np.sqrt, "tanh": np.tanh}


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
    table = _table_of(data, [*words_in(text), *named], sheet, decimal)
    columns = list(table.frame.columns)
    parsed = parse(text, columns, named, trusted=trusted)
    if set(named) - set(columns):
        raise TableError(
            f"the table has no column {weights!r} of weights.", "no such column", named
        )
    right = _Terms(parsed.right, columns)
    left = _Terms(parsed.left, columns)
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
    encode = partial(_encode, right, frame[right.columns][:0].copy(), table.decimal)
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


class _Terms:
    """One side of a formula. Its first `matrix` fixes the levels and the transforms' state."""

    def __init__(self, terms: list[Any], columns: list[str]) -> None:
        self._terms = terms
        self._uses = {factor: used_by(factor, columns) for factor in factors_of(terms)}
        self.columns = list(dict.fromkeys(name for names in self._uses.values() for name in names))
        self.intercept = "1" in terms
        self.names: list[str] = []
        self.sources: list[tuple[str, ...]] = []
        self._spec: Any = None

    def tidied(self, table: Table) -> dict[str, Any]:
        categories = {
            it
            for factor, names in self._uses.items()
            if factor.expr.startswith("C(")
            for it in names
        }
        return {
            name: cells.tidy(name, table.frame[name], table.decimal, as_category=name in categories)
            for name in self.columns
        }

    def values_of(self, factor: Any, frame: Any) -> Any:
        """A response keeps its labels and its type."""
        if factor.eval_method.name == "LOOKUP":
            return frame[factor.expr]
        seen = self._categories_in(factor, frame)
        if seen is not None:
            return seen.astype("category")
        matrix = _materialise(
            SimpleFormula([next(it for it in self._terms if factor in it.factors)]), frame
        )
        if matrix.shape[1] != 1:
            raise TableError(
                f"the response {factor} should be one column.", names=self._uses[factor]
            )
        require_finite(str(factor), matrix[:, 0], frame.index, self._uses[factor])
        return pd.Series(np.asarray(matrix[:, 0], float), frame.index)

    def require_room(self, frame: Any, outputs: int) -> None:
        """Before anything is built, as a column of IDs would make a square matrix of the rows."""
        levels = {}
        for factor in self._uses:
            values = (
                frame[factor.expr]
                if factor.eval_method.name == "LOOKUP"
                else self._categories_in(factor, frame)
            )
            if values is not None and (
                values.dtype == "category" or factor.eval_method.name != "LOOKUP"
            ):
                levels[factor] = values.nunique()
        widths = (prod(levels.get(it, 2) - 1 for it in term.factors) for term in self._terms)
        terms, advice, names = sum(widths), "", []
        if levels:
            widest = max(levels, key=levels.__getitem__)
            names = self._uses[widest]
            advice = (
                f" {widest} has {levels[widest]:,} levels; if it names rows, leave it out, as in "
                f"`y ~ . - {names[0]}`."
            )
        require_affordable(len(frame), terms, outputs, advice, names)
        # Interactions with empty cells are aliased, so `glm` decides those by their rank.
        if levels and max(levels.values()) + len(self._terms) - 2 >= len(frame) > 10:
            raise too_few_rows(len(frame), terms, advice, tuple(names))

    def matrix(self, frame: Any) -> Array:
        """A number that stands alone is copied once; formulaic would hold it three times over."""
        alone = [
            term
            for term in self._terms
            if len(term.factors) == 1
            and term.factors[0].eval_method.name == "LOOKUP"
            and frame[str(term.factors[0].expr)].dtype != "category"
            and sum(term.factors[0] in it.factors for it in self._terms) == 1
        ]
        built = _materialise(
            self._spec or SimpleFormula([it for it in self._terms if it not in alone]), frame
        )
        self._spec, made = built.model_spec, []
        for term in self._terms[self.intercept :]:
            source = tuple(dict.fromkeys(name for it in term.factors for name in self._uses[it]))
            if term in alone:
                made.append((source[0], source, frame[source[0]].to_numpy()))
            else:
                made += [
                    (self._spec.column_names[it], source, built[:, it])
                    for it in self._spec.term_indices[term]
                ]
        require_affordable(len(frame), len(made) + self.intercept, 1)
        self.names, self.sources = [name for name, *_ in made], [source for _, source, _ in made]
        x = np.empty((len(frame), len(made)), order="F")
        for place, (name, source, values) in enumerate(made):
            x[:, place] = values
            require_finite(name, x[:, place], frame.index, source)
        return x

    def _categories_in(self, factor: Any, frame: Any) -> Any:
        """What it hands to C, if it calls that."""
        seen = []

        def note(values: Any, *_: Any, **__: Any) -> Array:
            seen.append(pd.Series(values, frame.index))
            return np.zeros(len(frame))

        if factor.expr.startswith("C(") and factor.eval_method.name == "PYTHON":
            _materialise(SimpleFormula([type(self._terms[0])([factor])]), frame, C=note)
        return seen[-1] if seen else None


def _materialise(formula: Any, frame: Any, **context: Callable[..., Any]) -> Any:
    options = (
        {"output": "numpy", "na_action": "ignore"} if isinstance(formula, SimpleFormula) else {}
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "The data has categories outside")
            return formula.get_model_matrix(frame, context=_CONTEXT | context, **options)
    except (FormulaicError, UserWarning, ValueError, TypeError) as error:
        raise TableError(f"cannot work out the formula on this table: {error}") from None


def _table_of(data: Any, names: list[str], sheet: str | None, decimal: str | None) -> Table:
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data).expanduser(), names, sheet=sheet, decimal=decimal)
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
    notes = []
    for name, column in frame.select_dtypes("category").items():
        if twins := _twins(column):
            notes.append(f"{name} has {twins} as levels.")
        for level in column.cat.categories.intersection(list(cells.NUMBER_GAPS)):
            notes.append(
                f"{name} has {level!r} as a level: in text, only NA or an empty cell is a gap."
            )
    return notes


def _encode(terms: _Terms, like: Any, decimal: str | None, data: Any) -> Array:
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
    x = np.full((len(frame), len(terms.names)), np.nan)
    if complete.any():
        x[complete] = terms.matrix(frame[complete].astype(like.dtypes.to_dict()))
    return x
