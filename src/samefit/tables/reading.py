"""Read a table from a file. Arrow and calamine parse it; this finds its header and its data.

The header is the line that holds most of the formula's names, which also shows the separator.
"""

import csv
import io
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
from charset_normalizer import from_bytes

from samefit.errors import TableError, UsageError, require_known
from samefit.tables.cells import NUMBER_GAPS, decimal_marks

_SEPARATORS = "\t;|, "
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of preference.
_WORKBOOKS = ".xlsx", ".xlsm", ".xls", ".ods"
_HEAD_BYTES, _HEAD_LINES, _MAX_LINES_ABOVE = 2**22, 2000, 100
_MAX_CLOSING_ROWS = 10
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?([eE][+\-]?\d+)?", re.ASCII)
_TOTALS = re.compile(r"\s*((grand )?totals?|sum|mean|average):?\s*", re.IGNORECASE)


@dataclass
class Table:
    """The frame's index numbers the data rows. `decimal` is None if the file does not show it."""

    frame: Any
    decimal: str | None = "."
    notes: list[str] = field(default_factory=list)


def read_table(
    file: Path,
    names: Collection[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    codes: Collection[str] = (),
) -> Table:
    """`names` are words that may be columns. Those among the `codes` keep their spelling."""
    if decimal not in (None, ".", ","):
        raise UsageError(f"the decimal mark is . or , and not {decimal!r}.")
    if not file.is_file():
        raise UsageError(f"there is no file {file}.")
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            table = _read_parquet(file)
        elif file.suffix.lower() in _WORKBOOKS:
            table = _read_workbook(file, names, sheet)
        else:
            table = _read_text(file, names, decimal, codes)
    except UsageError:
        raise
    except Exception as error:  # Each reader has errors of its own.
        raise TableError(f"cannot read {file}: {error}") from None
    table.decimal = decimal or table.decimal
    return _without_furniture(table)


def _read_parquet(file: Path) -> Table:
    frame = _to_frame(pyarrow.parquet.read_table(file, pre_buffer=False))
    frame = frame.reset_index(drop=not any(frame.index.names))
    # Unless pandas saved it as a category, a column's order of levels is an accident.
    saved = (pyarrow.parquet.read_schema(file).pandas_metadata or {}).get("columns", [])
    meant = {
        it["name"]: "category"
        for it in saved
        if it["pandas_type"] == "categorical" and it["name"] in frame
    }
    return Table(frame.astype(dict.fromkeys(frame.select_dtypes("category"), object) | meant))


def _read_workbook(file: Path, names: Collection[str], sheet: str | None) -> Table:
    sheets = pd.read_excel(
        file, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    if sheet is not None:
        require_known("sheet", sheet, sheets)
    headers = {
        name: _header_among(cells.head(_MAX_LINES_ABOVE).astype(str).to_numpy().tolist(), names)
        for name, cells in sheets.items()
        if sheet in (None, name)
    }
    best = [name for name in headers if headers[name][0][0] == max(headers.values())[0][0]]
    if len(best) > 1 and headers[best[0]][0][0]:
        raise TableError(
            f"the sheets {', '.join(best)} all have these columns; choose with --sheet.",
            "ambiguous",
        )
    cells, (_, line) = sheets[best[0]], headers[best[0]]
    if cells.empty:
        raise TableError(f"{file} has no rows.", "no rows")
    frame = cells[line + 1 :].set_axis(cells.iloc[line].fillna("").astype(str), axis=1)
    texts = (it for it in frame.head(_HEAD_LINES).to_numpy().ravel() if isinstance(it, str))
    return Table(frame, _only(decimal_marks(texts)))


def _read_text(
    file: Path, names: Collection[str], decimal: str | None, codes: Collection[str]
) -> Table:
    with pa.input_stream(file) as stream:
        head = stream.read(_HEAD_BYTES)
    is_whole = len(head) < _HEAD_BYTES
    whole_characters = head if is_whole else head.rstrip(bytes(range(128, 256)))
    readings = from_bytes(
        whole_characters, cp_isolation=_ENCODINGS, threshold=1, preemptive_behaviour=False
    )
    decoded = min(readings, key=lambda it: _ENCODINGS.index(it.encoding), default=None)
    if decoded is None or "\0" in str(decoded):
        raise TableError(
            f"{file} is not text in UTF-8, UTF-16 or Windows-1252, nor named .xlsx or .parquet."
        )
    lines = list(islice(io.StringIO(str(decoded), newline=None), _HEAD_LINES))
    if not "".join(lines).strip():
        raise TableError(f"{file} is empty: it has no rows.", "no rows")

    def split(separator: str, some: Iterable[str]) -> Any:
        return csv.reader(some, delimiter=separator, skipinitialspace=True)

    headers = {
        it: _header_among([next(split(it, [line])) for line in lines[:_MAX_LINES_ABOVE]], names)
        for it in _SEPARATORS
    }
    separator = max(headers, key=lambda it: (headers[it][0][0], it != " ", headers[it][0][1]))
    reader = split(separator, lines[headers[separator][1] :])
    header = next(reader)
    above = headers[separator][1] + reader.line_num
    rows = [row for row in reader if len(row) > 1 or len(header) == 1][: None if is_whole else -1]
    if rows and all(len(row) == len(header) + 1 for row in rows):
        # R writes no heading over its row names, and some programs end each row with a separator.
        header = ["", *header] if any(row[-1].strip() for row in rows) else [*header, ""]
    rows = [row for row in rows if len(row) == len(header)]
    if is_whole and not "".join(lines[above:]).strip() and len(lines) < _HEAD_LINES:
        raise TableError(f"{file} has a header and no rows.", "no rows")

    marks = decimal_marks({cell for row in rows for cell in row})
    # Where commas part the cells, a point is a decimal point unless the file shows otherwise.
    mark = (
        decimal
        or _only(marks)
        or (
            "."
            if separator == "," and not any("," in cell for row in rows for cell in row)
            else None
        )
    )
    numeric = [
        mark == "."
        and header[place].strip() not in codes
        and all(_PLAIN_NUMBER.fullmatch(row[place]) or row[place] in NUMBER_GAPS for row in rows)
        for place in range(len(header))
    ]
    try:
        frame, notes = _parse(file, decoded.encoding, separator, above, numeric)
    except pa.ArrowInvalid:  # A column that began as numbers goes on otherwise.
        frame, notes = _parse(file, decoded.encoding, separator, above, [False] * len(header))
    return Table(frame.set_axis(header, axis=1), mark, notes)


def _parse(
    file: Path, encoding: str, separator: str, above: int, numeric: list[bool]
) -> tuple[Any, list[str]]:
    remarks, ragged = [], []

    def on_odd_line(line: Any) -> str:
        cells = [cell for cell in line.text.split(separator) if cell.strip()]
        if len(cells) > 1:
            ragged.append(line)
            return "error"
        remarks.extend(cells)
        return "skip"

    types = {str(place): pa.float64() if it else pa.string() for place, it in enumerate(numeric)}
    try:
        parsed = pyarrow.csv.read_csv(
            file,
            pyarrow.csv.ReadOptions(
                column_names=list(types),
                skip_rows=above,
                encoding="utf8" if encoding in ("ascii", "utf_8") else encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=not all(numeric),
                ignore_empty_lines=len(numeric) > 1,
                invalid_row_handler=on_odd_line,
            ),
            pyarrow.csv.ConvertOptions(column_types=types, null_values=NUMBER_GAPS),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise TableError(
            f"the header has {len(types)} cells, but this line has {ragged[0].actual_columns}: "
            f"{ragged[0].text[:200]!r}. Every line needs them all, and a cell that holds "
            f"{separator!r} must be in quotes."
        ) from None
    whole_row = rf"\n([^\n]*{re.escape(separator)}){{{len(types) - 1}}}[^\n]*"
    for column in (
        it for it, is_numeric in zip(parsed.columns, numeric, strict=True) if not is_numeric
    ):
        suspects = column.filter(pyarrow.compute.match_substring_regex(column, whole_row))
        for cell in suspects[:1].to_pylist():
            raise TableError(
                "a quotation mark that is not closed has swallowed whole rows into one cell: "
                f"{cell[:100]!r}.",
                "ambiguous",
            )
    notes = [
        f"Lines of one cell were left out: {len(remarks)}, the first {it[:60]!r}."
        for it in remarks[:1]
    ]
    return _to_frame(parsed), notes


def _to_frame(parsed: Any) -> Any:
    """A column at a time, and Arrow's allocator would keep what that frees."""
    frame = parsed.to_pandas(split_blocks=True, self_destruct=True)
    pa.default_memory_pool().release_unused()
    return frame


def _header_among(rows: list[list[Any]], names: Collection[str]) -> tuple[tuple[int, int], int]:
    """The best score, by names held and then by cells filled, and the first line that has it."""
    cells = ({str(cell).strip() for cell in row} - {""} for row in rows)
    scores = [(len(filled & set(names)), len(filled)) for filled in cells] or [(0, 0)]
    return max(scores), scores.index(max(scores))


def _only(marks: set[str]) -> str | None:
    return marks.pop() if len(marks) == 1 else None


def _without_furniture(table: Table) -> Table:
    """Without blank rows, or closing rows of totals. The rest keep their numbers."""
    frame = table.frame.rename(columns=lambda name: str(name).strip())
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
    blank = pd.Series(True, frame.index)
    for _, column in frame.items():
        if blank.any():
            is_text = not pd.api.types.is_numeric_dtype(column)
            blank &= column.isna() | (is_text and column.astype(str).str.strip() == "")
    frame = frame[~blank] if blank.any() else frame
    for number, row in frame[: -_MAX_CLOSING_ROWS - 1 : -1].iterrows():
        cells = {place: it for place, it in enumerate(row) if pd.notna(it) and str(it).strip()}
        place, label = next(iter(cells.items()))
        if _TOTALS.fullmatch(str(label)) and (frame.iloc[:, place] == label).sum() == 1:
            table.notes.append(
                f"Data row {number:,} and any below it were left out, as it says {label.strip()!r}."
            )
            frame = frame.loc[: number - 1]
        elif len(cells) > 1:  # One cell is a footnote, which may follow the totals.
            break
    table.frame = frame
    return table
