"""Turn a formula and a table into a sample, and a new table into the same terms."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from samefit.errors import TableError, UsageError, require_known
from samefit.tables import cells, formula, response, variables
from samefit.tables.arrays import Array, Rows
from samefit.tables.expansion import Expansion, expand
from samefit.tables.formula import Call, Chain, Name, Node, label_of
from samefit.tables.non_data import refuse_label_rows, refuse_totals
from samefit.tables.reading import read_table
from samefit.tables.sample import Sample, require_finite, require_rows, rows_with_weight
from samefit.tables.table import Table
from samefit.tables.terms import Terms
from samefit.tables.variables import Basis, Categories, Evaluator, Numbers, Value, gaps_in


def from_formula(
    text: str,
    data: Any,
    *,
    weights: Any = None,
    family: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
) -> Sample:
    """Return the rows and terms that R's `glm` would fit, or raise UsageError with the cause."""
    left, right = formula.parse(text)
    outcomes = _responses_in(left)
    for side in *outcomes, right:
        variables.require_known_functions(side)
    weights_column = [weights] if isinstance(weights, str) else []
    codes = [name for side in (left, right) for name in variables.wanted_as_categories(side)]
    codes += _names_after_a_minus(right)  # Whether R sees gaps there depends on their spelling.
    table = _table_of(
        data,
        [*_names_in([left, right]), *weights_column],
        sheet=sheet,
        decimal=decimal,
        codes=codes,
    )
    expansion = _expand_on(table, left, right, weights_column)
    predictors = {
        place: expansion.variables[place] for term in expansion.terms for place in sorted(term)
    }
    for node in set(outcomes) & set(predictors.values()):
        name = label_of(node)
        raise TableError(f"{name} is on both sides of the formula.", names=[name])
    removed = [node for place, node in enumerate(expansion.variables) if place not in predictors]
    # Of a column that is only removed, as an ID often is, nothing matters but its gaps.
    unused = [node.name for node in removed if isinstance(node, Name)]
    needed = [*outcomes, *predictors.values(), *(n for n in removed if not isinstance(n, Name))]

    refuse_label_rows(table.frame)
    columns = _tidy_columns(table, needed)
    refuse_totals(table.frame, columns)
    evaluator = Evaluator()
    values = dict(zip(needed, evaluator.values_of(needed, columns), strict=True))
    evaluator.is_fitted = True
    responses = {node: values[node] for node in outcomes}
    counts = None if weights is None else _weights(weights, table)
    kept, notes = _rows_to_fit(table, columns, values, unused, counts, responses)
    rows: Rows = slice(None) if kept.all() else np.flatnonzero(kept)
    row_numbers = table.frame.index.to_numpy()[rows]
    row_weights = None if counts is None else counts.to_numpy()[rows].copy()
    found = _response(responses, rows, row_numbers, row_weights, family)

    by_place = {place: values[node] for place, node in predictors.items()}
    uses = {place: variables.columns_in(node, columns) for place, node in predictors.items()}
    terms = Terms(expansion, by_place, uses, rows)
    terms.require_room(len(row_numbers), found.outputs)
    x = terms.matrix(by_place, rows, row_numbers)
    notes += [*table.notes, *_doubts(columns)]
    notes += [f"{label} has one level, so it adds no term." for label in terms.constant_factors]
    kinds = {name: columns[name].dtype for names in uses.values() for name in names}
    encode = _Encoder(terms, evaluator, predictors, kinds, table.decimal)
    dropped = len(kept) - len(x)
    return Sample(
        x, terms.names, terms.sources, terms.intercept, found, encode, dropped, tuple(notes)
    )


