"""A user's own function as an implementation."""

import json
from pathlib import Path

import pytest

from samefit.errors import ExitStatus
from tests.functions import write_function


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
