from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from samefit.engine.registry import load_study, study_names
from samefit.problem import draw_problem


def draw(name, method="sgd", *, seed=None, rows=100_000):
    study = load_study(name)
    return draw_problem(study, method, seed=study.seed if seed is None else seed, rows=rows)


@pytest.mark.parametrize(
    ("name", "table", "response"),
    [
        ("logistic", "rows_19880923", "y1"),
        ("tanh", "rows_19880923", "y2"),
        ("tanh-features", "rows_19880923", "y2"),
        ("deviance", "rows_19910401", "y"),
    ],
)
def test_rows_are_the_ones_that_r_draws(r_answers, name, table, response):
    problem, _ = draw(name, "mle")
    x, y, expected = problem.x[:, 0], problem.y, r_answers[table]
    # R printed 15 significant digits.
    found = [*x[:5], x[-1], x.sum()]
    assert found == pytest.approx(
        [*expected["x_first"], expected["x_last"], expected["x_sum"]], rel=1e-13
    )
    assert {
        "first": y[:20].tolist(),
        "sum": y.sum(),
        "sum_of_row_numbers": (np.flatnonzero(y) + 1).sum(),
    } == expected["responses"][response]


@pytest.mark.parametrize(
    "name", sorted({*study_names()} - {"mlp", "convnet", "transformer", "lstm"})
)
def test_a_seed_fixes_everything_and_another_changes_everything(name):
    study = load_study(name)
    rows = min(500, study.rows // 2)
    (first, further), (again, _), (other, _) = (draw(name, seed=s, rows=rows) for s in (5, 5, 6))
    assert np.array_equal(first.y, again.y)
    for part in ("x", "start", "order"):
        assert np.array_equal(getattr(first, part), getattr(again, part))
        is_given = part == "start" and study.start is not None
        assert np.array_equal(getattr(first, part), getattr(other, part)) == is_given
    assert first.data_hash == again.data_hash != other.data_hash
    assert first.data_hash != replace(first, y=first.y[::-1]).data_hash
    if not (study.is_table or name == "credit"):  # Their values repeat.
        assert not np.isin(further.x[:, 0], first.x[:, 0]).any()
    assert np.array_equal(draw(name, "mle", seed=5, rows=rows)[0].start, first.start)
    assert len(study.terms) == (
        0 if name in ("wide", "pca", "chain") else len(first.hypothesis.identified)
    )


def test_weights_start_glorot_uniform_and_exact_in_float32():
    kernel, bias = draw("softmax", rows=10)[0].weights
    limit = np.sqrt(6 / (8 + 5))
    assert 0.8 * limit < np.abs(kernel).max() <= limit
    assert np.array_equal(kernel, kernel.astype(np.float32))
    assert not bias.any()


@given(rows=st.integers(1, 350))
def test_batches_cover_each_row_once_an_epoch(rows):
    problem, _ = draw("tanh", rows=rows)
    blocks = problem.batch_blocks
    joined = np.hstack([block.reshape(20, -1) for block in blocks])
    assert np.array_equal(joined, problem.order)
    assert (np.sort(joined) == np.arange(rows)).all()
    sizes = [block.shape[2] for block in blocks for _ in range(block.shape[1])]
    assert sizes == [min(100, rows - first) for first in range(0, rows, 100)]
