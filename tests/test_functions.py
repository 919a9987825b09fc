"""A user's own function as an implementation."""

import json
from pathlib import Path

import pytest

from samefit.engine.functions import as_implementation
from samefit.engine.runner import Runner
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.errors import ExitStatus
from samefit.oracles.dense.checks.path import gaps_in_stretches
from tests.functions import write_function

_WITH_MOMENTUM = """
import numpy as np

def fit(problem):
    weights, speed = np.append(*problem.weights), 0
    for rows in problem.batches:
        x = np.column_stack([problem.x[rows], np.ones(len(rows))])
        speed = 0.9 * speed + (1 / (1 + np.exp(-x @ weights)) - problem.y[rows]) @ x / len(rows)
        weights = weights - problem.recipe.learning_rate * speed
    return [weights[:1, None], weights[1:]]
"""


def test_a_function_is_verified_and_timed(samefit_command):
    Path("my code").mkdir()
    Path("my code/helper.py").write_text("RATE = 1")
    name = write_function("my code/torch.py", before="import helper")
    status, out, _ = samefit_command(["run", "--impl", name, "--rows", "2345", "--json"])
    [cell] = json.loads(out)["cells"]
    assert status == ExitStatus.OK
    assert (cell["study"], cell["impl"], cell["method"]) == ("logistic", name, "sgd")
    assert (cell["status"], len(cell["seconds"]["fit"]) >= 3) == ("passed", True)
    assert sorted(file.name for file in Path("my code").iterdir()) == ["helper.py", "torch.py"]


def test_a_fault_that_heals_by_the_end_is_found_on_a_prefix(samefit_command):
    name = write_function("own.py", each_step="if step == 150: continue")
    status, out, _ = samefit_command(f"run --impl {name}")
    assert (status, "same-path: epoch 2 ends" in out) == (ExitStatus.WRONG_ANSWER, True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"at_end": "1 / 0"}, "own.py:14"),
        ({"each_step": "problem.x[0] = 0"}, "read-only\n  at "),
        ({"at_end": "return"}, "but returned a NoneType"),
        ({"at_end": "kernel = kernel[0]"}, "shapes [(1, 1), (1,)], but returned [(1,), (1,)]"),
        ({"before": "import no_such_module"}, "No module named 'no_such_module'"),
    ],
)
def test_a_broken_function_is_pointed_at(samefit_command, change, reason):
    status, out, _ = samefit_command(f"run --impl {write_function('own.py', **change)} --rows 500")
    assert (status, reason in out) == (ExitStatus.NO_VERDICT, True)


@pytest.mark.parametrize(
    ("options", "expected", "message"),
    [
        ("own.py", ExitStatus.BAD_USAGE, "write it as file.py:fit"),
        ("other.py:fit", ExitStatus.BAD_USAGE, "there is no file"),
        ("own.py:train", ExitStatus.NO_VERDICT, "has no function 'train'"),
        ("own.py:fit --method mle", ExitStatus.NO_VERDICT, "has no mle, only sgd"),
    ],
)
def test_a_wrong_name_is_explained(samefit_command, options, expected, message):
    write_function("own.py")
    status, out, err = samefit_command(f"run --rows 500 --impl {options}")
    assert (status, message in out + err) == (expected, True)


def test_each_stretch_restarts_a_function_s_optimiser_however_few_they_are(tmp_path):
    (tmp_path / "own.py").write_text(_WITH_MOMENTUM)
    selection = select(impl=f"{tmp_path}/own.py:fit", rows=3000, optimizer="momentum")
    with Session() as session:
        [task] = selection.tasks
        refit = Runner(session, task).fit_once
        assert gaps_in_stretches(session.oracle(task).problem, refit, restarts=True).max() < 2e-5


def test_a_function_s_hash_covers_the_neighbours_that_it_imports(tmp_path):
    def switches_after(file, text):
        (tmp_path / file).write_text(text)
        return as_implementation(f"{tmp_path}/own.py:fit").switches(None)

    (tmp_path / "helper.py").write_text("import numpy")
    first = switches_after("own.py", "from helper import fit")
    assert switches_after("unused.py", "") == first != switches_after("helper.py", "def fit(")


def test_a_right_function_passes_where_rounding_alone_loses_the_path(samefit_command):
    name = write_function("own.py")
    line = f"run --impl {name} --rows 20000 --learning-rate 1000 --seed"
    assert [samefit_command(f"{line} {seed}")[0] for seed in range(3)] == [ExitStatus.OK] * 3