@dataclass(frozen=True)
class _Encoder:
    """Makes a model's terms from a new table. `kinds` and `decimal` are the fitted table's."""

    terms: Terms
    evaluator: Evaluator
    variables: dict[int, Node]
    kinds: dict[str, Any]
    decimal: str | None

    def __call__(self, data: Any) -> Array:
        """Return a line for each row of the table, blank ones too, with NaN for gaps."""
        labelled = [name for name, kind in self.kinds.items() if kind == "category"]
        # A case may well be called `average`, so only a word among numbers marks a row of totals.
        numeric = [name for name in self.kinds if name not in labelled]
        table = _table_of(data, list(self.kinds), codes=labelled, label_columns=numeric)
        table.likely_decimal = table.likely_decimal or self.decimal
        if missing := [name for name in self.kinds if list(table.frame.columns).count(name) != 1]:
            raise TableError(
                f"the new table should have one column {missing[0]}.", "no such column", missing
            )
        columns = {name: cells.tidy_like(table, name, kind) for name, kind in self.kinds.items()}
        nodes, row_numbers = list(self.variables.values()), table.frame.index.to_numpy()
        values = self.evaluator.values_of(nodes, columns)
        complete = _complete_rows(dict(zip(nodes, values, strict=True)), columns, row_numbers)
        by_place, rows = dict(zip(self.variables, values, strict=True)), np.flatnonzero(complete)
        x = np.full((table.rows, len(self.terms.names)), np.nan)
        x[row_numbers[rows] - 1] = self.terms.matrix(by_place, rows, row_numbers[rows])
        return x


def _responses_in(left: Node) -> list[Node]:
    """Return the response, or else the successes and the failures."""
    match left:
        case Call("cbind", (successes, failures), ()):
            return [successes, failures]
        case Chain(Name() | Call() as successes, (("+", Name() | Call() as failures),)):
            return [successes, failures]
    return [left]


def _table_of(data: Any, names: list[str], **options: Any) -> Table:
    """Return a frame as a table, or read a file with these `options` of `read_table`."""
    if isinstance(data, str | os.PathLike):
        return read_table(Path(data).expanduser(), names, **options)
    try:
        frame = pd.DataFrame(data.to_pandas() if hasattr(data, "to_pandas") else data, copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"the data should be a frame, a dict of columns or a path ({error})."
        ) from None
    frame = frame.set_axis(list(map(str, frame.columns)), axis=1)
    return Table.of(frame, options.get("decimal") or ".")


def _names_in(nodes: list[Node]) -> Counter[str]:
    return Counter(each.name for node in nodes for each in formula.find_all(Name, node))


def _names_after_a_minus(right: Node) -> list[str]:
    links = right.rest if isinstance(right, Chain) else ()
    return [node.name for operator, node in links if operator == "-" and isinstance(node, Name)]


def _expand_on(table: Table, left: Node, right: Node, weights_column: list[str]) -> Expansion:
    """Expand the formula, and require the table to have each of its columns, once."""
    headings = Counter(table.frame.columns)
    reserved = {"", *weights_column, *variables.columns_in(left, headings)}

    def dot() -> list[str]:
        free = [name for name in headings if name not in reserved]
        for call in formula.find_all(Call, left):
            if call.function in free:
                raise TableError(
                    f"R would leave the column {call.function} out of the dot, as the response "
                    "calls a function of that name. Rename the column, or list the terms.",
                    "ambiguous",
                    [call.function],
                )
        return free

    expansion = expand(right, dot)
    nodes = left, *expansion.variables, *map(Name, weights_column)
    for name in (name for node in nodes for name in variables.columns_in(node, headings)):
        if not headings[name]:
            try:
                require_known("column", name, list(filter(None, headings))[:200])
            except UsageError as error:
                raise TableError(str(error), "no such column", [name]) from None
        if headings[name] > 1:
            message = f"the table has more than one column named {name}."
            raise TableError(message, "ambiguous", [name])
    return expansion


def _tidy_columns(table: Table, nodes: list[Node]) -> dict[str, Any]:
    """A column may mix numbers and words only if every use of it is as labels."""
    as_labels = Counter(name for node in nodes for name in variables.wanted_as_categories(node))
    return {
        name: cells.tidy(table, name, as_codes=name in as_labels, any_text=as_labels[name] == uses)
        for name, uses in _names_in(nodes).items()
        if name in table.frame
    }


