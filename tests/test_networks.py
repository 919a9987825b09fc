"""The built-in networks, and the NumPy behind JAX's twin."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samefit
import samefit_torch
from samefit.engine.selection import select
from samefit_runtime import networks
from samefit_runtime.models.jax_in_numpy import PRIMITIVES
from tests.conftest import ROOT

NETWORKS = "mlp", "convnet", "transformer", "lstm"
FORGETFUL = networks.with_networks(samefit_torch.IMPLEMENTATION, "tests.forgetful_lstm")


@pytest.mark.variants
def test_the_frameworks_agree_on_a_few_steps():
    cells = samefit.run("transformer", steps=3, threads=1, out=None).cells
    assert [(cell.status, len(cell.checks)) for cell in cells] == [("passed", n) for n in (1, 2, 2)]


@pytest.mark.slow
def test_the_frameworks_agree_at_each_step_and_learn_as_much():
    run = samefit.run(NETWORKS, seed=7, out=None)
    assert [(cell.status, cell.reason) for cell in run.cells] == [("passed", None)] * 12
    for first in range(0, 12, 3):
        cells = run.cells[first : first + 3]
        assert [len(cell.checks) for cell in cells] == [1, 2, 2]
        assert len({round(cell.accuracy, 5) for cell in cells}) == 1
        assert cells[0].accuracy > 0.6  # By chance it would be 0.1.


@pytest.mark.variants
def test_a_version_that_computes_something_else_fails_against_the_others(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    implementations = {"torch": samefit_torch.IMPLEMENTATION, "forgetful": FORGETFUL}
    right, wrong = samefit.run("lstm", impl=implementations, steps=4, threads=1, out=None).cells
    assert (right.status, wrong.status, wrong.seconds["fit"]) == ("passed", "failed", [])
    assert [check.status for check in wrong.checks] == ["passed", "failed"]
    assert wrong.reason.startswith("same-losses: at step 3, its loss is")


@pytest.mark.slow
def test_a_network_is_stored_replayed_and_compared_at_another_scale(samefit_command):
    status, out, _ = samefit_command("run lstm --impl torch --scale 2 --steps 2")
    assert (status, "2 training steps, 38,026 weights" in out) == (0, True)
    [cell] = samefit.replay("reports").cells
    assert (str(cell), cell.verdict) == ("lstm torch stock cpu steps=2 scale=2", "bit-identical")
    [cell] = samefit.compare("jax", "torch", "lstm", steps=2, answers_only=True, out=None).cells
    assert (cell.answer, cell.reason) == ("same", None)


def test_networks_run_as_written_beside_dense_studies():
    tasks = select(["logistic", "lstm"], method="sgd", rows=500, device="cpu").tasks
    networks = [task for task in tasks if task.cell.study == "lstm"]
    assert [str(task.cell) for task in networks] == [
        f"lstm {impl} stock cpu" for impl in ("jax", "keras", "torch")
    ]
    assert not any("XLA_FLAGS" in task.code.switches(task.cell.setup) for task in networks)
    [task] = select("lstm", impl="statsmodels").tasks
    assert task.why_not_applicable() == "statsmodels cannot fit a network workload"


@pytest.mark.parametrize(
    ("study", "options", "words"),
    [
        ("convnet", {"rows": 100}, "--rows does not apply"),
        ("convnet", {"scale": 0}, "scale"),
        ("logistic", {"scale": 2}, "--scale is not an option of logistic"),
    ],
)
def test_options_that_do_not_suit_are_refused(study, options, words):
    with pytest.raises(samefit.UsageError, match=words):
        samefit.run(study, out=None, **options)


@given(st.permutations("abij"), st.permutations("abijk"), st.sampled_from(["", "a", "ba"]))
def test_a_product_in_numpy_is_the_einsum_that_jax_means(left, right, batch):
    sizes, random = dict(zip("abijk", range(2, 7), strict=True)), np.random.default_rng(0)
    summed = [axis for axis in "jab" if axis not in batch]
    right = [axis for axis in right if axis != "i"]
    arrays = [random.normal(size=[sizes[axis] for axis in axes]) for axes in (left, right)]
    numbers = [
        [[axes.index(a) for a in each] for axes in (left, right)] for each in (summed, batch)
    ]
    expected = np.einsum(f"{''.join(left)},{''.join(right)}->{batch}ik", *arrays)
    np.testing.assert_allclose(PRIMITIVES["dot_general"](*arrays, numbers), expected, atol=1e-12)


def test_integers_are_divided_towards_zero():
    assert PRIMITIVES["div"](np.array([7, -7, 7]), np.array([2, 2, -2])).tolist() == [3, -3, -3]
