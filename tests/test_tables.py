"""`samefit.fit` against R, and against the mathematics."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from threadpoolctl import threadpool_limits

import samefit
from samefit.errors import TableError
from samefit.hypothesis import Hypothesis, Layer
from samefit.oracles.dense.reference.optimum import newton_step
from samefit.oracles.dense.reference.symmetry import weights_of
from samefit.study import Data
from tests.conftest import ROOT, table

CASES = json.loads((ROOT / "tests/data/tables/cases.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_r_s_answer_or_the_refusal(samefit_command, case):
    weights = ["--weights", case["weights"]] if case["weights"] else []
    status, out, err = samefit_command(
        ["fit", str(table(case["table"])), case["formula"], "--json", *weights]
    )
    found, expected = json.loads(out), dict(case["expect"])
    if expected["outcome"] == "refuse":
        assert (status, found["cause"], found["names"]) == (2, expected["cause"], expected["names"])
        assert all(name in found["message"] for name in expected["names"])
        assert found["message"] in err
        return
    assert status == 0
    estimate, errors = (np.array(expected.pop(key), float) for key in ("estimate", "std_error"))
    assert_allclose(
        np.array(found["estimate"], float) / errors, estimate / errors, atol=1e-5, rtol=0
    )
    assert_allclose(np.array(found["std_error"], float), errors, rtol=1e-6)
    for key in ("deviance", "null_deviance", "aic"):
        assert found[key] == pytest.approx(expected.pop(key), rel=1e-9)
    assert {key: found[key] for key in expected} == expected


def simulated(seed, rows, features, classes):
    """With no classes, the response is numbers."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, features))
    logits = x @ random.normal(size=(features, classes or 1)) / (1 + features**0.5)
    if not classes:
        return x, logits[:, 0] + random.normal(size=rows)
    return x, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def fit_arrays(x, y, classes, **options):
    return samefit.fit(x=x, y=y, family="multinomial" if classes > 2 else None, **options)


# The larger takes the route through a sample of the rows.
problems = st.tuples(
    st.integers(0, 2**32),
    st.sampled_from([300, 9000]),
    st.integers(1, 4),
    st.sampled_from([0, 2, 3, 5]),
)


def assert_same(fit, estimate, std_error):
    assert_allclose(fit.std_error, std_error, rtol=1e-4)
    assert np.abs((fit.estimate - estimate) / std_error).max() < 1e-4


@given(problems)
def test_the_reference_agrees_that_it_is_the_optimum(problem):
    (x, y), classes = simulated(*problem), problem[-1]
    fit = fit_arrays(x, y, classes)
    likelihood = {0: "gaussian", 2: "bernoulli"}.get(classes, "categorical")
    hypothesis = Hypothesis(x.shape[1], (Layer(classes if classes > 2 else 1),), likelihood)
    step, covariance = newton_step(
        hypothesis, weights_of(hypothesis, fit.estimate.ravel()), Data(x, y)
    )
    shape = fit.estimate.shape
    assert_same(
        fit, fit.estimate + step.reshape(shape), np.sqrt(covariance.diagonal()).reshape(shape)
    )


@given(problems, st.sampled_from([0, 0.05]))
def test_the_order_of_rows_changes_nothing(problem, l2):
    x, y = simulated(*problem)
    order = np.argsort(y, kind="stable")
    fit, sorted_fit = (fit_arrays(x[it], y[it], problem[-1], l2=l2) for it in (slice(None), order))
    assert_same(sorted_fit, fit.estimate, fit.std_error)
    assert sorted_fit.auc == pytest.approx(fit.auc, abs=1e-6)


@given(problems, st.integers(-150, 150), st.sampled_from([0, 50, -1e9]), st.sampled_from([0, 0.05]))
def test_a_column_s_scale_and_offset_change_only_its_own_terms(problem, power, offset, l2):
    (x, y), scale = simulated(*problem), -(2.0**power)
    x = np.rint(x * 1024) / 1024  # So that the offset costs no digit.
    moved = x.copy()
    moved[:, 0] = (x[:, 0] + offset) * scale
    fit, other = (fit_arrays(it, y, problem[-1], l2=l2) for it in (x, moved))
    expected, errors = fit.estimate.copy(), fit.std_error.copy()
    expected[..., 0] -= offset * expected[..., 1]
    expected[..., 1] /= scale
    errors[..., 1] /= -scale
    errors[..., 0] = other.std_error[..., 0] if offset else errors[..., 0]
    assert_same(other, expected, errors)
    assert other.deviance == pytest.approx(fit.deviance, rel=1e-8)


@given(problems, st.randoms(), st.sampled_from([0, 0.05]))
def test_relabelled_classes_change_only_the_baseline(problem, random, l2):
    (x, y), classes = simulated(*problem), problem[-1]
    assume(classes)
    labels = np.array(random.sample("abcde"[:classes], classes))
    fit, other = fit_arrays(x, y, classes, l2=l2), samefit.fit(x=x, y=labels[y], l2=l2)
    by_label = np.vstack([np.zeros(x.shape[1] + 1), fit.estimate])[np.argsort(labels)]
    assert other.classes == sorted(labels)
    assert_same(other, (by_label[1:] - by_label[0]).reshape(other.estimate.shape), other.std_error)
    assert other.accuracy == pytest.approx(fit.accuracy)


