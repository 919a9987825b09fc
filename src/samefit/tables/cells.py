"""Turn a column as people type it into numbers, truth values or categories."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from samefit.errors import TableError
from samefit.tables.arrays import Array
from samefit.tables.table import NUMBER_FORMS, Table, matches

# A dash or "None" could as well mean zero, so neither is among them.
NUMBER_GAPS = (
    "", "NA", "na", "NaN", "nan", "NAN", "n/a", "N/A", "#N/A", "<NA>", "null", "NULL", "?", ".",
)  # fmt: skip

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_CURRENCY = (
    r"(?:usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sek|nok|dkk|pln|brl|mxn|zar|kr|rs|rp|zł)"
)
# A text that says how much or when. A label with a number, such as `site 12` or `C34.1`, does not.
_QUANTITY = (
    r"(?i)[^\pL]*\d.*"  # 24kg, <5, $1,224, 02-Jan-2020
    r"|.*\p{Sc}.*\d.*"  # R$ 12
    rf"|{_CURRENCY}\.? ?-?\d.*"
    r"|\pL+\.? -?\d+[.,]\d+"  # Kč 12,50
    r"|\pL{2,3}\d+[.,]\d\d"  # RM107.50
    rf"|(?:\pL+,? )?(?:\d\d? )?{_MONTH}[ ,./-]*\d.*"  # Thu, Jan 2 2020
    r"|[qh][1-4][ /-]\d{4}"
)
_RANGE = r"(?i)\D*\d[\d.,]*\D{0,3} ?(?:\p{Pd}|to) ?\D?\d[\d.,]*[^\d]*"  # 18-24 years
_ORDINAL = r"(?i)\d+(?:st|nd|rd|th)(?: \pL+)?"  # 4th grade
_YEAR_AND_MONTH = r"\d{4}-\d\d|\d\d-\d{4}"
# `10 mg` and `20 mg` are a trial's levels, but a dozen such are measurements. Age bands and
# worded scales have more levels, and no common unit.
_MAX_LEVELS_WITH_ONE_UNIT, _MAX_LEVELS_WITH_NUMBERS = 5, 20


@dataclass
class _Texts:
    """A column's distinct texts, and each row's place among them, which is -1 for a gap."""

    name: str
    texts: Any
    places: Array
    index: Any

    @classmethod
    def of(cls, table: Table, name: str) -> "_Texts":
        column = table.frame[name]
        places, found = pd.factorize(column)
        if not isinstance(found.dtype, pd.StringDtype):
            found = [_text_of(each) for each in found]
        texts = pa.array(found, pa.string())
        texts = texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts
        quoted_na = pc.and_(pc.equal(texts, "NA"), table.na_is_text)
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            texts = pa.array([normalize("NFC", each) for each in texts.to_pylist()], pa.string())
        # After ", " a reader takes quotation marks for text.
        texts = pc.replace_substring_regex(pc.utf8_trim_whitespace(texts), '^"(.*)"$', r"\1")
        gaps = pc.and_not(pc.is_in(texts, pa.array(["", "NA"])), quoted_na)
        return cls(name, pc.if_else(gaps, None, texts), places, column.index)

    @cached_property
    def given(self) -> Array:
        """Marks the texts that would not be gaps in a column of numbers."""
        gaps = pc.or_(self.texts.is_null(), pc.is_in(self.texts, pa.array(NUMBER_GAPS)))
        return ~gaps.to_numpy(zero_copy_only=False)

    @cached_property
    def numeric(self) -> dict[str, Array]:
        """For each decimal mark, marks the texts that are numbers by it."""
        return {mark: matches(self.texts, form) for mark, form in NUMBER_FORMS.items()}

    @property
    def marks(self) -> list[str]:
        """The decimal marks by which every text is a number."""
        return [mark for mark, numeric in self.numeric.items() if numeric[self.given].all()]

    @property
    def is_logical(self) -> bool:
        return bool(self.given.any() and matches(self.texts, "(?i)true|false")[self.given].all())

    def numbers(self, mark: str) -> Array:
        texts = pc.if_else(pa.array(self.given), self.texts, None)
        grouping = f"[{'.' if mark == ',' else ','} '’\u00a0\u202f+]"
        texts = pc.replace_substring_regex(texts, grouping, "")
        texts = pc.replace_substring(pc.replace_substring(texts, ",", "."), "−", "-")
        return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def by_row(self, values: Any) -> Any:
        return pd.Series(pd.array(values).take(self.places, allow_fill=True), self.index)

    def categories(self) -> Any:
        texts = self.texts.to_pylist()
        return self.by_row(pd.Categorical(texts, sorted(set(texts) - {None})))

    def quote(self, chosen: Array) -> str:
        """Show the first chosen text, and where it is."""
        place = int(chosen.argmax())
        row = self.index[(self.places == place).argmax()]
        return f"{self.texts[place].as_py()!r} in data row {row:,}"


def tidy(table: Table, name: str, *, as_codes: bool = False, any_text: bool = False) -> Any:
    """Return a column as floats, nullable booleans or a categorical.

    Numbers that serve `as_codes` must be spelt in one way each. Unless `any_text` will do, a column
    that looks like numbers with units, or dates, is refused.
    """
    column = table.frame[name]
    if pd.api.types.is_bool_dtype(column):
        return column.astype("boolean")
    if pd.api.types.is_any_real_numeric_dtype(column):
        if as_codes:
            codes = column.dropna().drop_duplicates()
            _refuse_merged_codes(name, codes.astype(str), codes.to_numpy(float))
        return column.astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column  # Its order of levels is the user's own.
    found = _Texts.of(table, name)
    if found.is_logical:
        truths = np.where(found.given, matches(found.texts, "(?i)true"), np.nan)
        return found.by_row(truths).astype("boolean")
    if found.marks:
        numbers = _numbers(found, table)
        if as_codes:
            _refuse_merged_codes(name, found.texts.to_pylist(), numbers)
        return found.by_row(numbers).astype(float)
    if not any_text:
        _refuse_quantities(found)
    return found.categories()


def tidy_like(table: Table, name: str, dtype: Any) -> Any:
    """Return a column as the kind that `tidy` made of another, or refuse it."""
    if dtype == "category":
        if pd.api.types.is_any_real_numeric_dtype(dtype.categories):
            return tidy_like(table, name, np.dtype(float)).astype("category")
        return _Texts.of(table, name).categories()
    column = tidy(table, name, any_text=True)
    if column.dtype == "category":
        found = _Texts.of(table, name)
        wanted = "(?i)true|false" if dtype == "boolean" else "|".join(NUMBER_FORMS.values())
        stray = found.given & ~matches(found.texts, wanted)
        wrong = found.quote(stray if stray.any() else found.given)
    else:
        column = column.astype(float)
        if dtype != "boolean":
            return column
        others = column[column.notna() & ~column.isin([0, 1])]
        if others.empty:
            return column.astype(dtype)
        wrong = f"{others.iloc[0]:g} in data row {others.index[0]:,}"
    kind = "TRUE or FALSE" if dtype == "boolean" else "numbers"
    raise TableError(f"{name} should hold {kind}, not {wrong}.", "not a number", [name])


def gaps_of_unused(table: Table, name: str) -> Array:
    """Mark where R would see a gap in a column whose values do not matter.

    Among text, it takes an empty cell for a value, and `?` or `n/a` makes a column text.
    """
    column = table.frame[name]
    missing = column.isna().to_numpy()
    if not (pd.api.types.is_string_dtype(column) or column.dtype == object):
        return missing
    if pd.api.types.infer_dtype(column) == "mixed" and not column.map(np.isscalar).any():
        return missing
    found = _Texts.of(table, name)
    gaps = matches(found.texts, "NaN") | found.texts.is_null().to_numpy(zero_copy_only=False)
    if (found.marks or found.is_logical) and (gaps | found.given).all():
        return np.append(gaps, True)[found.places]
    return missing | (column.eq("NA").to_numpy(bool, na_value=False) & (not table.na_is_text))


def places_and_labels(column: Any) -> tuple[Array, list[Any] | None]:
    """Return numbers; or each row's place among the labels that occur, with NaN for a gap."""
    column = tidy(Table.of(pd.Series(column).to_frame("y"), given_decimal="."), "y")
    if column.dtype == float:
        return column.to_numpy(), None
    levels = column.astype("category").cat.remove_unused_categories().cat
    return levels.codes.where(levels.codes >= 0).to_numpy(), levels.categories.tolist()


