import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from samefit.engine.registry import load_study
from samefit.hypothesis import Hypothesis, Layer, pack
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import replay
from samefit.oracles.dense.reference.symmetry import canonical, estimate_of, weights_of
from samefit.problem import Problem
from samefit.study import Data, Recipe
from tests.strategies import networks

# Central differences of this size are good to about its square, plus rounding over it.
STEP, DIFFERENCE_ERROR = 1e-5, 1e-6


def differences(function, weights):
    steps = STEP * np.eye(len(weights))
    return np.array([function(weights + step) - function(weights - step) for step in steps]) / (
        2 * STEP
    )


@pytest.mark.parametrize("name", ["logistic", "tanh", "tanh-features", "deviance"])
def test_the_optimum_is_r_s(r_answers, name):
    study, expected = load_study(name), r_answers[name]
    oracle = DenseOracle(study, "mle", seed=study.seed, rows=study.rows)
    verdict = oracle.summarise(oracle.check(oracle.expected, refit=None), oracle.expected)
    assert_allclose(verdict.estimate, expected["estimate"], rtol=1e-8)
    # R's come from its last iteration but one, which its stop rule leaves up to 1e-6 away.
    assert_allclose(verdict.std_error, expected["std_error"], rtol=1e-6)
    assert verdict.deviance == pytest.approx(expected["deviance"], rel=1e-12)
    assert verdict.accuracy == expected["accuracy"]


@given(networks())
def test_the_gradient_is_half_the_deviance_s(case):
    hypothesis, weights, data = case
    slope = differences(lambda w: network.deviance(hypothesis, w, data), weights)
    assert_allclose(network.gradient(hypothesis, weights, data), slope / 2, atol=DIFFERENCE_ERROR)


@given(networks())
def test_the_information_is_that_of_the_probabilities(case):
    hypothesis, weights, data = case
    chances = network.predictions(hypothesis, weights, data.x)
    slopes = differences(lambda w: network.predictions(hypothesis, w, data.x), weights)
    slopes = slopes[hypothesis.identified]
    expected = np.einsum("icr,jcr->ij", slopes, slopes / chances)
    assert_allclose(network.information(hypothesis, weights, data), expected, atol=DIFFERENCE_ERROR)


@given(networks())
def test_equivalent_weights_have_one_estimate_that_predicts_as_they_do(case):
    hypothesis, weights, data = case
    twin = weights.copy()
    arrays = hypothesis.unpack(twin)
    for index in range(len(hypothesis.layers) - 1):
        kernel, bias, outgoing = arrays[2 * index : 2 * index + 3]
        for by_unit in (kernel, bias, outgoing.T):
            by_unit[..., 0] *= -1
            by_unit[:] = np.roll(by_unit, 1, axis=-1)
    if hypothesis.likelihood == "categorical":
        arrays[-2] += 0.7
        arrays[-1] -= 0.3

    estimate = estimate_of(hypothesis, weights)
    assert_allclose(estimate_of(hypothesis, twin), estimate, atol=1e-12)
    assert np.array_equal(weights_of(hypothesis, estimate), canonical(hypothesis, weights))
    assert_allclose(
        network.predictions(hypothesis, weights_of(hypothesis, estimate), data.x),
        network.predictions(hypothesis, weights, data.x),
        atol=1e-12,
    )


def test_an_estimate_lists_each_unit_s_bias_then_weights_against_class_zero():
    hypothesis = Hypothesis(2, (Layer(3),), "categorical")
    weights = pack([[[1.0, 11, 21], [2, 32, 42]], [3, 53, 63]])
    assert estimate_of(hypothesis, weights).tolist() == [50, 10, 30, 60, 20, 40]


def test_replay_takes_a_short_last_batch_as_a_full_step():
    hypothesis = Hypothesis(1, (Layer(1),), "bernoulli")
    x, y = np.array([[2.0], [1.0], [-1.0]]), np.array([1, 1, 0])
    problem = Problem(hypothesis, Recipe(0.5, 2, 1), x, y, np.zeros(2), np.array([[1, 2, 0]]))
    # The first batch has residuals -0.5 and 0.5, which leaves weight 0.25 and bias 0.
    residual = 1 / (1 + np.exp(-0.5)) - 1
    assert_allclose(replay(problem), [[0.25 - 0.5 * 2 * residual, -0.5 * residual]])


def test_a_confident_mistake_costs_its_logit():
    hypothesis = Hypothesis(1, (Layer(1),), "bernoulli")
    data = Data(np.array([[800.0]]), np.array([0]))
    assert network.deviance(hypothesis, np.array([1.0, 0]), data) == 1600
