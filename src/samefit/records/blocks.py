"""Define blocks of text and tables, and write them for a terminal, as Markdown or as HTML.

A result is described once, as blocks, so that all three say the same. Each writer treats every
string as plain text, since users' names and frameworks' messages end up in them.
"""

import html
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from rich.cells import cell_len

Tone = Literal["", "good", "bad", "warning", "muted", "strong"]
Paint = Callable[[str, Tone], str]

_MAX_MARKDOWN_ITEMS, _MAX_MARKDOWN_CHARACTERS = 10, 300
_MAX_HTML_CHARACTERS = 2000
_MARKDOWN_MARKS = {"bad": "❌ ", "warning": "⚠️ "}


class Styled:
    """A line of text whose parts have tones. A part is a string, or a string and its tone."""

    def __init__(self, *parts: str | tuple[str, Tone]) -> None:
        self.parts: list[tuple[str, Tone]] = [
            (part, "") if isinstance(part, str) else part for part in parts
        ]


Text = str | Styled


@dataclass(frozen=True)
class TextTable:
    """A table whose first row and first column are headings. A row may be shorter than the first.

    Attributes:
        layout: "numbers" aligns columns to the right, and "words" to the left.
    """

    rows: Sequence[Sequence[Text]]
    layout: Literal["numbers", "words"] = "numbers"


@dataclass(frozen=True)
class Notes:
    """A list, each of whose items may have several lines. An empty one is not shown."""

    items: Sequence[Text]
    title: str = ""


# A `Text` block is one line. An empty one is a blank line in a terminal, and is left out elsewhere.
Block = Text | TextTable | Notes


def as_text(blocks: Iterable[Block], paint: Paint = lambda text, tone: text) -> str:
    """Write blocks for a terminal. `paint` adds the colour of a tone."""
    lines: list[str] = []
    for block in blocks:
        if isinstance(block, TextTable):
            lines += _table_as_text(block, paint)
        elif isinstance(block, Notes):
            if block.title and block.items:
                lines.append(paint(block.title, "strong"))
            lines += [_printable(item, paint, keep_lines=True) for item in block.items]
        else:
            lines.append(_printable(block, paint))
    return "\n".join(lines)


def as_markdown(blocks: Iterable[Block]) -> str:
    """Write blocks as Markdown, short enough for a pull request."""
    parts = []
    for block in blocks:
        if isinstance(block, TextTable):
            head, *rows = ([_markdown(cell) for cell in row] for row in block.rows)
            lines = [f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows)]
            parts.append("\n".join(lines))
        elif isinstance(block, Notes):
            lines = [f"- {_markdown(item)}" for item in block.items[:_MAX_MARKDOWN_ITEMS]]
            if (more := len(block.items) - len(lines)) > 0:
                lines.append(f"- and {more} more, in the HTML report")
            parts += [f"**{block.title}**" if block.title and lines else "", "\n".join(lines)]
        else:
            parts.append(_markdown(block))
    return "\n\n".join(filter(None, parts))


def as_html(blocks: Iterable[Block]) -> str:
    """Write blocks as HTML, for the report and for notebooks."""
    parts = []
    for block in filter(None, blocks):
        if isinstance(block, TextTable):
            head, *rows = ([_html(cell) for cell in row] for row in block.rows)
            body = "".join(f"<tr><th>{name}<td>{'<td>'.join(cells)}</tr>" for name, *cells in rows)
            parts.append(
                f'<div class="scroll"><table class="{block.layout}">'
                f"<tr><th>{'<th>'.join(head)}</tr>{body}</table></div>"
            )
        elif not isinstance(block, Notes):
            parts.append(f"<p>{_html(block)}</p>")
        elif block.items:
            items = "".join(f"<li>{_html(item)}</li>" for item in block.items)
            title = f"<h3>{html.escape(block.title)}</h3>" if block.title else ""
            parts.append(f'{title}<ul class="notes">{items}</ul>')
    return "\n".join(parts)


def _parts(text: Text) -> list[tuple[str, Tone]]:
    return [(text, "")] if isinstance(text, str) else text.parts


def _table_as_text(table: TextTable, paint: Paint) -> Iterator[str]:
    head, *rows = table.rows
    # A heading may have two lines, to keep its column narrow.
    headings: list[Sequence[Text]] = [head]
    if any(isinstance(cell, str) and "\n" in cell for cell in head):
        split = [str(cell).rpartition("\n") for cell in head]
        headings = [[upper for upper, _, _ in split], [lower for _, _, lower in split]]
    rows = [*headings, *rows]
    lengths = [[cell_len(_printable(cell)) for cell in row] for row in rows]
    widths = [max(column) for column in zip_longest(*lengths, fillvalue=0)]
    for row, row_lengths in zip(rows, lengths, strict=True):
        padded = []
        for column, (cell, length) in enumerate(zip(row, row_lengths, strict=True)):
            text, padding = _printable(cell, paint), " " * (widths[column] - length)
            padded.append(
                padding + text if column and table.layout == "numbers" else text + padding
            )
        yield "  ".join(padded).rstrip()


def _printable(text: Text, paint: Paint | None = None, *, keep_lines: bool = False) -> str:
    """Return text with no control characters, which could steer the terminal."""
    control = r"[\x00-\x09\x0b-\x1f\x7f-\x9f]" if keep_lines else r"[\x00-\x1f\x7f-\x9f]"
    parts = [(re.sub(control, " ", part), tone) for part, tone in _parts(text)]
    return "".join(paint(part, tone) if paint and tone else part for part, tone in parts)


def _markdown(text: Text) -> str:
    """Return text as one line of Markdown, shortened and with its special characters escaped."""
    written = []
    for part, tone in _parts(text):
        line = _shortened(re.sub(r"\s+", " ", part), _MAX_MARKDOWN_CHARACTERS)
        line = re.sub(r"([\\`*_\[\]<>|~&#@$!])", r"\\\1", line)
        written.append(f"**{line}**" if tone == "strong" else _MARKDOWN_MARKS.get(tone, "") + line)
    return "".join(written).strip()


def _html(text: Text) -> str:
    parts = (
        (html.escape(_shortened(part, _MAX_HTML_CHARACTERS)), tone) for part, tone in _parts(text)
    )
    return "".join(f'<span class="{tone}">{part}</span>' if tone else part for part, tone in parts)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
