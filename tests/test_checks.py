"""Each check passes what it should, and can fail."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samefit.engine.registry import load_study
from samefit.errors import CellError
from samefit.oracles.dense.checks import ending
from samefit.oracles.dense.checks.path import ReferencePath
from samefit.oracles.dense.oracle import DenseOracle, NoOptimumError
from samefit.oracles.dense.reference.descent import Descent, replay
from samefit.oracles.dense.reference.optimum import fisher_scoring
from samefit.oracles.dense.reference.symmetry import weights_of
from samefit.problem import draw_problem
from samefit.study import Data

LOGISTIC, TANH, SOFTMAX = map(load_study, ["logistic", "tanh", "softmax"])


def statuses(oracle, path):
    return {check.name: check.status for check in oracle.check(path, refit=None).checks}


@pytest.mark.parametrize(
    ("dtype", "standard_errors", "status"),
    [
        ("float64", 0.0009, "passed"),
        ("float64", 0.0011, "failed"),
        ("float32", 0.009, "passed"),
        ("float32", 0.011, "failed"),
    ],
)
def test_the_optimum_check_measures_standard_errors(dtype, standard_errors, status):
    oracle = DenseOracle(SOFTMAX, "mle", seed=3, rows=3000)
    best = oracle.summarise(oracle.check(oracle.expected, refit=None), oracle.expected)
    estimate = np.array(best.estimate)
    estimate[7] += standard_errors * best.std_error[7]
    path = weights_of(SOFTMAX.hypothesis, estimate)[None].astype(dtype)
    assert statuses(oracle, path)["optimum"] == status


@pytest.mark.parametrize(
    ("dtype", "gap", "status"),
    [
        ("float32", 1e-5, "passed"),
        ("float32", 3e-5, "failed"),
        ("float64", 1e-13, "passed"),
        ("float64", 1e-9, "failed"),
    ],
)
def test_a_gap_in_one_early_epoch_is_judged_by_dtype(dtype, gap, status):
    oracle = DenseOracle(SOFTMAX, "sgd", seed=3, rows=3000)
    path = oracle.expected.copy()
    path[4, 11] += gap
    assert statuses(oracle, path.astype(dtype))["same-path"] == status


@pytest.mark.parametrize("method", ["sgd", "mle"])
def test_a_wrong_truth_fails_recovery_alone(method):
    oracle = DenseOracle(replace(LOGISTIC, truth=(-1, 2.2)), method, seed=3, rows=100_000)
    assert list(statuses(oracle, oracle.expected).values()) == ["passed", "failed", "passed"]


def test_zeros_are_wrong_even_on_few_rows():
    oracle = DenseOracle(TANH, "mle", seed=36, rows=50)
    assert statuses(oracle, np.zeros((1, 4)))["optimum"] == "failed"


def test_a_reference_that_stops_short_gives_no_verdict(monkeypatch):
    monkeypatch.setattr("samefit.solver._MAX_NEWTON_STEPS", 1)
    with pytest.raises(CellError, match="the reference did not converge"):
        DenseOracle(load_study("tanh-features"), "mle", seed=3, rows=10_000).solve()


def test_the_recovery_region_has_level_one_in_a_million():
    # With two degrees of freedom, the tail of χ² is exp(-x / 2).
    assert ending.region_limit(2, np.inf) == pytest.approx(-2 * np.log(1e-6))
    # And that of twice F(2, d) is (1 + x / d) ** (-d / 2).
    assert ending.region_limit(2, 8) == pytest.approx(8 * (1e-6**-0.25 - 1))


def test_sgd_noise_in_a_softmax_contrast_comes_from_two_classes():
    problem, _ = draw_problem(SOFTMAX, "sgd", seed=3, rows=1000)
    noise = ending.sgd_noise(problem, problem.start)
    assert noise[0, [0, 1, 9]] == pytest.approx([2 * 0.4 / 2000, 0, 0.4 / 2000])


def test_an_unconverged_recipe_is_judged_on_its_path_and_says_so():
    oracle = DenseOracle(load_study("deviance"), "sgd", seed=3, rows=2000)
    verdict = oracle.summarise(oracle.check(oracle.expected, refit=None), oracle.expected)
    assert verdict.failure is None
    assert [check.status for check in verdict.checks] == ["passed", "skipped", "passed", "skipped"]
    assert "has not converged" in verdict.checks[1].detail


def test_a_fit_inside_the_region_can_still_fail_equivalence():
    oracle = DenseOracle(LOGISTIC, "mle", seed=3, rows=100_000)
    found = statuses(oracle, oracle.expected + np.array([0, 0.01]))
    assert (found["recovery"], found["equivalence"]) == ("passed", "failed")


@given(st.lists(st.floats(), min_size=4, max_size=4))
def test_wild_weights_fail_without_an_exception(weights):
    oracle = DenseOracle(TANH, "mle", seed=3, rows=2000)
    assert statuses(oracle, np.array([weights]))["optimum"] == "failed"


@pytest.mark.parametrize(
    ("study", "rows"), [(LOGISTIC, 1), (LOGISTIC, 2), (TANH, 5), (SOFTMAX, 12)]
)
def test_mle_does_not_apply_without_a_finite_optimum(study, rows):
    with pytest.raises(NoOptimumError, match=f"--rows {rows} "):
        DenseOracle(study, "mle", seed=3, rows=rows).solve()


def test_a_second_maximum_on_few_rows_is_not_called_wrong():
    oracle = DenseOracle(TANH, "mle", seed=238, rows=100)
    start = weights_of(TANH.hypothesis, [0, 0.5, -2.3, 4.8])
    other = fisher_scoring(TANH.hypothesis, start, Data(oracle.problem.x, oracle.problem.y))
    with pytest.raises(NoOptimumError):
        oracle.check(other[None], refit=None)


def test_nor_is_a_slope_to_infinity_that_fits_as_well():
    oracle = DenseOracle(TANH, "mle", seed=167, rows=100)
    with pytest.raises(NoOptimumError):
        oracle.check(weights_of(TANH.hypothesis, [-59.41, 183.66, -0.86, 1.8])[None], refit=None)


class TestAStartThatAmplifiesRounding:
    @pytest.fixture(scope="class")
    @staticmethod
    def problem():
        """Bisect between starts whose tanh units end with opposite signs."""
        study = replace(TANH, recipe=replace(TANH.recipe, epochs=4))
        problem, _ = draw_problem(study, "sgd", seed=1, rows=20_000)
        low, high = 0.25, 2.0
        for _ in range(17):
            middle = float(np.float32((low + high) / 2))
            problem = replace(problem, start=np.array([middle, 0, -1, 0]))
            low, high = (low, middle) if replay(problem)[-1, 0] > 0 else (middle, high)
        return problem

    @staticmethod
    def in_float32(problem):
        return replay(problem, partial(Descent, rounding=2**-24, seed=99)).astype(np.float32)

    def test_an_honest_fit_passes_in_short_stretches(self, problem):
        path, expected = self.in_float32(problem), replay(problem)
        assert np.abs(path - expected).max() > 2e-4
        check = ReferencePath(problem).check(path, self.in_float32)
        assert check.status == "passed"
        assert "short stretches" in check.detail

    def test_a_fault_that_the_drift_would_hide_fails_in_them(self, problem):
        def faulty(problem):
            return self.in_float32(
                replace(problem, recipe=replace(problem.recipe, learning_rate=0.101))
            )

        check = ReferencePath(problem).check(self.in_float32(problem), faulty)
        assert check.status == "failed"
        assert "short stretches" in check.detail