def _rows_to_fit(
    table: Table,
    columns: dict[str, Any],
    values: dict[Node, Value],
    unused: list[str],
    weights: Any,
    responses: dict[Node, Value],
) -> tuple[Array, list[str]]:
    """Mark the rows that have no gap and some weight, with notes on why the others went."""
    complete = _complete_rows(values, columns, table.frame.index.to_numpy())
    lacking, notes = [name for name, column in columns.items() if column.hasnans], []
    for name in unused:
        if (complete & (missing := cells.gaps_of_unused(table, name))).any():
            complete &= ~missing
            lacking.append(name)
            notes.append(f"As in R, a gap in {name} drops its row, though the formula removes it.")
    kept = complete
    if weights is not None:
        if weights.isna().any():
            complete = complete & weights.notna().to_numpy()
            lacking.append(weights.name)
        kept = complete & rows_with_weight(weights.name, weights.to_numpy())
    if len(responses) == 2:
        tried = np.zeros(len(kept), bool)
        for node, value in responses.items():
            name = label_of(node)
            if not isinstance(value, Numbers):
                raise TableError(f"{name} should hold counts.", "not a number", [name])
            tried |= rows_with_weight(name, np.where(kept, value.values, 0))
        kept = tried
    require_rows(int(kept.sum()), len(kept), lacking)
    reasons = [f"a gap in {', '.join(lacking)}"] if not complete.all() else []
    if kept.sum() < complete.sum():
        reasons.append("no weight")
    if reasons:
        notes.insert(0, f"Rows were dropped for {' or '.join(reasons)}.")
    return kept, notes


def _complete_rows(values: dict[Node, Value], columns: dict[str, Any], row_numbers: Array) -> Array:
    """Mark the rows in which every variable has a value. `columns` are the table's, tidied.

    R would also drop a row whose `log(x)` is not a number. That loses data silently, so it is
    refused, unless a real gap drops the row anyway.
    """
    dropped, undefined = np.zeros(len(row_numbers), bool), []
    for node, value in values.items():
        missing, names = gaps_in(value), variables.columns_in(node, columns)
        if missing.any():
            explained = np.any([columns[name].isna().to_numpy() for name in names], axis=0)
            dropped |= missing & explained
            undefined.append((node, names, missing & ~explained))
    for node, names, rows in undefined:
        require_finite(label_of(node), np.where(rows & ~dropped, np.nan, 0), row_numbers, names)
    return ~dropped


def _weights(weights: Any, table: Table) -> Any:
    if not isinstance(weights, str):
        if np.shape(weights) != (len(table.frame),):
            raise TableError(f"there should be {len(table.frame):,} weights, one for each row.")
        frame = pd.DataFrame({"weights": np.asarray(weights)}, table.frame.index)
        table, weights = Table(frame, table.rows, given_decimal="."), "weights"
    counts = cells.tidy_like(table, weights, np.dtype(float))
    require_finite(weights, counts.fillna(0).to_numpy(), table.frame.index)
    return counts.rename(weights)


def _response(
    outcomes: dict[Node, Value],
    rows: Rows,
    row_numbers: Array,
    weights: Array | None,
    family: str | None,
) -> response.Response:
    kept = {label_of(node): value.values[rows] for node, value in outcomes.items()}
    for (name, column), value in zip(kept.items(), outcomes.values(), strict=True):
        if isinstance(value, Basis):
            raise TableError(f"the response {name} should be one column.", names=[name])
        if isinstance(value, Numbers):
            require_finite(name, column, row_numbers)
    if len(kept) == 2:
        return response.of_counts(kept, weights, family)
    [(name, column)], [value] = kept.items(), outcomes.values()
    if not isinstance(value, Categories):
        numbers = column.astype(bool) if getattr(value, "logical", False) else column
        return response.of_column(name, numbers, None, weights, family)
    column = value.values[rows].remove_unused_categories()
    if family is None and (twins := _twins(column.categories)):
        raise TableError(
            f"{name} holds {twins}. If they are one class, spell them alike; if not, give "
            "--family.",
            "ambiguous",
            [name],
        )
    return response.of_column(name, column.codes, column.categories.tolist(), weights, family)


def _twins(levels: Any) -> str | None:
    """Name two levels that differ only in case, if there are any."""
    first: dict[str, str] = {}
    for level in map(str, levels):
        if first.setdefault(level.casefold(), level) != level:
            return f"both {first[level.casefold()]!r} and {level!r}"
    return None


def _doubts(columns: dict[str, Any]) -> list[str]:
    notes = []
    for name, column in columns.items():
        if name.casefold() == "id":
            notes.append(f"{name} is fitted as a term; if it only names rows, write `. - {name}`.")
        if column.dtype != "category":
            continue
        if twins := _twins(column.cat.categories):
            notes.append(f"{name} has {twins} as levels.")
        for level in column.cat.categories.intersection(list(cells.NUMBER_GAPS)):
            notes.append(
                f"{name} has {level!r} as a level: in text, only an empty cell or an unquoted NA "
                "is a gap."
            )
    return notes
