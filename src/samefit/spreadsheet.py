"""A frame as CSV that a spreadsheet opens safely."""

import csv
import re

import pandas as pd

# Spreadsheets run a cell that begins with one of these, even after white space.
_FORMULA_START = r"^(?=\s*[=+\-@]|[\t\r\n])"


def to_csv(frame: pd.DataFrame) -> str:
    """Text that looks like a formula gets a leading apostrophe, which keeps it text."""
    text = frame.select_dtypes(exclude=["number", "datetimetz"]).astype("string")
    guarded = {
        name: text[name].str.replace(re.compile(_FORMULA_START), "'", regex=True) for name in text
    }
    # Without the byte-order mark, Excel takes UTF-8 for a legacy encoding.
    return "\ufeff" + frame.assign(**guarded).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
