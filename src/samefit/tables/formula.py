"""Read a formula's text into a tree, by R's rules of precedence (see docs/formulas.md).

Nothing here or later runs the text as code, so a formula from a stranger is safe to fit.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn, TypeVar

from samefit.errors import UsageError

_MAX_CHARACTERS, _MAX_DEPTH = 100_000, 60

COMPARISONS = "==", "!=", "<=", ">=", "<", ">"
# From the loosest to the tightest. The gaps are for `!` and for a sign.
_LEVELS = {
    "|": 1,
    "&": 2,
    **dict.fromkeys(COMPARISONS, 4),
    **dict.fromkeys(("+", "-"), 5),
    **dict.fromkeys(("*", "/"), 6),
    **dict.fromkeys(("%in%", "%%", "%/%"), 7),
    ":": 8,
    "^": 10,
}
_PREFIX_LEVELS = {"!": 3, "+": 9, "-": 9}
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
      | (?P<name>(?:[^\W\d]|\.)[\w.]*)
      | `(?P<quoted>[^`]+)`
      | (?P<text>"[^"\\]*"|'[^'\\]*')
      | (?P<symbol>%[^%\s]*%|\*\*|<-|&&|\|\||//|[=!<>]=|\S)
    )""",
    re.VERBOSE,
)
_ADVICE = {
    "<-": "to compare with a negative number, put a space after `<`",
    "&&": "write `&`",
    "||": "write `|`",
    "%": "for a remainder, write `%%`",
    "//": "for a whole quotient, write `%/%`",
    "=": "to compare, write `==`",
    "$": "name the column alone",
}
_USUAL_ADVICE = "put a name with spaces or symbols in `backticks`"


@dataclass(frozen=True)
class Name:
    name: str

    def __str__(self) -> str:
        plain = self.name.removeprefix("contr.").isidentifier()
        return self.name if plain else f"`{self.name}`"


@dataclass(frozen=True)
class Literal:
    value: float | str | bool

    def __str__(self) -> str:
        value = self.value
        return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else repr(value)


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    def __str__(self) -> str:
        named = (f"{keyword}={value}" for keyword, value in self.keywords)
        listed = ", ".join([*map(str, self.arguments), *named])
        function = "C" if self.function in ("factor", "as.factor") else self.function
        return f"[{listed}]" if function == "c" else f"{function}({listed})"


@dataclass(frozen=True)
class Prefixed:
    operator: str
    operand: Node

    def __str__(self) -> str:
        return f"{self.operator}{self.operand}"


@dataclass(frozen=True)
class Chain:
    """Operands joined from left to right by operators of one precedence, as in `a + b - c`."""

    first: Node
    rest: tuple[tuple[str, Node], ...]

    @property
    def operator(self) -> str:
        """The first operator, which shows the precedence of them all."""
        return self.rest[0][0]

    def __str__(self) -> str:
        links = (f" {operator.replace('^', '**')} {operand}" for operator, operand in self.rest)
        return f"{self.first}{''.join(links)}"


@dataclass(frozen=True)
class Parenthesised:
    inner: Node

    def __str__(self) -> str:
        return f"({self.inner})"


@dataclass(frozen=True)
class Dot:
    def __str__(self) -> str:
        return "."


Node = Name | Literal | Call | Prefixed | Chain | Parenthesised | Dot
_Kind = TypeVar("_Kind")


def parse(text: str) -> tuple[Node, Node]:
    """Return the two sides of `response ~ terms`. Raises UsageError if it cannot be read."""
    if len(text) > _MAX_CHARACTERS:
        raise UsageError(f"a formula may have {_MAX_CHARACTERS:,} characters at most.")
    return _Parser(text).formula()


def label_of(node: Node) -> str:
    """Return the name of a variable, as the output shows it."""
    return node.name if isinstance(node, Name) else str(node)


