"""A frame as CSV that a spreadsheet opens safely."""

import codecs
import io

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

# Spreadsheets run a cell that begins with one of these, even after white space.
_FORMULA_START = r"^([\pZ\pC]*[=+\-@]|[\t\r\n])"


def to_csv(frame: pd.DataFrame) -> bytes:
    """Text that looks like a formula gets a leading apostrophe, which keeps it text."""
    text = frame.select_dtypes(exclude="number").astype("string")
    columns = {
        name: pyarrow.compute.replace_substring_regex(pa.array(text[name]), _FORMULA_START, r"'\1")
        if name in text
        else pa.array(frame[name])
        for name in frame
    }
    file = io.BytesIO()
    file.write(codecs.BOM_UTF8)  # Without it, Excel takes UTF-8 for a legacy encoding.
    pyarrow.csv.write_csv(pa.table(columns), file)
    return file.getvalue()
