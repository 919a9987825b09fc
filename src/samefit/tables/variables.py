"""Work out a formula's variables, such as `log(a)` or `factor(g)`, on every row of a table.

As in R, this comes before rows with gaps are dropped, so `scale(a)` sees all of `a`. A gap spreads
through arithmetic and comparisons, and TRUE and FALSE count as 1 and 0 in arithmetic.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from samefit.errors import TableError, UsageError
from samefit.tables.arrays import Array
from samefit.tables.formula import (
    COMPARISONS,
    Call,
    Chain,
    Literal,
    Name,
    Node,
    Parenthesised,
    Prefixed,
    find_all,
    label_of,
)
from samefit.tables.sample import require_affordable

_ELEMENTWISE = {
    name: getattr(np, name)
    for name in "abs ceil cos exp floor log10 log1p log2 sin sqrt tan tanh".split()  # noqa: SIM905
} | {"ceiling": np.ceil}
_ARITHMETIC = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARE = (np.equal, np.not_equal, np.less_equal, np.greater_equal, np.less, np.greater)
FACTORS = "factor", "as.factor", "C"
# The arguments that may be given by position, and then those that need their keywords.
_SIGNATURES = dict.fromkeys(
    [*_ELEMENTWISE, "I", "as.factor", "as.numeric", "center"], ("x", "")
) | {
    "log": ("x base", ""),
    "pmin": ("x y", ""),
    "pmax": ("x y", ""),
    "ifelse": ("test yes no", ""),
    "scale": ("x center scale", ""),
    "poly": ("x degree", "raw"),
    "bs": ("x df", "degree knots"),
    "cr": ("x df", ""),
    "factor": ("x levels", ""),
    "C": ("x contr", "levels"),
    "relevel": ("x ref", ""),
}
_ADVICE = {
    "offset": "samefit has no offsets; fit that column as a term, or for a gaussian model, "
    "subtract it from the response",
    "mean": "write center(x) or scale(x), or the number itself",
    "sd": "write scale(x), or the number itself",
    "ns": "for a spline, write bs(x, df = 4)",
    "interaction": "write a:b",
    "cbind": "it may only be the response, as in cbind(successes, failures) ~ x",
    "c": "a list may only follow %in%, or give levels or knots",
}
_CONSTANTS = {"pi": math.pi, "T": True, "F": False, "True": True, "False": False}
_CONTRASTS = "contr.sum", "contr.treatment"


@dataclass(frozen=True)
class Numbers:
    """Floats with NaN for a gap, or a single one. `logical` values are 0 and 1."""

    values: Array
    logical: bool = False


@dataclass(frozen=True)
class Categories:
    """A `pd.Categorical`. The baseline is the first level that occurs, unless one is given."""

    values: Any
    baseline: Any = None
    sums_to_zero: bool = False


@dataclass(frozen=True)
class Basis:
    """The columns of a polynomial or spline, shaped (rows, columns)."""

    values: Array


Value = Numbers | Categories | Basis


def columns_in(node: Node, columns: Collection[str]) -> list[str]:
    """List the columns that a variable reads, whether or not the table has them."""
    if isinstance(node, Name):
        return [node.name]
    names = (each.name for each in find_all(Name, node))
    others = (*_CONSTANTS, *_CONTRASTS)
    return list(dict.fromkeys(name for name in names if name in columns or name not in others))


def wanted_as_categories(node: Node) -> Iterator[str]:
    """Yield each column that is used as labels, once for each such use."""
    for each in find_all(object, node):  # Every node, of whatever kind.
        match each:
            case Call(function, (Name(name), *_)) if function in FACTORS:
                yield name
            case Chain(Name(name), (("==" | "!=", Literal(str())),)):
                yield name


def require_known_functions(node: Node) -> None:
    """Refuse a call that is not in the grammar, before its arguments are taken for columns."""
    for call in find_all(Call, node):
        if call.function not in ("c", *_CONTRASTS):
            _arguments_of(call)


def gaps_in(value: Value) -> Array:
    if isinstance(value, Categories):
        return value.values.codes < 0
    return np.isnan(value.values[:, 0] if isinstance(value, Basis) else value.values)


class Evaluator:
    """Evaluates variables. What a function learns from the first table, it keeps for later ones.

    Set `is_fitted` before giving it those.
    """

    def __init__(self) -> None:
        self.is_fitted = False
        self._learnt: dict[Call, dict[str, Any]] = {}
        self._columns: Mapping[str, Any] = {}
        self._basis_columns = 0

    def values_of(self, variables: list[Node], columns: Mapping[str, Any]) -> list[Value]:
        """`columns` are pandas series of floats, nullable booleans or categories."""
        self._columns, self._basis_columns = columns, 0
        try:
            with np.errstate(all="ignore"):
                values = [self._value(node) for node in variables]
            for node, value in zip(variables, values, strict=True):
                if not np.ndim(value.values):
                    raise UsageError(f"{node} uses no column, so it cannot be a variable.")
            return values
        finally:
            self._columns = {}  # A fitted model should not keep its table alive.

    def _value(self, node: Node) -> Value:
        match node:
            case Name(name) if name in self._columns:
                column = self._columns[name]
                if column.dtype == "category":
                    return Categories(column.array)
                if column.dtype == "boolean":
                    return Numbers(column.to_numpy(float, na_value=np.nan), logical=True)
                return Numbers(column.to_numpy())
            case Name() | Literal():
                constant = self._constant(node)
                if not isinstance(constant, str):
                    return Numbers(np.array(constant, float), isinstance(constant, bool))
            case Parenthesised(inner):
                return self._value(inner)
            case Prefixed("!", operand):
                return Numbers(1 - self._truth(operand), logical=True)
            case Prefixed(sign, operand):
                return Numbers(_ARITHMETIC[sign](0, self._numbers(operand)))
            case Chain(left, ((operator, right),)) if operator in COMPARISONS:
                return self._compare(left, operator, right)
            case Chain(left, (("%in%", right),)):
                return Numbers(
                    self._is_among(left, self._value(left), self._constants(right)) * 1.0,
                    logical=True,
                )
            case Chain(first, rest) if node.operator in "&|":
                truths = np.broadcast_arrays(
                    *map(self._truth, [first, *(each for _, each in rest)])
                )
                # One FALSE settles `&`, and one TRUE settles `|`, whatever is missing.
                settles = float(node.operator == "|")
                settled = np.equal(truths, settles).any(axis=0)
                return Numbers(np.where(settled, settles, np.max(truths, axis=0)), logical=True)
            case Chain(first, rest) if all(operator in _ARITHMETIC for operator, _ in rest):
                result = self._numbers(first)
                for operator, operand in rest:
                    result = _ARITHMETIC[operator](result, self._numbers(operand))
                return Numbers(result)
            case Call():
                return self._call(node)
        raise UsageError(f"{node} has no meaning inside a variable; see docs/formulas.md.")

    def _numbers(self, node: Node, value: Value | None = None) -> Array:
        """Return a node's numbers, from its `value` if that has been worked out already."""
        value = value or self._value(node)
        if isinstance(value, Numbers):
            return value.values
        if isinstance(value, Basis):
            raise UsageError(f"{node} is several columns, so it must stand by itself.")
        raise TableError(
            f"{label_of(node)} holds categories, and the formula does arithmetic on it.",
            "not a number",
            columns_in(node, self._columns),
        )

    def _truth(self, node: Node) -> Array:
        return np.sign(np.abs(self._numbers(node)))

    def _constant(self, node: Node) -> Any:
        match node:
            case Literal(value):
                return value
            case Name(name) if name in _CONSTANTS and name not in self._columns:
                return _CONSTANTS[name]
            case Prefixed("-", Literal(float(number))):
                return -number
        raise UsageError(f"the formula needs a number, a text or TRUE or FALSE, and has {node}.")

    def _constants(self, node: Node) -> list[Any]:
        listed = [node]
        if isinstance(node, Call) and node.function == "c":
            listed = [*node.arguments, *(value for _, value in node.keywords)]
        return [self._constant(each) for each in listed]

    def _compare(self, left: Node, operator: str, right: Node) -> Numbers:
        if isinstance(left, Literal) and operator in ("==", "!="):
            left, right = right, left
        value = self._value(left)
        is_text = isinstance(right, Literal) and isinstance(right.value, str)
        if is_text or (isinstance(value, Categories) and isinstance(right, Literal)):
            if operator not in ("==", "!="):
                raise UsageError(
                    f"categories and text can be compared only by == and !=, not {operator}."
                )
            matches = self._is_among(left, value, [self._constant(right)]) == (operator == "==")
            return Numbers(np.where(gaps_in(value), np.nan, matches), logical=True)
        one, other = self._numbers(left, value), self._numbers(right)
        holds = _COMPARE[COMPARISONS.index(operator)](one, other)
        return Numbers(np.where(np.isnan(one) | np.isnan(other), np.nan, holds), logical=True)

    def _is_among(self, node: Node, value: Value, wanted: list[Any]) -> Array:
        if isinstance(value, Categories):
            texts = {level_text(level) for level in wanted}
            among = [level_text(level) in texts for level in value.values.categories]
            return np.array([*among, False])[value.values.codes]
        if texts := {each for each in wanted if isinstance(each, str)}:
            raise UsageError(
                f"{node} is not text, so it cannot equal {min(texts)!r}; unquote that."
            )
        return np.isin(self._numbers(node, value), wanted)

    def _call(self, call: Call) -> Value:
        function, given = _arguments_of(call)
        if function == "ifelse":
            test, yes, no = (
                self._truth(given["test"]),
                *map(self._value, (given["yes"], given["no"])),
            )
            chosen = np.where(
                test == 1, self._numbers(given["yes"], yes), self._numbers(given["no"], no)
            )
            logical = all(getattr(value, "logical", False) for value in (yes, no))
            return Numbers(np.where(np.isnan(test), np.nan, chosen), logical)
        if function == "I":
            return self._value(given["x"])
        if function in (*FACTORS, "relevel"):
            return self._factor(call, given)
        x = self._numbers(given["x"])
        match function:
            case "as.numeric":
                return Numbers(x)
            case "log":
                base = self._numbers(given["base"]) if "base" in given else np.array(math.e)
                # As in R, the usual bases are exact: log(1000) / log(10) is just under 3.
                exact = {math.e: np.log, 2: np.log2, 10: np.log10}.get(
                    0 if base.ndim else float(base)
                )
                return Numbers(exact(x) if exact else np.log(x) / np.log(base))
            case "pmin" | "pmax":
                extreme = np.minimum if function == "pmin" else np.maximum
                return Numbers(extreme(x, self._numbers(given["y"])))
            case _ if function in _ELEMENTWISE:
                return Numbers(_ELEMENTWISE[function](x))
        if not x.ndim:
            raise UsageError(f"{call} needs a column.")
        if function in ("scale", "center"):
            return Numbers(self._scaled(call, x, given, divide=function == "scale"))
        return self._basis(call, x, given)

    def _factor(self, call: Call, given: dict[str, Node]) -> Categories:
        found = self._value(given["x"])
        if not isinstance(found, Categories):
            numbers = self._numbers(given["x"], found)
            if not numbers.ndim:
                raise UsageError(f"{call} needs a column.")
            found = Categories(categories_of(numbers, logical=getattr(found, "logical", False)))
        found = Categories(found.values)  # Making a factor again resets its contrasts.
        if self.is_fitted:  # The model codes later tables by the levels of the first.
            return found
        levels = {level_text(level): level for level in found.values.categories}

        def level_named(name: Any) -> Any:
            if level_text(name) not in levels:
                listed = ", ".join(list(levels)[:20])
                raise TableError(f"in {call}, {level_text(name)!r} is not one of: {listed}.")
            return levels[level_text(name)]

        if "levels" in given:
            order = dict.fromkeys(map(level_text, self._constants(given["levels"])))
            if unlisted := [text for text in levels if text not in order]:
                raise TableError(f"{call} leaves out the level {unlisted[0]!r}; list them all.")
            ordered = [levels[text] for text in order if text in levels]
            found = replace(found, values=found.values.reorder_categories(ordered))
        if "ref" in given:
            first = self._constant(given["ref"])
            if isinstance(first, float) and first in range(1, len(levels) + 1):
                first = found.values.categories[int(first) - 1]  # R takes a number for a place.
            elif isinstance(first, float):
                raise UsageError(
                    f'in {call}, put the level in quotes: ref = "{level_text(first)}".'
                )
            first = level_named(first)
            ordered = [first, *(level for level in found.values.categories if level != first)]
            found = replace(found, values=found.values.reorder_categories(ordered))
        match given.get("contr"):
            case None | Name("contr.treatment") | Call("contr.treatment", (), ()):
                return found
            case Name("contr.sum") | Call("contr.sum", (), ()):
                return replace(found, sums_to_zero=True)
            case Call("contr.treatment", (base,), ()) | Call(
                "contr.treatment", (), (("base", base),)
            ):
                # R takes a number here for the count of levels, and has no C() of a bare number.
                if isinstance(self._constant(base), float) and not isinstance(given["x"], Name):
                    raise UsageError(f"in {call}, choose the baseline with relevel().")
                return replace(found, baseline=level_named(self._constant(base)))
        raise UsageError(f"in {call}, the contrasts must be contr.treatment or contr.sum.")

    def _scaled(self, call: Call, x: Array, given: dict[str, Node], *, divide: bool) -> Array:
        if call not in self._learnt:
            present = x[~np.isnan(x)]
            centre = self._constant(given.get("center", Literal(True)))
            spread = self._constant(given.get("scale", Literal(divide)))
            if isinstance(centre, str) or isinstance(spread, str):
                raise UsageError(f"in {call}, center and scale are TRUE, FALSE or numbers.")
            if isinstance(centre, bool):
                centre = present.sum() / len(present) if centre else 0.0
            if isinstance(spread, bool):
                squares = np.sum((present - centre) ** 2)
                spread = np.sqrt(squares / max(1, len(present) - 1)) if spread else 1.0
            self._learnt[call] = {"centre": centre, "spread": spread}
        return (x - self._learnt[call]["centre"]) / self._learnt[call]["spread"]

    def _basis(self, call: Call, x: Array, given: dict[str, Node]) -> Basis:
        from formulaic.transforms import TRANSFORMS  # Slow to import, and needed only here.

        options: dict[str, Any] = {
            name: self._whole_number(call, given[name])
            for name in ("degree", "df")
            if name in given
        }
        if "raw" in given:
            options["raw"] = self._constant(given["raw"])
            if not isinstance(options["raw"], bool):
                raise UsageError(f"in {call}, raw should be TRUE or FALSE.")
        if "knots" in given:
            options["knots"] = sorted(self._constants(given["knots"]), key=_as_number)
        width = max(options.get("df", 1), options.get("degree", 1) + len(options.get("knots", ())))
        self._basis_columns += width
        require_affordable(len(x), self._basis_columns, 1)
        present = np.isfinite(x)
        if not (self.is_fitted or options.get("raw")) and len(np.unique(x[present])) <= width:
            raise TableError(
                f"{call} needs more than {width} distinct values to work on.",
                "too few rows",
                columns_in(call, self._columns),
            )
        transform: Callable[..., Any] = TRANSFORMS[call.function]
        try:
            made = transform(x[present], **options, _state=self._learnt.setdefault(call, {}))
        except ValueError as error:
            raise TableError(f"{call} cannot be worked out here. {error}") from None
        columns = list(made.values()) if isinstance(made, dict) else list(np.asarray(made).T)
        values = np.full((len(x), len(columns)), np.nan, order="F")
        values[present] = np.transpose(columns)
        return Basis(values)

    def _whole_number(self, call: Call, node: Node) -> int:
        match node:
            case Literal(float(number)) if number >= 1 and number.is_integer():
                return int(number)
        raise UsageError(f"in {call}, {node} should be a whole number from 1.")


