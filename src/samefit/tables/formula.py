"""Parse a formula against a table's columns, and for a study file, limit what it may call."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS

from samefit.errors import TableError, UsageError, require_known

SAFE_TRANSFORMS = (
    "C", "I", "Q", "abs", "bs", "center", "cr", "exp", "log", "log10", "log1p", "log2", "poly",
    "scale", "sqrt", "tanh", "contr.sum", "contr.treatment",
)  # fmt: skip
_QUOTED_OR_NAME = re.compile(
    r"""`([^`]*)`|Q\(['"](.*?)['"]\)|'[^']*'|"[^"]*"|(?<![\w.])([^\W\d][\w.]*)(?![\w.]|\s*\(|\s*=[^=])"""
)
_ARITHMETIC = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Name, ast.Load, ast.keyword, ast.Add,
    ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.BitAnd, ast.BitOr, ast.unaryop, ast.cmpop,
)  # fmt: skip


@dataclass(frozen=True)
class Parsed:
    """formulaic's terms on each side. Two on the left are successes and failures."""

    left: list[Any]
    right: list[Any]


def words_in(text: str) -> list[str]:
    """All that could be a column's name."""
    return list(dict.fromkeys(filter(None, ("".join(it) for it in _QUOTED_OR_NAME.findall(text)))))


def codes_in(text: str) -> list[str]:
    """The columns that are wanted as categories, even if they look like numbers."""
    return words_in(" ".join(re.findall(r"\b(?:C|factor)\((`[^`]*`|[^,()]*)", text)))


def columns_of(factor: Any) -> list[str]:
    if factor.eval_method.name != "PYTHON":
        return [factor.expr] * (factor.eval_method.name == "LOOKUP")
    return [word for word in words_in(factor.expr) if word not in ("True", "False", "None")]


def parse(
    text: str, columns: Collection[str], reserved: Collection[str], *, trusted: bool
) -> Parsed:
    """A dot stands for the columns that are not the response, nameless or `reserved`."""

    def quoted(found: re.Match[str]) -> str:
        """Python would take `Sepal.Length` for an attribute."""
        return f"`{found[3]}`" if found[3] in columns and "." in found[3] else found[0]

    if re.search(r"\bcbind\(", text):
        raise UsageError("write counts as `successes + failures ~ x`, not with cbind.")
    # R's spellings, outside quotation marks.
    text = re.sub(
        r"""(`[^`]*`|'[^']*'|"[^"]*")|(\^)|\b(?:as\.)?factor\(""",
        lambda it: it[1] or ("**" if it[2] else "C("),
        text,
    )
    left_names = words_in(text.partition("~")[0])
    free = [name for name in columns if name and name not in (*reserved, *left_names)]
    try:
        whole = Formula(
            _QUOTED_OR_NAME.sub(quoted, text), _context={"__formulaic_variables_available__": free}
        )
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0].rstrip(".")
        raise UsageError(
            f"cannot read the formula {text!r}: {reason}. Put a name with spaces or symbols in "
            "`backticks`."
        ) from None
    sides = [getattr(whole, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, SimpleFormula) for side in sides):
        raise UsageError(f"write the formula as `response ~ terms`, not {text!r}.")
    parsed = Parsed(*(list(side or ()) for side in sides))
    if len(parsed.left) not in (1, 2) or any(
        len(term.factors) != 1 or term == "1" for term in parsed.left
    ):
        raise UsageError(f"the left of {text!r} should be a response, or `successes + failures`.")
    for factor in factors_of([*parsed.left, *parsed.right]):
        if not trusted and factor.eval_method.name == "PYTHON":
            _require_safe(factor.expr)
        for name in used_by(factor, columns):
            _require_column(name, columns)
    return parsed


def factors_of(terms: list[Any]) -> Iterator[Any]:
    yield from dict.fromkeys(factor for term in terms for factor in term.factors)


def used_by(factor: Any, columns: Collection[str]) -> list[str]:
    """Without the names of transforms, unless the table has such a column."""
    lookup = factor.eval_method.name == "LOOKUP"
    return [
        it
        for it in columns_of(factor)
        if lookup or it in columns or it.partition(".")[0] not in TRANSFORMS
    ]


def _require_column(name: str, columns: Collection[str]) -> None:
    try:
        require_known(
            "column", name, columns if name in columns else list(filter(None, columns))[:200]
        )
    except UsageError as error:
        raise TableError(str(error), "no such column", [name]) from None
    if list(columns).count(name) > 1:
        raise TableError(f"the table has more than one column named {name}.", "ambiguous", [name])


def _require_safe(code: str) -> None:
    """Arithmetic on columns and numbers, and calls of the listed transforms."""

    def check(node: ast.AST, *, is_argument: bool = False) -> None:
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.Call):
            allowed, children = (
                ast.unparse(node.func).removeprefix("np.") in SAFE_TRANSFORMS,
                children[1:],
            )
        elif isinstance(node, ast.Constant):
            allowed = is_argument or isinstance(node.value, int | float)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            allowed = any(isinstance(it, ast.Name) for it in ast.walk(node))  # 9**9**9 never ends.
        else:
            allowed = isinstance(node, _ARITHMETIC) or (is_argument and isinstance(node, ast.List))
        if not allowed:
            raise UsageError(
                f"a study file's formula may not hold {ast.unparse(node) or code!r}. It may use "
                f"arithmetic, comparisons and: {', '.join(SAFE_TRANSFORMS)}."
            )
        for child in children:
            check(
                child, is_argument=isinstance(node, ast.Call | ast.keyword | ast.List | ast.Compare)
            )

    # formulaic splits at backticks even within a string, where they could hide code from this
    # check.
    if any("`" in it[0] for it in _QUOTED_OR_NAME.finditer(code) if it[1] is None) or "\\" in code:
        raise UsageError(
            f"a study file's formula may not hold a backslash, or a backtick in a string: {code!r}."
        )
    check(ast.parse(re.sub(r"`[^`]*`", "column", code), mode="eval"))