def _text_of(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.17e}"  # Never ambiguous.
    return str(value).removesuffix(" 00:00:00")


def _numbers(found: _Texts, table: Table) -> Array:
    readings = {mark: found.numbers(mark) for mark in found.marks}
    first, *others = readings.values()
    differ = np.abs(first - others[0]) > 0 if others else np.zeros(1, bool)
    if not differ.any():
        # Among decimal points, `"1,2"` is more likely a list of choices than a number.
        if found.marks != [","] or table.given_decimal or table.likely_decimal != ".":
            return first
        if "." not in table.shown_decimals:
            return first
        differ = found.given & ~found.numeric["."]
    mark = table.decimal_for(found.texts[int(differ.argmax())].as_py())
    if mark not in readings:
        raise TableError(
            f"{found.name} holds {found.quote(differ)}, where the mark could be decimal or group "
            "thousands. Say which with --decimal . or --decimal ,",
            "ambiguous",
            [found.name],
        )
    return readings[mark]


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


def _refuse_quantities(found: _Texts) -> None:
    """Refuse measurements or dates, of which R would make a level for each value."""
    rows = np.bincount(found.places[found.places >= 0], minlength=len(found.texts))
    numeric = max(found.numeric.values(), key=np.sum)
    quantities = matches(found.texts, _QUANTITY)
    looks_numeric = 2 * rows[numeric].sum() > rows[found.given].sum()
    # Fractions are no labels, however many cells say `ND`.
    looks_numeric |= (numeric & matches(found.texts, r".*[.,]\d.*")).sum() > 2
    if not (looks_numeric or quantities.sum() > _MAX_LEVELS_WITH_NUMBERS):
        ranges = matches(found.texts, _RANGE) & ~matches(found.texts, _YEAR_AND_MONTH)
        ranges |= matches(found.texts, _ORDINAL)
        points = found.texts.filter(pa.array(quantities & ~ranges)).to_pylist()
        # What is left of `$1,224.50` or `2 Jan 2020` without its value is its unit.
        units = Counter(re.sub(rf"(?i){_MONTH}|[\d\s.,+\-−]", "", text) for text in points)
        if max(units.values(), default=0) <= _MAX_LEVELS_WITH_ONE_UNIT:
            return
    name, stray = found.name, found.given & ~numeric
    if not stray.any():
        return
    is_date = matches(found.texts, rf"(?i).*(?:\d[-/.]\d\d?[-/.]\d|\d:\d\d|\b{_MONTH}\b|\d days).*")
    if is_date[stray].all():
        advice = "For a trend, turn them into numbers, such as days; for an effect of each"
        fault = f"dates or times, such as {found.quote(stray)}"
    else:
        advice = "Remove any unit or symbol, or leave it empty; or if these are categories"
        fault = f"numbers, but {found.quote(stray)} is not a number"
    raise TableError(f"{name} holds {fault}. {advice}, write C({name}).", "not a number", [name])
