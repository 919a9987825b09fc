"""Whatever a worker does, it costs its own cell and nothing more."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import samefit
from samefit.errors import ExitStatus
from samefit.worker import wire


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("crashes", "the worker crashed (Segmentation fault"),
        ("crashes", "my last words"),
        ("exits", "the worker crashed (exit status 7)"),
        ("forks", "the worker crashed (Abort"),
        ("bare", "must return a samefit.contract.Outcome"),
        ("raises", "toys.py:"),
        ("hangs", "timed out after 5 s"),
        ("raises", "NotImplementedError: no such [bold]kernel"),
    ],
)
def test_a_broken_fit_costs_one_cell(install, samefit_command, fault, reason):
    install(**{fault: "toys:TOY", "right": "toys:TOY"})
    status, out, err = samefit_command(
        "run logistic tanh --method sgd --rows 500 --timeout 5 --json"
    )
    broken, *others = json.loads(out)["cells"]
    assert status == ExitStatus.NO_VERDICT
    assert (broken["impl"], broken["status"], broken["seconds"]["fit"]) == (fault, "error", [])
    assert reason in broken["reason"]
    assert reason in err
    assert [cell["status"] for cell in others] == ["passed"] * 3
    if fault == "forks":
        wait_for(lambda: not is_running(Path("child.pid").read_text()))


def test_what_a_framework_prints_or_reads_disturbs_nothing(install, samefit_command):
    install(chatty="toys:TOY")
    status, out, _ = samefit_command("run logistic --rows 500 --json")
    assert status == ExitStatus.OK
    assert len(json.loads(out)["cells"]) == 2


def test_a_module_in_the_working_directory_is_not_imported(install, samefit_command):
    install(right="toys:TOY")
    Path("numpy.py").write_text("raise SystemExit")
    assert samefit_command("run logistic --rows 500")[0] == ExitStatus.OK


def test_every_timed_sample_is_checked(install):
    install(late="toys:TOY")
    cells = samefit.run("logistic", rows=500, out=None).cells
    assert [(cell.status, cell.timing) for cell in cells] == [("failed", None)] * 2


def test_another_device_dtype_or_shape_is_an_error(install):
    install(elsewhere="toys:TOY", narrower="toys:TOY", short="toys:TOY")
    cells = samefit.run("logistic", method="mle", rows=500, out=None).cells
    assert [(cell.status, cell.reason) for cell in cells] == [
        ("error", "the weights should have device cpu, but have gpu"),
        ("error", "the weights should have dtype float64, but have float32"),
        ("error", "the weights should have shape (1, 2), but have (1, 1)"),
    ]


@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, ExitStatus.INTERRUPTED), (signal.SIGKILL, -9)]
)
def test_ending_a_run_keeps_its_cells_and_leaves_no_worker(install, tmp_path, ending, status):
    install(hangs="toys:TOY")
    process = subprocess.Popen(
        [sys.executable, "-m", "samefit", "run", "tanh", "logistic", "--rows", "2000"],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    marker = tmp_path / "hanging.pid"
    wait_for(lambda: marker.exists() and marker.read_text().endswith("\n"))
    worker, scratch = marker.read_text().split()
    assert is_running(worker)
    os.kill(process.pid, ending)

    assert process.wait() == status
    wait_for(lambda: not is_running(worker))
    assert not Path(scratch).exists()
    [stored] = (tmp_path / "reports/runs").iterdir()
    run = json.loads(stored.read_text())
    assert not run["complete"]
    assert [cell["status"] for cell in run["cells"]] == ["passed"] * 2


@given(
    arrays.arrays(
        arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_side=0)
    )
)
def test_arrays_cross_the_wire_unchanged(array):
    stream = io.BytesIO()
    wire.send(stream, {"text": "a\nb", "array": array.T})
    message = wire.receive(io.BytesIO(stream.getvalue()))
    assert message["text"] == "a\nb"
    np.testing.assert_array_equal(message["array"], array.T, strict=True)
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(stream.getvalue()[:-1]))