def categories_of(numbers: Array, *, logical: bool = False) -> Any:
    """Return numbers as a `pd.Categorical`. As in R, those alike to 15 digits are one level."""
    places, distinct = pd.factorize(numbers)
    rounded = [each if each.is_integer() else float(f"{each:.15g}") for each in distinct.tolist()]
    levels, codes = np.unique(rounded, return_inverse=True)
    whole = all(level.is_integer() for level in levels.tolist())
    kind = bool if logical else int if whole else float
    return pd.Categorical.from_codes(np.append(codes, -1)[places], list(map(kind, levels)))


def level_text(level: Any) -> str:
    """Return a level as R would spell it, so that 2, 2.0 and "2" are the same one."""
    if isinstance(level, bool | np.bool_):
        return str(level).upper()
    if isinstance(level, float):
        return f"{level:.0f}" if level.is_integer() else f"{level:.15g}"
    return str(level)


def _as_number(constant: Any) -> float:
    if isinstance(constant, str):
        raise UsageError(f"a knot should be a number, not {constant!r}.")
    return constant


def _arguments_of(call: Call) -> tuple[str, dict[str, Node]]:
    """Match a call's arguments to their names, and refuse any that would be ignored."""
    function = call.function.removeprefix("np.")
    if function not in _SIGNATURES or (
        function != call.function and function not in (*_ELEMENTWISE, "log")
    ):
        advice = _ADVICE.get(
            function.rpartition(".")[2], f"they are {', '.join(sorted(_SIGNATURES))}"
        )
        raise UsageError(f"{call.function}() is not among a formula's functions: {advice}.")
    positional, by_keyword = map(str.split, _SIGNATURES[function])
    given = dict(call.keywords)
    free = [name for name in positional if name not in given]
    required = positional if function in ("pmin", "pmax", "ifelse", "relevel", "cr") else ["x"]
    given |= zip(free, call.arguments, strict=False)
    if len(given) < len(call.arguments) + len(call.keywords) or not (
        set(required) <= set(given) <= {*positional, *by_keyword}
    ):
        form = ", ".join([*positional, *(f"{name} =" for name in by_keyword)])
        raise UsageError(f"{call} has the wrong arguments; the form is {function}({form}).")
    return function, given
