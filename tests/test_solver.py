from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samefit.engine.registry import load_study
from samefit.errors import CellError
from samefit.hypothesis import Hypothesis, Layer
from samefit.oracles.dense.checks.ending import check_optimum
from samefit.oracles.dense.reference import network
from samefit.problem import draw_problem
from samefit.solver import Derivatives, find_optimum
from samefit.study import Data
from samefit_statsmodels.network import fit_network


def numpy_derivatives(problem):
    hypothesis = problem.hypothesis

    def gradient(weights, rows=slice(None)):
        data = Data(problem.x[rows], problem.y[rows])
        return network.gradient(hypothesis, weights, data) / len(data.y)

    def expansion(weights, rows):
        data = Data(problem.x[rows], problem.y[rows])
        loss = network.deviance(hypothesis, weights, data) / (2 * len(rows))
        steps = 1e-5 * np.eye(len(weights))
        hessian = [
            gradient(weights + step, rows) - gradient(weights - step, rows) for step in steps
        ]
        return loss, gradient(weights, rows), np.array(hessian) / 2e-5

    return Derivatives(gradient, expansion)


def solve(problem):
    return find_optimum(problem, numpy_derivatives(problem), "float64")


def assert_optimal(problem, weights):
    check = check_optimum(problem.hypothesis, weights, Data(problem.x, problem.y))
    assert check.status == "passed", check.detail


@pytest.mark.parametrize("solver", [solve, fit_network])
@given(seed=st.integers(0, 2**31 - 1), rows=st.integers(2000, 12_000))
def test_the_tanh_network_is_solved_from_any_start(solver, seed, rows):
    problem, _ = draw_problem(load_study("tanh"), "mle", seed=seed, rows=rows)
    assert_optimal(problem, solver(problem))


def test_a_rare_level_that_the_sample_misses_is_still_fitted():
    problem, _ = draw_problem(load_study("logistic"), "mle", seed=1, rows=40_000)
    rare = np.zeros(40_000)
    rare[1:25] = 1  # Between the sample's first two rows.
    problem = replace(
        problem,
        hypothesis=Hypothesis(2, (Layer(1),), "bernoulli"),
        x=np.column_stack([problem.x, rare]),
        start=np.zeros(3),
    )
    assert_optimal(problem, solve(problem))


def test_rows_sorted_by_class_need_no_hessian_of_all_rows():
    problem, _ = draw_problem(load_study("logistic"), "mle", seed=1, rows=40_000)
    order = np.argsort(problem.y, kind="stable")
    problem = replace(problem, x=problem.x[order], y=problem.y[order])
    derivatives, seen = numpy_derivatives(problem), set()

    def expansion(weights, rows):
        seen.update(rows)
        return derivatives.expansion(weights, rows)

    assert_optimal(
        problem, find_optimum(problem, derivatives._replace(expansion=expansion), "float64")
    )
    assert len(seen) < 4000


def test_derivatives_in_another_dtype_are_refused():
    problem, _ = draw_problem(load_study("logistic"), "mle", seed=1, rows=100)
    with pytest.raises(CellError, match="asked for float32, but computed in float64"):
        find_optimum(problem, numpy_derivatives(problem), "float32")
