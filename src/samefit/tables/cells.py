"""A column as people type it, turned into numbers, truth values or categories."""

import re
from collections.abc import Iterable
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from samefit.errors import TableError
from samefit.tables.arrays import Array

TEXT_GAPS = ("", "NA")
# A dash or "None" could as well mean zero, so neither is among them.
NUMBER_GAPS = (
    *TEXT_GAPS,
    "na",
    "NaN",
    "nan",
    "NAN",
    "n/a",
    "N/A",
    "#N/A",
    "<NA>",
    "null",
    "NULL",
    "?",
    ".",
)
_TRUTHS = {"true": True, "false": False}
_MAX_LEVELS_WITH_UNITS = 10  # "10 mg" and "20 mg" are levels; fifty such are numbers.


def _number_with(mark: str, separator: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{separator} '’\u00a0\u202f]\d{{3}})+"
    digits = rf"(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+"
    return rf"[+\-−]?(?:(?:{digits})(?:[eE][+\-]?\d+)?|[iI]nf(?:inity)?)"


_NUMBER = {
    ".": re.compile(_number_with(".", ","), re.ASCII),
    ",": re.compile(_number_with(",", "."), re.ASCII),
}
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b|\d\d?:\d\d|-?\d+ days")
_WITH_UNIT = re.compile(r"[<>(\-−]?[$€£¥]? ?-?\d[\d., ]*(?:%|[$€£¥]| [^\d]{1,8})?\)?")


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Those that some text can be read with, and not with the other."""
    readings = (
        {mark for mark, form in _NUMBER.items() if form.fullmatch(it.strip())} for it in texts
    )
    return {marks.pop() for marks in readings if len(marks) == 1}


def tidy(name: str, column: Any, decimal: str | None, *, as_category: bool = False) -> Any:
    """Floats, nullable booleans or a categorical. The column's index holds its row numbers.

    `decimal` is the file's mark, if that is known. A column that is wanted `as_category` may mix
    numbers and words.
    """
    if pd.api.types.is_bool_dtype(column):
        return column.astype("boolean")
    if pd.api.types.is_any_real_numeric_dtype(column):
        if as_category:
            codes = column.dropna().drop_duplicates()
            _refuse_merged_codes(name, codes.astype(str), codes.to_numpy(float))
        return column.astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column  # Its order of levels is the user's own.
    places, found = pd.factorize(column)
    texts = pd.Series([_text_of(it) for it in found], dtype=object)

    def spread(values: Any) -> Any:
        return pd.Series(pd.array(values).take(places, allow_fill=True), column.index)

    given = ~texts.isin(NUMBER_GAPS)
    if given.any() and texts[given].str.lower().isin(_TRUTHS).all():
        return spread(pd.array(texts.str.lower().map(_TRUTHS), "boolean"))
    fitting = {mark: texts.str.fullmatch(form).to_numpy(bool) for mark, form in _NUMBER.items()}
    marks = [mark for mark in fitting if fitting[mark][given].all()]
    if marks:
        readings = {mark: _numbers(texts.where(given), mark) for mark in marks}
        if (
            len(marks) == 2
            and decimal is None
            and len(differ := np.flatnonzero(np.abs(np.subtract(*readings.values())) > 0))
        ):
            raise TableError(
                f"{name} holds {texts[differ[0]]!r} in data row "
                f"{_row_of(column, places, differ[0])}, where the mark could be "
                "decimal or group thousands. Say which with --decimal . or --decimal ,",
                "ambiguous",
                [name],
            )
        numbers = readings[decimal if decimal in readings else marks[0]]
        if as_category:
            _refuse_merged_codes(name, texts, numbers)
        return spread(numbers).astype(float)

    if not as_category:
        _refuse_stray_text(
            name, column, places, texts, given.to_numpy(), max(fitting.values(), key=np.sum)
        )
    levels = texts.where(~texts.isin(TEXT_GAPS))
    return spread(pd.Categorical(levels, sorted(set(levels.dropna()))))


def as_levels(name: str, column: Any, levels: Any) -> Any:
    """New values of a category that a model knows."""
    places, found = pd.factorize(column)
    known = dict.fromkeys(TEXT_GAPS, -1) | {_text_of(it): code for code, it in enumerate(levels)}
    texts = [_text_of(it) for it in found.astype(object)]
    for place, text in enumerate(texts):
        if text not in known:
            raise TableError(
                f"{name} is {text!r} in data row {_row_of(column, places, place)}, a level that "
                "the model has not seen.",
                "new level",
                [name],
            )
    # A gap's place is -1.
    return pd.Categorical.from_codes(np.array([*map(known.get, texts), -1])[places], levels)


def places_and_labels(column: Any) -> tuple[Array, list[Any] | None]:
    """Numbers; or each row's place among the labels that occur, with NaN for a gap."""
    column = tidy("y", pd.Series(column).set_axis(range(1, len(column) + 1)), ".")
    if column.dtype == float:
        return column.to_numpy(), None
    levels = column.astype("category").cat.remove_unused_categories().cat
    return levels.codes.where(levels.codes >= 0).to_numpy(), levels.categories.tolist()


def _text_of(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.17e}"  # Never ambiguous.
    # After ", " a reader takes quotation marks for text.
    return re.sub(r'^"(.*)"$', r"\1", normalize("NFC", str(value)).strip()).removesuffix(
        " 00:00:00"
    )


def _numbers(texts: Any, mark: str) -> Array:
    table = str.maketrans({**dict.fromkeys(".,'’ \u00a0\u202f"), mark: ".", "−": "-"})
    return texts.str.translate(table).to_numpy(float, na_value=np.nan)


def _refuse_merged_codes(name: str, texts: Any, numbers: Array) -> None:
    """As numbers, the codes 1.1 and 1.10 would be one level, and so would two very long ones."""
    spellings = pd.DataFrame({"text": texts, "number": numbers}).dropna().drop_duplicates()
    twins = spellings[spellings.duplicated("number", keep=False)].sort_values(["number", "text"])
    if len(twins):
        first, second = twins["text"].iloc[:2]
        raise TableError(
            f"{name} holds both {first!r} and {second!r}, which read as the same number. If they "
            "are one level, spell them alike; if not, put a letter before each code.",
            "ambiguous",
            [name],
        )


def _refuse_stray_text(
    name: str, column: Any, places: Array, texts: Any, given: Array, numeric: Array
) -> None:
    """R would make a category of such a column, with a level for each number."""
    rows = np.bincount(places[places >= 0], minlength=len(texts))
    with_units = texts.str.fullmatch(_WITH_UNIT).to_numpy(bool)
    if texts.str.match(_DATE).sum() > _MAX_LEVELS_WITH_UNITS:
        raise TableError(
            f"{name} holds dates or times. For a trend, turn them into numbers, such as days; "
            f"for an effect of each, write C({name}).",
            "not a number",
            [name],
        )
    many = (numeric | with_units).sum() > _MAX_LEVELS_WITH_UNITS
    if many or 2 * rows[numeric].sum() > rows[given].sum():
        stray = int((given & ~numeric).argmax())
        raise TableError(
            f"{name} holds numbers, but {texts[stray]!r} in data row "
            f"{_row_of(column, places, stray)} is not a number. "
            "Remove any unit or symbol, or leave it empty; or if these are categories, write "
            f"C({name}).",
            "not a number",
            [name],
        )


def _row_of(column: Any, places: Array, place: int) -> str:
    return f"{column.index[(places == place).argmax()]:,}"
