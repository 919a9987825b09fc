"""Study files, and the studies of real tables."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import samefit
from samefit.engine.registry import load_study
from samefit.errors import UsageError
from samefit.oracles.dense.diagnostics import describe_fit
from samefit.oracles.dense.oracle import DenseOracle, NoOptimumError
from samefit.tables.study_file import read_study
from tests.conftest import ROOT, table

EXAMPLES = ROOT / "examples/studies"


def optimum_of(study):
    oracle = DenseOracle(study, "mle", seed=study.seed, rows=study.rows)
    return oracle.summarise(oracle.check(oracle.expected, refit=None), oracle.expected)


def assert_is_the_fit(verdict, fit):
    assert verdict.failure is None
    assert np.abs((verdict.estimate - fit.estimate.ravel()) / fit.std_error.ravel()).max() < 1e-4
    assert verdict.std_error == pytest.approx(fit.std_error.ravel(), rel=1e-5)
    assert verdict.deviance == pytest.approx(fit.deviance)


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("mixed_scales.csv", "y ~ ."),
        ("iris.csv", "Species ~ Sepal.Length"),
        ("birthwt.csv", "bwt ~ log(lwt) + C(race)"),
    ],
)
def test_a_table_s_study_has_the_table_s_fit_in_its_own_units(tmp_path, name, formula):
    (tmp_path / "s.toml").write_text(f"table = '{table(name)}'\nformula = '{formula}'")
    assert_is_the_fit(
        optimum_of(read_study(str(tmp_path / "s.toml"))), samefit.fit(formula, table(name))
    )


def test_biopsy_and_iris_are_their_tables():
    assert_is_the_fit(
        optimum_of(load_study("biopsy")), samefit.fit("class ~ . - ID", table("biopsy.csv"))
    )
    two_species = samefit.fit("Species ~ Petal.Width", pd.read_csv(table("iris.csv"))[50:])
    assert_is_the_fit(optimum_of(load_study("iris")), two_species)


def test_biopsy_keras_has_the_published_accuracies_within_sgd_s_noise():
    oracle = DenseOracle(load_study("biopsy-keras"), "sgd", seed=1, rows=478)
    verdict = oracle.summarise(oracle.check(oracle.expected, refit=None), oracle.expected)
    assert len(verdict.estimate) == 11
    assert (verdict.accuracy, verdict.further_accuracy) == pytest.approx(
        (0.9477, 0.9951), abs=0.015
    )


def test_in_credit_accuracy_misleads():
    oracle = DenseOracle(load_study("credit"), "mle", seed=5, rows=100_000)
    never, half, *_, low = map(vars, describe_fit(oracle.problem, oracle.expected).thresholds)
    assert oracle.check(oracle.expected, refit=None).checks[1].status == "passed"
    assert (never["accuracy"], never["recall"]) == pytest.approx((0.97, 0), abs=0.005)
    assert half["accuracy"] - never["accuracy"] < 0.01
    assert half["recall"] < 0.3 < 0.6 < low["recall"]


@pytest.mark.parametrize(
    "text",
    [
        "[generator]\nclasses = 3\nrows = 2e4\nfeatures = "
        "{ a = { mean = 100, sd = 5 } }\ntruth = [-10, 0.1, 20, -0.2]",
        "family = 'gaussian'\n[generator]\nnoise = 50\nfeatures = "
        "{ a = { shape = 'exponential' } }\ntruth = [1000, 30]",
        "layers = [1]\n[generator]\nfeatures = { a = {} }\ntruth = [1, -2, -1, 2]",
    ],
)
def test_a_generator_s_truth_is_recovered(tmp_path, text):
    (tmp_path / "s.toml").write_text(text, encoding="utf-8-sig")
    study = read_study(str(tmp_path / "s.toml"))
    verdict = optimum_of(study)
    assert [check.status for check in verdict.checks] == ["passed"] * 3
    assert np.abs(np.subtract(verdict.estimate, study.truth) / verdict.std_error).max() < 4


def test_a_generator_of_one_class_has_no_optimum(tmp_path):
    (tmp_path / "s.toml").write_text("[generator]\nfeatures = { a = {} }\ntruth = [200, 1]")
    with pytest.raises(NoOptimumError):
        optimum_of(read_study(str(tmp_path / "s.toml")))


def test_a_path_works_as_a_name_and_replays_without_its_file(install, samefit_command):
    install(toy="toys:TOY")
    file = Path("doses, mine.toml")
    file.write_text((EXAMPLES / "doses.toml").read_text())
    status, out, _ = samefit_command(["run", str(file), str(EXAMPLES / "tumours.toml"), "--json"])
    assert (status, len(json.loads(out)["cells"])) == (0, 4)
    assert samefit.diff("toy", study=file, out=None).same
    file.unlink()
    assert {cell.verdict for cell in samefit.replay("reports").cells} == {"bit-identical"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tabel = 'x.csv'", "unknown key 'tabel'. Did you mean 'table'"),
        ("[recipe]\nlearningrate = 1", "Did you mean 'learning_rate'"),
        ("[generator]\nfeatures = { a = { sdd = 1 } }", "feature a: unknown key 'sdd'"),
        ("[generator]\nfeatures = { a = {} }\ntruth = [1]", "2 numbers, for: bias, a"),
        ("layers = [9999]\n[generator]\nfeatures = { a = {} }\ntruth = [1]", "the limit is 2,000"),
        ("[generator]\nfeatures = { a = {} }\ntruth = [1, 2]\nnoise = 3", "this is binomial"),
        ("sheet = 'a'\n[generator]\nfeatures = { a = {} }\ntruth = [1, 2]", "for a `table`"),
        (
            "family = 'gaussian'\n[generator]\nfeatures = { a = {} }\ntruth = []\nclasses = 3",
            "`classes` is for",
        ),
        ("family = 'Gaussian'", "Did you mean 'gaussian'"),
        ("[recipe]\nepochs = true", "epochs must be a whole number"),
        ("seed = 'one'", r"\$.seed"),
        ("table = 'x.csv'", "needs a `table` and a `formula`"),
        ("table = ", "cannot read the study file"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(UsageError, match=message):
        read_study(str(tmp_path / "s.toml"))


@pytest.mark.parametrize(
    "term",
    [
        "open('ran', 'w')",
        "I(np.save('ran', speed))",
        "{speed.to_csv('ran')}",
        "log([open('ran', 'w') for _ in speed])",
        "C(speed, contr.treatment(open('ran', 'w')))",
        "I(speed + 9**9**9)",
        "C(speed, '`', open('ran', 'w'), '`')",
    ],
)
def test_a_study_file_s_formula_cannot_run_python(tmp_path, monkeypatch, term):
    monkeypatch.chdir(tmp_path)
    Path("s.toml").write_text(f"table = '{table('cars.csv')}'\nformula = \"dist ~ {term}\"")
    with pytest.raises(
        UsageError, match=r"not among a formula|cannot read the formula|wrong arguments|refused"
    ):
        read_study("s.toml")
    assert [file.name for file in tmp_path.iterdir()] == ["s.toml"]


@pytest.mark.parametrize("formula", ["y ~ .", "token ~ .", "token ~ 1"])
@pytest.mark.parametrize("name", ["credentials", "keys.txt", "link.csv"])
def test_a_refusal_does_not_quote_the_file_that_a_study_names(tmp_path, name, formula):
    for secret in "credentials", "keys.txt":
        (tmp_path / secret).write_text("token hunter2\nhunter3 hunter4 hunter5\nhunter6 hunter7\n")
    (tmp_path / "link.csv").symlink_to("credentials")
    (tmp_path / "s.toml").write_text(f"table = '{name}'\nformula = '{formula}'")
    with pytest.raises(UsageError, match=r"must end in|run: samefit fit") as refusal:
        read_study(str(tmp_path / "s.toml"))
    assert "hunter" not in str(refusal.value)
