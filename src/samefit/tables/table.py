"""A table as it was read, and what its readers share: headers, and the forms of numbers."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute

from samefit.tables.arrays import Array


def _number_with(mark: str, separator: str) -> str:
    grouped = f"[1-9]\\d{{0,2}}(?:[{separator} '’\u00a0\u202f]\\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"[+\-−]?(?:(?:{digits})(?:[eE][+\-]?\d+)?|(?i:inf(?:inity)?))"


NUMBER_FORMS = {".": _number_with(".", ","), ",": _number_with(",", ".")}
MAX_LINES_ABOVE_HEADER = 100


class Header(NamedTuple):
    names_held: int
    cells: int
    line: int


@dataclass
class Table:
    """The frame's index numbers the data rows from 1, of `rows` in all, counting any left out.

    `given_decimal` overrules what the cells show of the decimal mark. `likely_decimal` is the mark
    that the file's separator suggests, or another file does. If `na_is_text`, the reader has
    already made gaps of the unquoted NAs.
    """

    frame: Any
    rows: int
    given_decimal: str | None = None
    likely_decimal: str | None = None
    na_is_text: bool = False
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, frame: Any, given_decimal: str | None = None) -> Self:
        """Return a table of all of a frame's rows, numbered from 1."""
        return cls(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), len(frame), given_decimal)

    @cached_property
    def shown_decimals(self) -> set[str]:
        """The decimal marks that some cell can only be read with. This reads every cell."""
        marks: set[str] = set()
        for _, column in self.frame.select_dtypes(exclude=["number", "bool"]).items():
            if column.dtype == object:  # A workbook's numbers are not text, and show nothing.
                column = column[[isinstance(cell, str) for cell in column]]
            texts = pd.Series(column.dropna().unique()).astype(str)
            marks |= decimal_marks(pa.array(texts, pa.string()))
        return marks

    @property
    def decimal(self) -> str | None:
        """The mark that was given, or else the only one that is shown or likely."""
        if self.given_decimal:
            return self.given_decimal
        if not self.shown_decimals:
            return self.likely_decimal
        return next(iter(self.shown_decimals)) if len(self.shown_decimals) == 1 else None

    def decimal_for(self, text: str) -> str | None:
        """Return the mark by which to read a text such as `1.250`, or None if that is in doubt."""
        if self.given_decimal:
            return self.given_decimal
        if self.likely_decimal and self.likely_decimal in text:
            return self.likely_decimal if self.shown_decimals <= {self.likely_decimal} else None
        # Only the table's own cells can show that a mark groups thousands.
        return self.decimal if self.shown_decimals else None


def matches(texts: Any, pattern: str) -> Array:
    """Mark the texts of an Arrow array that match a regular expression as a whole."""
    found = pyarrow.compute.match_substring_regex(texts, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def decimal_marks(texts: Any) -> set[str]:
    """Return each mark by which some text is a number, while by the other it is not."""
    point, comma = (matches(texts, rf'\s*"?{form}"?\s*') for form in NUMBER_FORMS.values())
    return {mark for mark, alone in ((".", point & ~comma), (",", comma & ~point)) if alone.any()}


def frame_of(parsed: Any) -> Any:
    """Convert an Arrow table a column at a time, and give back what its allocator would keep."""
    frame = parsed.to_pandas(split_blocks=True, self_destruct=True)
    pa.default_memory_pool().release_unused()
    return frame


def header_among(rows: list[list[Any]], names: set[str]) -> Header:
    """Return the first of the rows that hold most of the names, and then most cells."""
    cells = ({str(cell).strip() for cell in row} - {""} for row in rows)
    scores = [(len(filled & names), len(filled)) for filled in cells] or [(0, 0)]
    return Header(*max(scores), scores.index(max(scores)))
