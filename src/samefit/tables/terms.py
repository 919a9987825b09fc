"""One side of a formula, worked out on a table by formulaic."""

import warnings
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS

from samefit.errors import TableError
from samefit.tables import cells
from samefit.tables.arrays import Array
from samefit.tables.formula import SAFE_TRANSFORMS, factors_of, used_by
from samefit.tables.glm import too_few_rows
from samefit.tables.reading import Table
from samefit.tables.sample import (
    require_affordable,
    require_finite,
)


def _category(values: Any, *arguments: Any, **options: Any) -> Any:
    """formulaic's C, with the level of 2.0 named 2."""
    values = pd.Series(values)
    if values.dtype == float and (values % 1 == 0).all():
        values = values.astype(int)
    return TRANSFORMS["C"](values, *arguments, **options)


_CONTEXT = {"C": _category, "abs": np.abs, "log1p": np.log1p, "sqrt": np.sqrt, "tanh": np.tanh}


class Terms:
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
            warnings.simplefilter("error", DataMismatchWarning)
            return formula.get_model_matrix(frame, context=_CONTEXT | context, **options)
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
        raise TableError(
            f"cannot work out the formula on this table: {error} Its functions are "
            f"formulaic's, such as {', '.join(SAFE_TRANSFORMS)}."
        ) from None
