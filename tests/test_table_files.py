"""Tables as people save them, formulas as they type them, and what `samefit fit` writes."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import samefit
from samefit.errors import TableError, UsageError
from tests.conftest import ROOT, table

FORMULA = "y ~ dose + température + coating"
TEXT = table("missing_values.csv").read_text().replace("temp", "température").replace("Wax", "Cére")
FRAME = pd.read_csv(table("missing_values.csv"), keep_default_na=False, na_values=[""]).replace(
    "Wax", "Cére"
)
FRAME = FRAME.rename(columns={"temp": "température"})


def saved(**options):
    return FRAME.to_csv(**{"index": False} | options)


def assert_clean(found):
    clean = samefit.fit(FORMULA, FRAME)
    assert (found.terms, found.rows_used, found.rows_dropped) == (clean.terms, 113, 7)
    assert found.estimate == pytest.approx(clean.estimate, rel=1e-12)


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("cp1252"),
        TEXT.replace("\n", "\r"),
        saved(sep="\t").encode("utf-16"),
        saved(sep="|"),
        saved(sep=" "),
        saved(sep=";", decimal=","),
        "sep=;\n" + saved(sep=";"),
        saved(decimal=","),
        saved(quoting=1).replace('","', '", "'),
        saved(sep="\t", index=True, index_label=False),
        TEXT.replace("\n", ",\n").replace(",\n", "\n", 1),
        "Trial of doses, March,,,\n\nExported,today\n" + TEXT,
        TEXT.replace("\n", "\n\n  \n,,,,\n", 5),
        TEXT.replace(",", " , ").replace("\n", " \n"),
        TEXT + "Total,2400,60,,\n" + "Source: ours,,,,\n",
        TEXT + "Source: ours\n",
        *(re.sub(r"(?m)^,", f"{gap},", TEXT) for gap in ("NaN", "n/a", "#N/A")),
    ],
    ids=lambda content: "",
)
def test_a_saved_table_gives_the_clean_result(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    assert_clean(samefit.fit(FORMULA, tmp_path / "t.csv"))


def test_other_formats_give_the_clean_result(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        pd.DataFrame({"Read me": ["first"]}).to_excel(book, sheet_name="notes")
        FRAME.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
    FRAME.to_parquet(tmp_path / "t.parquet")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(TEXT.encode()))
    for file in tmp_path.iterdir():
        assert_clean(samefit.fit(FORMULA, file))


def test_parquet_keeps_a_frame_s_categories(tmp_path):
    frame = FRAME.assign(
        y=pd.Categorical(FRAME["y"].map({0: "well", 1: "ill"}), ["well", "ill"]),
        site=pd.Categorical(np.arange(120) % 3),
    )
    frame.to_parquet(tmp_path / "t.parquet")
    for data in (frame, tmp_path / "t.parquet"):
        fit = samefit.fit("y ~ site", data)
        assert (fit.positive, fit.terms) == ("ill", ["Intercept", "site[T.1]", "site[T.2]"])


def test_sheets_that_both_match_must_be_chosen_between(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        FRAME[:50].to_excel(book, sheet_name="pilot")
        FRAME.to_excel(book, sheet_name="all")
    with pytest.raises(TableError, match=r"pilot, all.*--sheet"):
        samefit.fit(FORMULA, tmp_path / "t.xlsx")
    assert_clean(samefit.fit(FORMULA, tmp_path / "t.xlsx", sheet="all"))


def slope_of(tmp_path, values, other="1", **options):
    rows = (f"{y};{x};{other}" for y, x in zip([1, 2, 4], values.split("|"), strict=True))
    (tmp_path / "t.csv").write_text("\n".join(["y;x;other", *rows]), encoding="utf-8")
    return samefit.fit("y ~ x", tmp_path / "t.csv", **options).estimate[1]


def test_a_mark_is_read_as_the_file_shows_or_refused(tmp_path):
    assert slope_of(tmp_path, "1,000|2,000|4,000", other="0,5") == pytest.approx(1)
    assert slope_of(tmp_path, "1,000|2,000|4,000", other="0.5") == pytest.approx(0.001)
    assert slope_of(tmp_path, "1.000|2.000|4.000", other="0,5") == pytest.approx(0.001)
    assert slope_of(tmp_path, "1.000,0|2 000|4.000") == pytest.approx(0.001)
    assert slope_of(tmp_path, "−1|−2|−4") == pytest.approx(-1)
    with pytest.raises(TableError, match=r"'1,000' in data row 1.*--decimal"):
        slope_of(tmp_path, "1,000|2,000|4,000")
    assert slope_of(tmp_path, "1,000|2,000|4,000", decimal=",") == pytest.approx(1)


def test_text_far_down_a_column_of_numbers_is_found(tmp_path):
    rows = [f"{it % 2},{it}" for it in range(5000)]
    (tmp_path / "t.csv").write_text("\n".join(["y,x", *rows, "1,many"]))
    with pytest.raises(TableError, match="'many' in data row 5,001"):
        samefit.fit("y ~ x", tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('y,x,note\n0,1,"big\n1,2,a\n0,3,a\n', "quotation mark"),
        ("y,x\n0,1\n1,2,3\n0,3\n", "header has 2 cells, but this line has 3"),
        ("y,x,x\n0,1,2\n1,2,3\n", "more than one column named x"),
        ("Y,x\n0,1\n1,2\n", "Did you mean 'Y'"),
        ("y,x\nyes,1\nYes,2\nno,3\n", "both 'Yes' and 'yes'"),
        ("y,x\n" + "".join(f"{it % 2},{it}%\n" for it in range(30)), "'0%' in data row 1"),
        ("y,x\n" + "".join(f"{it % 2},2024-01-{it + 1:02}\n" for it in range(30)), "holds dates"),
        ("y,x\n1,\n,2\n", "all 2 have a gap"),
        ("\0\1\2", "is not text"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_cause(tmp_path, content, message):
    (tmp_path / "t.csv").write_text(content)
    with pytest.raises(TableError, match=message):
        samefit.fit("y ~ x", tmp_path / "t.csv")


def test_a_dot_leaves_out_row_names_and_weights(tmp_path):
    FRAME[["y", "dose"]].assign(count=2).to_csv(tmp_path / "t.csv")
    assert samefit.fit("y ~ .", tmp_path / "t.csv", weights="count").terms == ["Intercept", "dose"]


def test_r_s_spellings_are_understood():
    ours, theirs = (
        samefit.fit(it, table("birthwt.csv"))
        for it in ("low ~ C(race) + I(age**2)", "low ~ as.factor(race) + I(age^2)")
    )
    assert ours.to_dict() | {"formula": None} == theirs.to_dict() | {"formula": None}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("dose + y", "response ~ terms"),
        ("y ~ dose +", "cannot read the formula"),
        ("y ~ y + dose", "both sides"),
        ("y ~ log(dose - 5)", "not finite"),
        ("y ~ C(coating, levels=['Oil', 'None'])", "Cére"),
        ("cbind(y, dose) ~ 1", "dose is a count"),
        ("dose + y ~ 1", "dose is a count"),
    ],
)
def test_a_bad_formula_is_explained(formula, message):
    with pytest.raises(UsageError, match=message):
        samefit.fit(formula, FRAME)


def test_predictions_keep_their_rows_and_stay_text(samefit_command):
    FRAME.assign(y=FRAME["y"].map({0: "=1+1", 1: "=2+2"})).to_csv("old.csv", index=False)
    Path("new.csv").write_text("coating;dose\nOil;5,5\n;\nNone;n/a\nCére;1,5\n", encoding="utf-8")
    status, out, _ = samefit_command(
        ["fit", "old.csv", "y ~ scale(dose) + coating", "--predict", "new.csv", "--json"]
    )
    bias, slope, _, oil = samefit.fit("y ~ dose + coating", FRAME).estimate
    expected = 1 / (
        1 + np.exp(-np.array([bias + 5.5 * slope + oil, np.nan, np.nan, bias + 1.5 * slope]))
    )
    written = pd.read_csv("reports/new-predictions.csv")
    assert (status, written["row"].tolist()) == (0, [1, 2, 3, 4])
    np.testing.assert_allclose(written["P(=2+2)"], expected)
    np.testing.assert_allclose(np.array(json.loads(out)["predictions"]["P(=2+2)"], float), expected)
    assert written["predicted"].dropna().str.startswith("'=").all()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ coating", "'Tar' in data row 1"),
        ("y ~ température", "one column température"),
    ],
)
def test_a_prediction_that_would_mislead_is_refused(formula, message):
    with pytest.raises(TableError, match=message):
        samefit.fit(formula, FRAME).predict({"coating": ["Tar"], "dose": [1]})


def test_a_report_never_replaces_a_table(samefit_command):
    Path("t.csv").write_text(TEXT, encoding="utf-8")
    assert samefit_command(["fit", "t.csv", FORMULA, "--report", "t.csv"])[0] == 2
    assert Path("t.csv").read_text(encoding="utf-8") == TEXT


def test_implementations_that_disagree_fail(install, samefit_command):
    install(toy="toys:TOY", wrong="toys:TOY")
    status, out, _ = samefit_command(
        [
            "fit",
            str(table("menarche.csv")),
            "Menarche + NotYet ~ Age",
            "--impl",
            "toy,wrong",
            "--json",
        ]
    )
    assert (status, [it["status"] for it in json.loads(out)["agreement"]]) == (
        1,
        ["passed", "failed"],
    )


def test_the_manual_s_python_runs():
    page = (
        (ROOT / "docs/tables.md")
        .read_text(encoding="utf-8")
        .replace("data/samefit_data", f"{ROOT}/data/samefit_data")
    )
    [code] = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(code, found := {})
    assert found["fit"].rows_used == 4


@pytest.mark.parametrize("term", ["C(code)", "factor(code)", "C(`code`, contr.sum)"])
@pytest.mark.parametrize("codes", [("1.1", "1.10"), ("07", "7"), (2**53, 2**53 + 1)])
def test_codes_that_read_as_one_number_are_not_merged(tmp_path, term, codes):
    frame = pd.DataFrame({"code": [*codes, type(codes[0])(3)] * 4, "y": [0, 1] * 6})
    frame.to_csv(tmp_path / "t.csv", index=False)
    for data in (frame, tmp_path / "t.csv"):
        with pytest.raises(TableError, match=f"both '{codes[0]}' and '{codes[1]}'"):
            samefit.fit(f"y ~ {term}", data)
    lettered = frame.assign(code="c" + frame["code"].astype(str))
    assert len(samefit.fit(f"y ~ {term}", lettered).terms) == 3


def test_a_level_is_one_however_its_accent_is_encoded(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT.replace("Cére", "Ce\u0301re", 1), encoding="utf-8")
    assert_clean(samefit.fit(FORMULA, tmp_path / "t.csv"))


def test_separation_by_a_mistyped_level_names_it(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT.replace("Oil", "oil", 1), encoding="utf-8")
    with pytest.raises(TableError, match=r"separation.*coating has both 'Oil' and 'oil'"):
        samefit.fit(FORMULA, tmp_path / "t.csv")
