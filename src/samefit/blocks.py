"""Lines and tables of text, shown in a terminal or as HTML."""

import html
import re
from collections.abc import Iterable

from rich.cells import cell_len

# A line of text, or a table whose first row and first column are headings.
Block = str | list[list[str]]


def as_text(blocks: Iterable[Block]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, str):
            lines.append(_printable(block))
            continue
        rows = [list(map(_printable, row)) for row in block]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            padded = (
                " " * (width - cell_len(it)) + it
                for it, width in zip(cells, widths[1:], strict=True)
            )
            lines.append("  ".join([name + " " * (widths[0] - cell_len(name)), *padded]).rstrip())
    return "\n".join(lines)


def as_html(blocks: Iterable[Block]) -> str:
    parts = []
    for block in filter(None, blocks):
        if isinstance(block, str):
            parts.append(f"<p>{html.escape(block)}</p>")
            continue
        head, *rows = ([html.escape(cell) for cell in row] for row in block)
        body = "".join(f"<tr><th>{name}<td>{'<td>'.join(cells)}</tr>" for name, *cells in rows)
        parts.append(
            '<div class="scroll"><table '
            f'class="numbers"><tr><th>{"<th>".join(head)}</tr>{body}</table></div>'
        )
    return "\n".join(parts)


def _printable(text: str) -> str:
    """A table's text must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)