def find_all(kind: type[_Kind], node: Node) -> Iterator[_Kind]:
    """Yield every node of one kind, of this one and all those inside it, from left to right."""
    if isinstance(node, kind):
        yield node
    inside: list[Node] = []
    match node:
        case Call(_, arguments, keywords):
            inside = [*arguments, *(value for _, value in keywords)]
        case Chain(first, rest):
            inside = [first, *(operand for _, operand in rest)]
        case Prefixed(_, inner) | Parenthesised(inner):
            inside = [inner]
    for child in inside:
        yield from find_all(kind, child)


class _Parser:
    def __init__(self, text: str) -> None:
        self._text, self._depth = text, 0
        found = _TOKEN.finditer(text.rstrip())
        tokens = [(str(token.lastgroup), token[str(token.lastgroup)]) for token in found]
        # Reversed, so that the next one is the last.
        self._tokens = [("end", "")] * 2 + [
            ("symbol", "^") if token == ("symbol", "**") else token for token in reversed(tokens)
        ]

    def formula(self) -> tuple[Node, Node]:
        if self._tokens.count(("symbol", "~")) != 1 or self._next == "~":
            raise UsageError(f"write the formula as `response ~ terms`, not {self._text!r}.")
        response = self._expression()
        self._expect("~")
        terms = self._expression()
        if self._tokens[-1][0] != "end":
            self._refuse_next()
        return response, terms

    @property
    def _next(self) -> str | None:
        """The next token, if it is a symbol."""
        kind, text = self._tokens[-1]
        return text if kind == "symbol" else None

    def _expression(self, loosest: int = 0) -> Node:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise UsageError(f"a formula may be nested {_MAX_DEPTH} deep at most.")
        node = self._operand()
        while (level := _LEVELS.get(self._next or "", -1)) >= loosest:
            rest = []
            while _LEVELS.get(self._next or "") == level:
                _, operator = self._tokens.pop()
                # Only a power binds to the right.
                rest.append((operator, self._expression(level + (operator != "^"))))
                if operator in COMPARISONS and self._next in COMPARISONS:
                    self._refuse_next("join two comparisons with `&`")
            node = Chain(node, tuple(rest))
        self._depth -= 1
        return node

    def _operand(self) -> Node:
        kind, text = self._tokens[-1]
        if kind == "end" or (kind == "symbol" and text not in ("(", "[", "{", *_PREFIX_LEVELS)):
            self._refuse_next()
        self._tokens.pop()
        match kind, text:
            case "number", _:
                return Literal(float(text.removesuffix("L")))
            case "text", _:
                return Literal(text[1:-1])
            case "name", _ if self._next == "(":
                self._tokens.pop()
                return self._call(text, ")")
            case "name", ".":
                return Dot()
            case "name", "TRUE" | "FALSE":
                return Literal(text == "TRUE")
            case "name" | "quoted", _:
                return Name(text)
            case _, "[":
                return self._call("c", "]")
            case _, "{":
                return self._call("I", "}")
            case _, "(":
                inner = self._expression()
                self._expect(")")
                return Parenthesised(inner)
        return Prefixed(text, self._expression(_PREFIX_LEVELS[text]))

    def _call(self, function: str, closing: str) -> Node:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while self._next != closing:
            if arguments or keywords:
                self._expect(",")
            if self._tokens[-1][0] == "name" and self._tokens[-2] == ("symbol", "="):
                (_, keyword), _ = self._tokens.pop(), self._tokens.pop()
                keywords.append((keyword, self._expression()))
            else:
                arguments.append(self._expression())
        self._tokens.pop()
        match function, arguments, keywords:
            case "Q", [Literal(str(name))], []:
                return Name(name)
        return Call(function, tuple(arguments), tuple(keywords))

    def _expect(self, symbol: str) -> None:
        if self._next != symbol:
            self._refuse_next()
        self._tokens.pop()

    def _refuse_next(self, advice: str | None = None) -> NoReturn:
        kind, text = self._tokens[-1]
        fault = "it ends too soon"
        if kind != "end":
            fault = f"{text!r} is out of place; {advice or _ADVICE.get(text, _USUAL_ADVICE)}"
        raise UsageError(f"cannot read the formula {self._text[:200]!r}: {fault}.")
