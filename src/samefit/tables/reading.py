"""Read a table from a file: Parquet, a workbook, or delimited text."""

from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from samefit.errors import TableError, UsageError
from samefit.tables.delimited import read_delimited
from samefit.tables.non_data import drop_blank_and_closing_rows
from samefit.tables.table import MAX_LINES_ABOVE_HEADER, Table, frame_of, header_among

PARQUET, WORKBOOKS = (".parquet", ".pq"), (".xlsx", ".xlsm", ".xls", ".ods")


def read_table(
    file: Path,
    names: Collection[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    codes: Collection[str] = (),
    label_columns: Collection[str] | None = None,
) -> Table:
    """Read a file, whose header is the line with most of the `names`.

    The columns among the `codes` keep their spelling, even if they hold numbers. If there are
    `label_columns`, only a label in one of those marks a closing row of totals.
    """
    if decimal not in (None, ".", ","):
        raise UsageError(f"the decimal mark is . or , and not {decimal!r}.")
    if not file.is_file():
        raise UsageError(f"there is no file {file}.")
    try:
        if file.suffix.lower() in PARQUET:
            table = _read_parquet(file)
        elif file.suffix.lower() in WORKBOOKS:
            table = _read_workbook(file, set(names), sheet)
        else:
            table = read_delimited(file, set(names), decimal, codes)
    except UsageError:
        raise
    except Exception as error:  # Each reader has errors of its own.
        raise TableError(f"cannot read {file}: {error}") from None
    table.given_decimal = decimal or table.given_decimal
    table.frame = table.frame.rename(columns=lambda name: str(name).strip())
    drop_blank_and_closing_rows(table, label_columns)
    return table


def _read_parquet(file: Path) -> Table:
    frame = frame_of(pyarrow.parquet.read_table(file, pre_buffer=False))
    frame = frame.reset_index(drop=not any(frame.index.names))
    # Unless pandas saved it as a category, a column's order of levels is an accident.
    saved = (pyarrow.parquet.read_schema(file).pandas_metadata or {}).get("columns", [])
    meant = {
        column["name"]: "category"
        for column in saved
        if column["pandas_type"] == "categorical" and column["name"] in frame
    }
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), object) | meant)
    return Table.of(frame, given_decimal=".")


def _read_workbook(file: Path, names: set[str], sheet: str | None) -> Table:
    sheets = pd.read_excel(
        file, None, header=None, dtype=object, na_filter=False, engine="calamine"
    )
    if sheet is not None and sheet not in sheets:
        raise TableError(f"unknown sheet {sheet!r}. Choose from: {', '.join(sheets)}.")
    headers = {
        name: header_among(
            cells.head(MAX_LINES_ABOVE_HEADER).astype(str).to_numpy().tolist(), names
        )
        for name, cells in sheets.items()
        if sheet in (None, name)
    }
    most = max(header.names_held for header in headers.values())
    best = [name for name, header in headers.items() if header.names_held == most]
    if len(best) > 1 and most:
        raise TableError(
            f"the sheets {', '.join(best)} all have these columns; choose with --sheet.",
            "ambiguous",
        )
    cells, line = sheets[best[0]], headers[best[0]].line
    if cells.empty:
        raise TableError(f"{file} has no rows.", "no rows")
    frame = cells[line + 1 :].set_axis(cells.iloc[line].fillna("").astype(str), axis=1)
    return Table.of(frame)