@given(problems)
def test_a_weight_counts_a_row_that_many_times(problem):
    (x, y), classes = simulated(*problem), problem[-1]
    assume(classes)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    fit = fit_arrays(x, y, classes, weights=counts)
    repeated = fit_arrays(x.repeat(counts, axis=0), y.repeat(counts), classes)
    assert_same(fit, repeated.estimate, repeated.std_error)
    assert (fit.aic, fit.auc) == pytest.approx((repeated.aic, repeated.auc))


def refusal(*arguments, **options):
    with pytest.raises(TableError) as caught:
        samefit.fit(*arguments, **options)
    return caught.value


@given(
    st.integers(0, 2**32), st.sampled_from([200, 20_000]), st.sampled_from([2, 4]), st.booleans()
)
def test_separation_by_any_combination_names_its_columns(seed, rows, classes, with_ties):
    x, y = simulated(seed, rows, 6, classes)
    x = np.rint(4 * x)
    score = x[:, 1] - 2 * x[:, 3] + x[:, 4]
    y = np.where(score > 0, 0, np.where((score == 0) & with_ties, y, np.maximum(y, 1)))
    x = x * [1, 1e-6, 1, 1, 1e6, 1] + [0, 0, 0, 1e6, 0, 0]
    error = refusal(x=x, y=y.astype(str))
    assert (error.cause, error.names) == ("separation", ["x2", "x4", "x5"])
    assert "--l2" in str(error)
    assert np.isfinite(samefit.fit(x=x, y=y.astype(str), l2=0.01).std_error).all()


@pytest.mark.parametrize("rows", [50, 50_000])
@pytest.mark.parametrize("overlap", [1e-2, 1e-6])
def test_nearly_separated_rows_still_fit(rows, overlap):
    x = np.append(np.random.default_rng(1).normal(size=rows), [overlap, -overlap])
    y = np.append(x[:-2] > 0, [False, True])
    fit = samefit.fit(x=x, y=y)
    design = np.column_stack([np.ones(len(x)), x])
    chances = expit(design @ fit.estimate)
    information = design.T * chances * (1 - chances) @ design
    step = np.linalg.solve(information, design.T @ (y - chances))
    assert_same(fit, fit.estimate + step, np.sqrt(np.linalg.inv(information).diagonal()))


def test_a_level_too_rare_for_the_sample_is_fitted_or_refused():
    x, y = simulated(3, 100_000, 2, 2)
    frame = pd.DataFrame({"a": x[:, 0], "site": "common", "y": y})
    frame.loc[[1, 2, 3], ["site", "y"]] = [["rare", 0], ["rare", 0], ["rare", 1]]
    assert np.isfinite(samefit.fit("y ~ .", frame).estimate).all()
    assert refusal("y ~ .", frame.drop(3)).names == ["site"]


def test_powers_of_a_year_are_not_taken_for_aliased():
    x, y = simulated(5, 500, 1, 2)
    frame = pd.DataFrame({"year": 2000 + np.rint(5 * x[:, 0]), "y": y})
    raw = samefit.fit("y ~ year + I(year**2) + I(year**3)", frame)
    assert raw.aliased == []
    assert raw.deviance == pytest.approx(samefit.fit("y ~ poly(year, 3)", frame).deviance)


def test_the_other_figures_are_those_of_statsmodels():
    import statsmodels.formula.api as smf
    from scipy.stats import mannwhitneyu
    from statsmodels.genmod.families import Binomial

    frame = pd.read_csv(table("birthwt.csv"))
    ours, theirs = (
        samefit.fit("low ~ age + lwt", frame, threshold=0.3),
        smf.glm("low ~ age + lwt", frame, family=Binomial()).fit(tol=1e-14),
    )
    assert_allclose(ours.p_value, theirs.pvalues, rtol=1e-6)
    assert_allclose(ours.odds_ratio[:, 1:], np.exp(theirs.conf_int()), rtol=1e-6)
    assert_allclose(
        ours.residual_quantiles, np.quantile(theirs.resid_deviance, [0, 0.25, 0.5, 0.75, 1])
    )
    assert_allclose(ours.confusion, pd.crosstab(frame["low"], theirs.mu > 0.3))
    assert_allclose(ours.predict(frame)["P(1)"], theirs.mu)
    low = frame["low"] == 1
    assert ours.auc == pytest.approx(
        mannwhitneyu(theirs.mu[low], theirs.mu[~low])[0] / low.sum() / (~low).sum()
    )
    for formula, weights in (
        ("bwt ~ lwt + C(race)", frame["age"]),
        ("np.log(bwt) ~ 0 + lwt + age", None),
    ):
        ours = samefit.fit(formula, frame, weights=weights)
        theirs = smf.wls(formula, frame, weights=1 if weights is None else weights).fit()
        assert_allclose(ours.p_value, theirs.pvalues[ours.terms], rtol=1e-6)
        assert ours.aic == pytest.approx(theirs.aic + 2)  # R counts the variance too.


