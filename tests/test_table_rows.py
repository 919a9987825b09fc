"""Cells and rows that are not plain data, wherever in a file they lie."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samefit
from samefit.errors import TableError
from samefit.tables.non_data import refuse_label_rows, refuse_totals
from tests.conftest import ROOT

PLAIN = pd.read_csv(ROOT / "tests/data/formulas/plain.csv")


@pytest.fixture
def saved(tmp_path):
    def save(lines, encoding="utf-8", name="t.csv"):
        (tmp_path / name).write_bytes("".join(f"{line}\n" for line in lines).encode(encoding))
        return tmp_path / name

    return save


def with_line_at(place, line, other="{y},{x}"):
    """The last place is past the lines that show the header, and past the first 4 MB."""
    lines = [other.format(y=row % 2, x=row % 97) for row in range(900_000 if place > 1e5 else 3000)]
    lines.insert(place, line)
    return lines


PLACES = [0, 2000, 899_000]


@pytest.mark.parametrize("place", PLACES)
def test_an_ambiguous_mark_is_refused_anywhere(saved, place):
    with pytest.raises(TableError, match=rf"'1,234' in data row {place + 1:,}.*--decimal"):
        samefit.fit("y ~ x", saved(["y,x", *with_line_at(place, '1,"1,234"')]))


@pytest.mark.parametrize("place", PLACES[:2])
def test_one_cell_anywhere_shows_the_mark_for_all(saved, place):
    lines = with_line_at(place, "1;2.000;0,5", other="{y};1.{x:03};0")
    assert samefit.fit("y ~ x", saved(["y;x;other", *lines])).sample.x.max() == 2000


@pytest.mark.parametrize("place", PLACES[::2])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_accent_is_read_anywhere(saved, place, encoding):
    file = saved(["x,y,g", *with_line_at(place, "3,1,Cére", other="{x},{y},Oil")], encoding)
    assert samefit.fit("x ~ g", file).sample.x.sum() == (900_000 if place > 1e5 else 3000)
    assert samefit.fit("x ~ 0 + g", file).terms == ["g[Cére]", "g[Oil]"]


@pytest.mark.parametrize(
    "options", [{"index": False}, {}, {"index": False, "justify": "left", "col_space": 12}]
)
def test_columns_aligned_with_spaces(saved, options):
    file = saved([PLAIN.to_string(na_rep="NA", **options)])
    formula = "y ~ a + g + t + gappy"
    assert samefit.fit(formula, file).deviance == samefit.fit(formula, PLAIN).deviance


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_quoted_na_is_a_level_unless_everything_is_quoted(saved, encoding):
    regions = ['"EU"', '"NA"', "NA"] * 4
    lines = [f"{row % 5},{region}" for row, region in enumerate(regions)]
    fit = samefit.fit("y ~ g", saved(['"y","g"', *lines], encoding))
    assert (fit.terms, fit.rows_dropped) == (["Intercept", "g[T.NA]"], 4)
    lines = [f'"{row % 5}","{region}"' for row, region in enumerate(["EU", "NA", "AS"] * 4)]
    fit = samefit.fit("y ~ g", saved(['"y","g"', *lines], encoding))
    assert (fit.terms, fit.rows_dropped) == (["Intercept", "g[T.EU]"], 4)


def column_of(form, levels):
    return {"y": np.arange(90) % 7, "x": [form.format(row % levels + 1) for row in range(90)]}


@pytest.mark.parametrize("levels", [8, 28])
@pytest.mark.parametrize(
    "form",
    [
        *("{}kg", "{}.5 m2", "{}°C", "{} years", "<{}", "{}k", "{}'2\"", "{}/120"),
        *(
            "₹{}",
            "R$ {},50",
            "USD {}",
            "CHF{}.50",
            "Rs. {}",
            "{} €",
            "({}.00)",
            "Kč {},50",
            "RM{}.50",
        ),
        *("{:02}-Jan-2020", "Jan {}, 2020", "{} March 2020", "Thu, Jan {} 2020", "{}/1/20"),
        *("Jan-{:02}", "2020-{:02}", "2020-01-{:02}T10:00", "{}:30 pm", "20{:02}Q1", "Q1 20{:02}"),
    ],
)
def test_measurements_and_dates_are_not_made_into_levels(form, levels):
    with pytest.raises(TableError, match=r"x holds (numbers|dates).*C\(x\)"):
        samefit.fit("y ~ x", column_of(form, levels))
    assert len(samefit.fit("y ~ C(x)", column_of(form, levels)).terms) == levels


@pytest.mark.parametrize(
    ("form", "levels"),
    [
        ("{}0 mg", 4),
        ("site {}", 28),
        ("P{:03}", 28),
        ("C{}.1", 28),
        ("{0}0-{0}9", 9),
        ("Mary{}", 9),
        ("{}th grade", 9),
    ],
)
def test_labels_with_numbers_are_levels(form, levels):
    assert len(samefit.fit("y ~ x", column_of(form, levels)).terms) == levels


@pytest.mark.parametrize("label", ["Total", "Summe", "North subtotal", ""])
@pytest.mark.parametrize("place", [0, 20, 239])
def test_a_row_of_sums_is_refused_whatever_its_label(place, label):
    frame = PLAIN[["g", "a", "age", "z"]]
    total = pd.DataFrame([{**frame[: place or None].sum(numeric_only=True), "g": label}])
    with pytest.raises(TableError, match=f"data row {place + 1}\\b.* sum of the rows"):
        samefit.fit("z ~ a + age", pd.concat([frame[:place], total, frame[place:]]))


def test_a_total_of_unrounded_values_is_found():
    exact = pd.DataFrame(np.random.default_rng(1).gamma(2, size=(200, 2)), columns=["y", "x"])
    with pytest.raises(TableError, match="data row 201 holds the sum"):
        samefit.fit("y ~ x", pd.concat([exact, exact.sum().to_frame().T]).round(2))


def test_a_level_called_total_is_data():
    frame = PLAIN.assign(g=PLAIN["g"].map({"p": "Total", "q": "Partial", "r": "None"}))
    assert samefit.fit("y ~ a + age + g", frame).rows_used == 240


@settings(max_examples=300)
@given(st.integers(0, 2**32), st.integers(5, 300), st.integers(2, 5), st.booleans())
def test_honest_rows_are_not_taken_for_totals_or_labels(seed, rows, width, is_sorted):
    random = np.random.default_rng(seed)
    kinds = [
        lambda: random.normal(size=rows).round(1),
        lambda: random.integers(2, size=rows),
        lambda: random.poisson(random.lognormal(size=rows)),
        lambda: random.lognormal(3, 2, size=rows).round(),
        lambda: np.arange(rows),
    ]
    frame = pd.DataFrame({f"x{at}": kinds[random.integers(5)]() * 1.0 for at in range(width)})
    frame = frame.sort_values("x0", ignore_index=True) if is_sorted else frame
    assert refuse_totals(frame, dict(frame.items())) is None
    assert refuse_label_rows(frame.assign(name=[f"n{row}" for row in range(rows)])) is None


@pytest.mark.parametrize("formula", ["Q1 ~ C(Q2)", "Q1 ~ 1"])
def test_a_survey_s_labels_are_not_classes(saved, formula):
    answers = [f"r{row},{['yes', 'no'][row % 2]},{row % 3}" for row in range(30)]
    with pytest.raises(TableError, match=r"data row 1 holds labels.*'Come again\?'"):
        samefit.fit(formula, saved(["id,Q1,Q2", "Response ID,Come again?,Rating", *answers]))


@pytest.mark.parametrize("ending", [[], [""], ["", "  "]])
def test_predictions_keep_the_place_of_every_line(saved, ending):
    fit = samefit.fit("z ~ a + b", PLAIN)
    lines = ["Title", "a,b", "1,2", "", "3,4", "5", "see notes", ",", "6,7", "NA,NA", *ending]
    expected = fit.predict({"a": [1, None, 3, *[None] * 3, 6, None], "b": [2, 0, 4, 0, 0, 0, 7, 0]})
    pd.testing.assert_frame_equal(fit.predict(saved(lines)), expected)


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_new_table_is_read_by_its_own_decimal_mark(saved, decimal):
    old = saved([PLAIN.to_csv(sep=";", decimal=",")], name="old.csv")
    fit = samefit.fit("z ~ a", old, decimal=decimal)
    pd.testing.assert_frame_equal(
        fit.predict(saved(["a,b", "1.250,1"])), fit.predict({"a": [1.25]})
    )
    with pytest.raises(TableError, match=r"'1\.250' in data row 1.*--decimal"):
        fit.predict(saved(["a", "1.250"]))


def test_a_new_table_s_mark_is_taken_for_a_decimal_one_if_the_fitted_table_s_was(saved):
    fit = samefit.fit("z ~ a", saved([PLAIN.to_csv()], name="old.csv"))
    assert fit.predict(saved(["a", "1.250"])).equals(fit.predict({"a": [1.25]}))
    with pytest.raises(TableError, match="'1,250' in data row 1"):
        fit.predict(saved(["a", "1,250"]))


def test_a_new_case_may_be_called_average(saved):
    fit = samefit.fit("z ~ g", PLAIN.replace("q", "average"))
    assert fit.predict(saved(["g", "p", "average", "r"]))["predicted"].notna().all()


def test_in_a_file_of_commas_a_point_is_never_taken_to_group_thousands(saved):
    lines = ["y,x,q", "2,2.500,1", "4,3.125,2", "3,4.750,3"]
    assert samefit.fit("y ~ x", saved([*lines, '1,1.250,"Flat 1,2"'])).sample.x.max() == 4.75
    with pytest.raises(TableError, match=r"x holds '2\.500'.*--decimal"):
        samefit.fit("y ~ x", saved([*lines, '1,1.250,"1,2"']))
    with pytest.raises(TableError, match=r"q holds '1,2'.*--decimal"):
        samefit.fit("y ~ q", saved([*lines, '1,1.25,"1,2"']))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["y  x  city", "1  10 New York", "4  30 San Jose", "2  20 El Paso"], "header has 3 cells"),
        (["y,x,z", "1,10,5,", "0,30,7,check", "1,20,6,"], "header has 3 cells"),
        (["note,y,x", "ok,1,1", '",2,3', '",4,2', "ok,3,5", "ok,6,4"], "swallowed"),
        (["y,x,note", "1,1,ok", '2,3,"', '4,2,"', "3,5,ok", "6,4,ok"], "swallowed"),
        (
            ["y,x", "1,ND", "2,ND", "3,0.13", "1,ND", "5,0.52", "2,ND", "4,1.7"],
            "'ND' in data row 1",
        ),
    ],
)
def test_cells_are_never_shifted_or_merged(saved, lines, message):
    with pytest.raises(TableError, match=message):
        samefit.fit("y ~ x", saved(lines))


@pytest.mark.parametrize("summary", ["sum", "mean"])
@pytest.mark.parametrize("decimals", [0, 2])
def test_a_total_may_be_rounded_or_stand_beside_a_mean(summary, decimals):
    frame = PLAIN[["z", "b"]]
    total = frame.agg({"z": "sum", "b": summary}).round(decimals).to_frame().T
    with pytest.raises(TableError, match="data row 241 holds the sum"):
        samefit.fit("z ~ b", pd.concat([frame, total]))


def test_other_statistics_may_follow_a_closing_mean(saved):
    lines = [PLAIN[["g", "z", "a"]].to_csv(index=False).strip(), "Mean,2,0", "SD,1,1"]
    assert samefit.fit("z ~ a", saved(lines)).rows_used == 240
