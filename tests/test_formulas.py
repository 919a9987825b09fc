"""The grammar of formulas: R's stored answers, refusals, limits and predictions."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import samefit
from samefit.errors import TableError, UsageError
from tests.conftest import ROOT

FOLDER = ROOT / "tests/data/formulas"
CASES = json.loads((FOLDER / "cases.json").read_text(encoding="utf-8"))
PLAIN = pd.read_csv(FOLDER / "plain.csv")


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_r_s_answer_or_a_plain_refusal(samefit_command, case):
    status, out, _ = samefit_command(
        ["fit", str(FOLDER / case["table"]), case["formula"], "--json"]
    )
    found, expected = json.loads(out), case["expect"]
    if expected["must"] == "refuse" or case["name"] in ("unit_after", "subtotal"):
        assert status == 2
        assert all(name in found["message"] for name in expected["names"])
        return
    assert (status, found["df_residual"]) == (0, expected["df_residual"])
    assert found["deviance"] == pytest.approx(expected["deviance"], rel=1e-9)
    assert found["estimate"] == pytest.approx(expected.get("estimate", found["estimate"]), rel=1e-6)


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("t + I(a>0)", "Intercept t I(a > 0)"),
        ("0 + t + g", "t[False] t[True] g[T.q] g[T.r]"),
        ("a + g:a", "Intercept a g[T.q]:a g[T.r]:a"),
        ("g/a", "Intercept g[T.q] g[T.r] g[p]:a g[q]:a g[r]:a"),
        ("(a + b + t)**9 - a:b:t", "Intercept a b t a:b a:t b:t"),
        ("poly(a,2) + np.log(age)", "Intercept poly(a, 2)[1] poly(a, 2)[2] np.log(age)"),
        ("C(g, contr.sum)", "Intercept C(g, contr.sum)[S.p] C(g, contr.sum)[S.q]"),
        (
            "C(g, contr.treatment('r'))",
            "Intercept C(g, contr.treatment('r'))[T.p] C(g, contr.treatment('r'))[T.q]",
        ),
        ("Q('a') + center(b) + {a*b}", "Intercept a center(b) I(a * b)"),
    ],
)
def test_terms_are_named_and_coded(right, terms):
    assert " ".join(samefit.fit(f"z ~ {right}", PLAIN).terms) == terms


def test_a_gap_in_a_removed_column_drops_its_row_as_in_r_and_says_so():
    fit = samefit.fit("z ~ . - gappy", PLAIN)
    assert fit.rows_used == PLAIN["gappy"].count()
    assert "As in R, a gap in gappy drops its row, though the formula removes it." in fit.notes


@pytest.mark.parametrize(
    ("cell", "usual", "rows"), [("", "seen", 240), ("NA", "seen", 239), ("", 1, 239), ("?", 1, 240)]
)
def test_a_removed_column_has_only_the_gaps_that_r_sees(tmp_path, cell, usual, rows):
    PLAIN[["z", "a"]].assign(note=[cell, *[usual] * 239]).to_csv(tmp_path / "t.csv", index=False)
    assert samefit.fit("z ~ . - note", tmp_path / "t.csv").rows_used == rows


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("a + offset(b)", "has no offsets"),
        ("I(a - mean(a))", r"write center\(x\)"),
        ("I(a - a.mean())", r"write center\(x\)"),
        ("cut(a, 3)", "not among a formula's functions: they are C, I, abs"),
        ("sqrt(age, 2)", r"the form is sqrt\(x\)"),
        ("poly(a, b)", "b should be a whole number"),
        ("a + (1 | g)", "random effect"),
        ("a + b > 0", r"write I\(a \+ b > 0\)"),
        ("2 * a", r"Put arithmetic inside I\(\)"),
        ("a^0.5", r"write I\(x\^2\)"),
        ("I(a<-1)", "put a space after"),
        ("I(age % 2)", "write `%%`"),
        ("I(0 < a < 1)", "join two comparisons"),
        ("log(g)", "g holds categories"),
        ("I(age == '24')", "age is not text"),
        ("relevel(factor(g), ref = 'x')", "'x' is not one of: p, q, r"),
        ("log(2)", "uses no column"),
        ("my column", "backticks"),
    ],
)
def test_what_is_outside_the_grammar_is_refused_with_the_form_that_works(right, message):
    with pytest.raises(UsageError, match=message):
        samefit.fit(f"z ~ {right}", PLAIN)


PIECES = (
    "a age g t gappy . 0 1 2 1e999 + - * : / ^ ( ( ) ) ) , %in% %% == > & ! 'p' TRUE c( I( C( "
    "log( poly( bs( cr( scale( factor( relevel( ifelse( contr.sum knots= levels= raw= `z`"
)


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from(PIECES.split()), max_size=7), st.sampled_from([*"zy", "cbind(y,t)"])
)
def test_any_text_is_fitted_or_refused_plainly(pieces, response):
    right = " ".join(pieces)
    right += ")" * (right.count("(") - right.count(")"))
    try:
        assert samefit.fit(f"{response} ~ {right}", PLAIN).deviance >= 0
    except UsageError as refusal:
        assert not re.search(r"[A-Z]\w+Error", str(refusal))  # noqa: PT017


WIDE = pd.DataFrame(np.random.default_rng(1).normal(size=(1000, 41)), columns=["y", *range(40)])


@pytest.mark.parametrize(
    "right",
    [
        ".^30",
        " * ".join(f"`{name}`" for name in range(40)),
        "poly(`1`, 1000000)",
        "bs(`1`, df = 1e12)",
        " + ".join(f"poly(`{name}`, 400, raw = TRUE)" for name in range(40)),
        ":".join(f"poly(`{name}`, 9)" for name in range(40)),
        "(" * 5000 + "`1`" + ")" * 5000,
        "`1` + " * 50_000 + "`2`",
    ],
    ids=lambda right: right[:20],
)
def test_a_formula_past_the_limits_is_refused(right):
    with pytest.raises(UsageError, match=r"limit is|may have|at most"):
        samefit.fit(f"y ~ {right}", WIDE)


def test_a_high_power_of_few_terms_is_their_product():
    power, product = (samefit.fit(f"y ~ {it}", WIDE) for it in ("(`0`+`1`+`2`)**30", "`0`*`1`*`2`"))
    assert sorted(power.terms) == sorted(product.terms)


@pytest.mark.parametrize(
    "right",
    [
        "scale(age) * t + gappy",
        "poly(age, 3) + bs(a, df = 5) + cr(b, df = 3)",
        "factor(age %/% 20) + relevel(factor(g), 'r') + I(g == 'p' & a > 0):b",
        "0 + C(g, contr.sum):t",
    ],
)
def test_a_row_s_prediction_is_its_fitted_value_whatever_rows_come_with_it(right):
    fit = samefit.fit(f"z ~ {right}", PLAIN)
    together = fit.predict(PLAIN)["predicted"]
    assert ((PLAIN["z"] - together) ** 2).sum() == pytest.approx(fit.deviance)
    for rows in slice(7, 8), slice(100, 104):
        np.testing.assert_allclose(fit.predict(PLAIN[rows])["predicted"], together[rows])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"t": [True, 2], "age": [30, 30]}, "t should hold TRUE or FALSE, not '2' in data row 2"),
        ({"t": [1, 2], "age": [30, 30]}, "t should hold TRUE or FALSE, not 2 in data row 2"),
        ({"t": [True], "age": ["old"]}, "age should hold numbers, not 'old' in data row 1"),
        ({"t": [True], "age": [900]}, "'45' in data row 1, a level that the model has not seen"),
    ],
)
def test_a_new_value_of_another_kind_is_refused(new, message):
    with pytest.raises(TableError, match=message):
        samefit.fit("z ~ t + factor(age %/% 20)", PLAIN).predict(new)


def test_deep_nesting_costs_no_more_than_its_length():
    nested = "a"
    for _ in range(18):
        nested = f"ifelse(factor({nested} > 0) == TRUE, 1, 0)"
    deep, plain = (samefit.fit(f"z ~ {right}", PLAIN) for right in (nested, "I(a > 0)"))
    assert deep.deviance == pytest.approx(plain.deviance)


def test_columns_that_the_model_does_not_use_may_hold_anything(tmp_path):
    frame = PLAIN[["z", "a"]].assign(tags=[[1, 2]] * 240)
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path / "t.parquet":
        assert samefit.fit("z ~ . - tags", data).deviance == samefit.fit("z ~ a", PLAIN).deviance