def test_shares_with_their_trials_are_counts():
    frame = pd.read_csv(table("menarche.csv")).eval("share = Menarche / Total")
    shares = samefit.fit("share ~ Age", frame, weights="Total", family="binomial")
    counts = samefit.fit("Menarche + NotYet ~ Age", frame)
    assert_same(shares, counts.estimate, counts.std_error)
    assert shares.aic == pytest.approx(counts.aic)


@pytest.mark.parametrize("formula", ["y ~ .", "y ~ x + C(number)", "y ~ x * id"])
@pytest.mark.parametrize(("rows", "cause"), [(100, "too few rows"), (50_000, "too large")])
def test_a_column_of_ids_is_refused_by_name(formula, rows, cause):
    x, y = simulated(1, rows, 1, 2)
    frame = pd.DataFrame({"y": y, "x": x[:, 0], "number": range(rows)}).assign(
        id=lambda it: "p" + it["number"].astype(str)
    )
    error = refusal(formula, frame)
    assert (error.cause, error.names) == (cause, ["number" if "C(" in formula else "id"])


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([1, 2, np.inf, 4], [0, 1, 0, 1], "not finite"),
        ([1, 2, 3, 4], [0, 1, 0], "bad table"),
        (["a", "b"], [0, 1], "not a number"),
        ([], [], "no rows"),
        ([1, np.nan, 3], [0, 1, 0], "one class"),
        (np.eye(4), [1.5, 2, 3, 5], "too few rows"),
    ],
)
def test_bad_arrays_are_refused(x, y, cause):
    assert refusal(x=x, y=y).cause == cause


def test_gaps_in_arrays_drop_their_rows_and_inputs_are_left_alone():
    x, y = simulated(2, 50, 2, 2)
    x[0, 1], labels = (
        np.nan,
        pd.Series(np.array(["no", "yes"])[y], name="sick").mask(np.arange(50) == 1),
    )
    x.flags.writeable = False
    fit = samefit.fit(x=pd.DataFrame(x, columns=["<a>", "b"]), y=labels)
    assert (fit.rows_dropped, fit.positive, fit.terms) == (2, "yes", ["Intercept", "<a>", "b"])
    assert_allclose(fit.estimate, samefit.fit(x=x[2:], y=y[2:]).estimate)
    assert ("<a>" in repr(fit), "<a>" in fit._repr_html_()) == (True, False)


@pytest.mark.parametrize("offset", [0, 1e6])
def test_memory_stays_under_the_design_matrix_and_a_copy(offset):
    x, y = simulated(1, 200_000, 10, 2)
    x += offset
    tracemalloc.start()
    samefit.fit(x=x, y=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (1.5 if offset else 0.5) * x.nbytes


class TestNetwork:
    def test_it_beats_the_plain_model_where_the_truth_is_curved(self):
        random = np.random.default_rng(1)
        x = random.normal(size=(1500, 2))
        y = random.uniform(size=1500) < expit(3 * x[:, 0] * x[:, 1])
        fit = samefit.fit(x=x, y=y, hidden="8,4", holdout=0.3)
        scores = fit.holdout.scores
        assert (fit.holdout.rows, len(fit.network.x)) == (450, 1050)
        assert scores["network"]["auc"] > 0.8 > 0.6 > scores["plain"]["auc"]
        assert "The network is better" in str(fit)

    @pytest.mark.parametrize("classes", [0, 2, 3])
    def test_its_gradient_is_its_loss_s(self, classes):
        x, y = simulated(4, 200, 2, classes)
        network = fit_arrays(x, y, classes, hidden=3, weights=np.arange(200) % 3 + 1).network
        assert network.distance < 0.001
        away = network.estimate + 0.1
        steps = 1e-6 * np.eye(len(away))
        slopes = [
            network.loss_and_gradient(away + it)[0] - network.loss_and_gradient(away - it)[0]
            for it in steps
        ]
        assert_allclose(network.loss_and_gradient(away)[1], np.divide(slopes, 2e-6), atol=1e-8)


@pytest.mark.parametrize("family", ["binomial", "multinomial", "gaussian"])
def test_threads_change_no_digit(family):
    random = np.random.default_rng(3)
    x = random.normal(size=(60_001, 12))
    y = x[:, 0] + random.logistic(size=len(x))
    y = {"binomial": y > 0, "multinomial": np.digitize(y, [-1, 1]), "gaussian": y}[family]
    x[-1, -1], x[0, 0] = np.nan, 800 * np.sign(y[0] - 0.5)  # That logit overflows in a thread.
    fits = []
    for threads in (1, 3):
        with threadpool_limits(threads):
            fits.append(samefit.fit(x=x, y=y, family=family))
    assert [it.rows_used for it in fits] == [60_000] * 2
    assert np.array_equal(*([it.estimate, it.std_error] for it in fits))
