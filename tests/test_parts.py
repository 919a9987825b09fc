"""Activations, likelihoods and optimisers: each is one entry, and a missing one is refused."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import samefit
from samefit.engine import registry
from samefit.engine.measure import measure
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.hypothesis import Hypothesis, Layer
from samefit.oracles.dense.checks.path import ReferencePath
from samefit.oracles.dense.reference.descent import replay
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.oracles.dense.reference.network import ACTIVATIONS
from samefit.problem import draw_problem
from samefit.recipe import OPTIMISERS
from tests.conftest import table

TANH = registry.load_study("tanh")
_NETWORK = """
layers = [8, 4]
activation = "{}"
table = "{}"
formula = "class ~ . - ID"
"""


def write_network(folder, activation):
    file = Path(folder, f"{activation}.toml")
    file.write_text(_NETWORK.format(activation, table("biopsy.csv")))
    return file


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_the_reference_s_slope_is_the_derivative_of_its_value(name):
    activation, sums = ACTIVATIONS[name], np.random.default_rng(0).normal(0, 2, 100)
    slope = activation.slope(sums, activation.value(sums)) if activation.slope else 1
    measured = (activation.value(sums + 1e-6) - activation.value(sums - 1e-6)) / 2e-6
    assert np.abs(slope - measured).max() < 1e-8


@pytest.mark.variants
def test_relu_and_gelu_keep_the_reference_s_path_in_every_framework(tmp_path):
    """In float64, where 1e-12 tells the exact GELU from its usual approximation."""
    files = [write_network(tmp_path, name) for name in ("relu", "gelu")]
    options = {"method": "sgd", "dtype": "float64", "epochs": 2, "optimizer": "adamw", "out": None}
    cells = samefit.run(files, impl="jax,keras", mode="stock,tuned", **options).cells
    cells += samefit.run(files, impl="torch,keras-jax,keras-torch", mode="stock", **options).cells
    assert [(cell.status, cell.reason) for cell in cells] == [("passed", None)] * 14


def test_a_row_on_a_relu_s_kink_may_fall_on_either_side():
    """Its sum is 0 to within rounding, so right fits differ by that row's whole gradient."""
    hypothesis = Hypothesis(1, (Layer(1, "relu"), Layer(1)), "bernoulli")
    problem, _ = draw_problem(replace(TANH, hypothesis=hypothesis), "sgd", seed=1, rows=500)
    start = np.array([1, 1e-9 - problem.x[problem.rows_of(1)[0], 0], 1, 0])
    problem = replace(problem, start=start)
    other_side = replay(replace(problem, start=start - [0, 2e-9, 0, 0]))
    reference = ReferencePath(problem)
    assert np.abs(other_side - reference.expected).max() > 1e-4
    assert reference.check(other_side.astype("float32"), refit=None).status == "passed"


@pytest.mark.parametrize(
    "change",
    [
        {"recipe": replace(TANH.recipe, optimizer="lion")},
        {"hypothesis": Hypothesis(1, (Layer(1, "swish"), Layer(1)), "bernoulli")},
        {"hypothesis": Hypothesis(1, (Layer(1),), "poisson")},
    ],
)
def test_a_name_that_the_reference_lacks_is_refused(change):
    with pytest.raises(samefit.UsageError, match=r"unknown \w+ '(lion|swish|poisson)'"):
        select({"new": replace(TANH, **change)})


@pytest.mark.variants
def test_a_name_that_a_framework_lacks_is_refused(monkeypatch):
    """The harness gains an entry of each kind, and no framework does. Keras itself knows swish."""
    monkeypatch.setitem(OPTIMISERS, "plain", OPTIMISERS["sgd"])
    monkeypatch.setitem(ACTIVATIONS, "swish", ACTIVATIONS["tanh"])
    monkeypatch.setitem(LIKELIHOODS, "poisson", LIKELIHOODS["bernoulli"])
    studies = {
        "plain": replace(TANH, recipe=replace(TANH.recipe, optimizer="plain")),
        "swish": replace(
            TANH, hypothesis=Hypothesis(1, (Layer(1, "swish"), Layer(1)), "bernoulli")
        ),
        "poisson": replace(TANH, hypothesis=replace(TANH.hypothesis, likelihood="poisson")),
    }
    implementations = {
        name: replace(registry.load_implementation(name), optimizers=tuple(OPTIMISERS))
        for name in ("jax", "keras", "torch")
    }
    tasks = select(studies, impl=implementations, method="sgd", mode="stock,tuned", rows=500).tasks
    with Session() as session:
        results = [measure(session, task) for task in tasks]
    for result in results:
        assert (result.status, f"has no {result.study}" in result.reason) == ("skipped", True), (
            result.reason
        )


def test_an_implementation_is_given_only_what_it_declares(install, tmp_path):
    install(plain="toys:PLAIN_SGD")
    [relu] = samefit.run(write_network(tmp_path, "relu"), method="sgd", out=None).cells
    [adamw] = samefit.run("logistic", method="sgd", optimizer="adamw", out=None).cells
    assert relu.reason == "plain cannot build a relu model"
    assert adamw.reason == "plain has no adamw optimiser"


@pytest.mark.parametrize("loss", ["hinge", "squared-error"])
def test_a_loss_that_is_no_likelihood_gets_no_mle_and_no_standard_errors(install, loss):
    install(toy="toys:TOY")
    logistic = registry.load_study("logistic")
    study = replace(logistic, hypothesis=replace(logistic.hypothesis, likelihood=loss))
    with Session() as session:
        sgd, mle = (measure(session, task) for task in select({"new": study}, rows=20_000).tasks)
    assert (sgd.status, sgd.std_error) == ("passed", ())
    assert (mle.status, "not a likelihood" in mle.reason) == ("skipped", True)
