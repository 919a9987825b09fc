"""Each claim holds for the reference's own answer on a new seed, and fails for a planted fault."""

from dataclasses import replace
from functools import cache, partial

import numpy as np
import pytest

from samefit.engine.registry import load_study
from samefit.engine.selection import select
from samefit.oracles.dense.checks.path import ReferencePath
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import Descent, replay
from samefit.study import Data


@cache
def judge_of(name, method):
    return DenseOracle(load_study(name), method, seed=2027, rows=100_000)


def claim(oracle, path, loss_times=1.0):
    problem = oracle.problem

    def own_loss(weights):
        deviance = network.deviance(problem.hypothesis, weights, Data(problem.x, problem.y))
        return loss_times * deviance / (2 * len(problem.y))

    verdict = oracle.check(path, refit=replay, own_loss=own_loss)
    return next(check.status for check in verdict.checks if check.name == "claim")


def under(likelihood):
    return lambda problem: replay(
        replace(problem, hypothesis=replace(problem.hypothesis, likelihood=likelihood))
    )


def with_recipe(**changes):
    return lambda problem: replay(replace(problem, recipe=replace(problem.recipe, **changes)))


def first_layer_frozen(problem):
    path = replay(problem)
    path[:, :2] = problem.start[:2]
    return path


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("linear", with_recipe(l2=0.05)),
        ("softmax-two", with_recipe(l2=0.01)),
        ("one-vs-rest", under("categorical")),
        ("squared-error", under("bernoulli")),
        ("svm", under("bernoulli")),
        ("svm", with_recipe(l2=0.03)),
        ("pca", with_recipe(learning_rate=0.003)),
        ("chain", first_layer_frozen),
    ],
)
def test_a_claim_under_sgd(name, fault):
    oracle = judge_of(name, "sgd")
    assert claim(oracle, oracle.expected) == "passed"
    assert claim(oracle, fault(oracle.problem)) == "failed"
    assert all(figure.lines for figure in oracle.figures(oracle.expected))


@pytest.mark.parametrize("name", ["linear", "softmax-two", "one-vs-rest"])
def test_a_claim_at_the_optimum(name):
    oracle = judge_of(name, "mle")
    assert claim(oracle, oracle.expected) == "passed"
    assert claim(oracle, oracle.expected * 1.0001) == "failed"


def test_a_loss_that_is_not_the_deviance_fails():
    oracle = judge_of("deviance", "mle")
    assert claim(oracle, oracle.expected) == "passed"
    assert claim(oracle, oracle.expected, loss_times=1 + 1e-9) == "failed"


def test_an_unconverged_recipe_sets_a_claim_aside():
    oracle = DenseOracle(load_study("pca"), "sgd", seed=1, rows=2000)
    assert claim(oracle, oracle.expected) == "skipped"


def test_a_row_at_the_hinge_s_kink_may_count_either_way():
    oracle = DenseOracle(load_study("svm"), "sgd", seed=1, rows=20_000)
    problem = oracle.problem
    row, (kernel, _) = problem.order[0, 0], problem.weights
    problem.x[row] = kernel[:, 0] * (2 * problem.y[row] - 1) * (1 - 1e-8) / np.square(kernel).sum()
    oracle.reference = ReferencePath(problem)
    oracle.expected = oracle.reference.expected

    def rounded_up(problem):
        return replay(problem, partial(Descent, rounding=1e-8, seed=0)).astype("float32")

    def skipping(problem):
        return replay(replace(problem, order=np.roll(problem.order, 1000, axis=1))).astype(
            "float32"
        )

    found = oracle.check(rounded_up(problem), rounded_up).checks[0]
    assert (found.status, "short stretches" in found.detail) == ("passed", True)
    assert oracle.check(skipping(problem), skipping).checks[0].status == "failed"


def test_depth_is_part_of_a_chain_s_cell():
    selection = select("chain,logistic", impl="jax", method="sgd", depth="9")
    assert len(selection.sources["chain"].study.hypothesis.layers) == 9
    assert [task.cell.recipe_changes for task in selection.tasks] == ["depth=9", ""]
