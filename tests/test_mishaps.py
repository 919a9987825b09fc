"""Kills, full disks, closed pipes and company."""

import contextlib
import errno
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import samefit
from samefit.errors import ExitStatus
from samefit.records import store
from samefit.records.evidence import OTHER_PROCESS_WARNING
from tests.functions import write_function
from tests.test_compare import git
from tests.test_workers import wait_for

COMMAND = [sys.executable, "-m", "samefit"]


def test_a_run_notices_another_at_work(install):
    install(toy="toys:MLE_ONLY")
    script = (
        "from samefit.engine.machine import at_work\nwith at_work():\n print(flush=True); input()"
    )
    options = {"method": "mle", "rows": 500, "out": None}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert samefit.run("logistic", **options).cells[0].warnings == [OTHER_PROCESS_WARNING]
        other.kill()
    assert samefit.run("logistic", **options).cells[0].warnings == []


def test_a_full_disk_loses_no_cell_and_damages_no_file(install, samefit_command, monkeypatch):
    install(toy="toys:TOY")
    syncs = []

    def fill_up(file):
        syncs.append(file)
        if len(syncs) > 1:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(store.os, "fsync", fill_up)
    status, out, err = samefit_command("run logistic --rows 500 --json")
    assert (status, "No space left" in err) == (ExitStatus.NO_VERDICT, True)
    assert [cell["status"] for cell in json.loads(out)["cells"]] == ["passed"] * 2
    [file] = Path("reports/runs").iterdir()
    assert len(json.loads(file.read_text())["cells"]) == 1


@pytest.mark.parametrize("command", ["run", "sweep", "diff jax", "compare current current"])
def test_an_output_folder_that_cannot_be_written_is_refused_first(samefit_command, command):
    Path("file").touch()
    status, _, err = samefit_command(f"{command} --out file/reports")
    assert (status, "Choose another folder" in err) == (ExitStatus.BAD_USAGE, True)


def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert done.stderr == b""


def processes_marked(mark):
    found = []
    for environment in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            found += [environment.parent.name] * (mark.encode() in environment.read_bytes())
    return found


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.parametrize("command", ["run", "sweep", "compare"])
def test_a_kill_at_any_moment_leaves_whole_files_and_no_process(
    tmp_path, monkeypatch, command, how
):
    monkeypatch.chdir(tmp_path)
    own, moments = write_function("own.py"), random.Random(command + how.name)
    arguments = {
        "run": f"run logistic deviance credit --impl {own},statsmodels --rows 2e3,2e4,5e4",
        "sweep": "sweep logistic --impl statsmodels --method mle --seeds 5000 --rows 5000",
        "compare": f"compare {own} {own} logistic credit --rows 2e3,2e4 --threshold 0.1%",
    }[command]
    for trial in range(5):
        mark = f"{tmp_path}-{trial}"
        with subprocess.Popen(
            [*COMMAND, *arguments.split()],
            env=os.environ | {"MARK": mark},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            time.sleep(moments.uniform(0.8, 4))
            process.send_signal(how)
            log = process.stderr.read()
        assert process.returncode == (-how if how == signal.SIGKILL else ExitStatus.INTERRUPTED), (
            log
        )
        deadline = time.monotonic() + 5
        while processes_marked(mark) and time.monotonic() < deadline:
            time.sleep(0.1)
        assert processes_marked(mark) == []
        stored = [json.loads(file.read_text()) for file in sorted(Path("reports").glob("*/*.json"))]
        begun = sum(line.startswith("[") for line in log.splitlines())
        if command == "run" and begun > 1:
            assert len(max(stored, key=lambda it: it["started"])["cells"]) >= begun - 1
    if command == "sweep":
        [journal] = Path("reports/sweeps").iterdir()
        seeds = [json.loads(line)["seed"] for line in journal.read_text().split("\n")[:-1]]
        assert 0 < len(seeds) == len(set(seeds))


@pytest.mark.parametrize("command", ["diff", "compare reference.py:fit"])
@pytest.mark.parametrize(("fault", "status"), [("rate /= 2", 1), ("", 3)])
def test_a_full_disk_loses_no_verdict(samefit_command, monkeypatch, command, fault, status):
    def disk_is_full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_function("reference.py")
    monkeypatch.setattr(store.os, "fsync", disk_is_full)
    line = f"{command} {write_function('own.py', each_step=fault)} --rows 500 --json"
    found, out, err = samefit_command(line + " --budget 0.1" * command.startswith("compare"))
    document = json.loads(out)
    assert (found, "Could not store it" in err) == (status, True)
    assert document.get("same") is (not fault) or document["cells"][0]["answer"] == (
        "changed" if fault else "same"
    )


@pytest.mark.parametrize("output", ["closed", "/dev/full"])
@pytest.mark.parametrize("options", ["", "--json"])
def test_output_that_goes_nowhere_does_not_hide_a_wrong_answer(tmp_path, output, options):
    reader, writer = os.pipe()
    os.close(reader)
    name = write_function(tmp_path / "own.py", each_step="rate /= 2")
    line = [*COMMAND, *f"run --impl {name} --rows 500 {options}".split()]
    with os.fdopen(writer, "w") as pipe, Path("/dev/full").open("w") as full:
        stdout = pipe if output == "closed" else full
        done = subprocess.run(line, cwd=tmp_path, stdout=stdout, stderr=pipe, check=False)
    assert done.returncode == ExitStatus.WRONG_ANSWER


def test_a_run_notices_a_sweep(install, tmp_path):
    install(toy="toys:MLE_ONLY")
    line = "sweep logistic --method mle --rows 2000 --seeds 100000 --threads 1"
    with subprocess.Popen([*COMMAND, *line.split()], cwd=tmp_path, stderr=subprocess.PIPE) as sweep:
        sweep.stderr.readline()
        run = samefit.run("logistic", method="mle", rows=500, out=None)
        sweep.kill()
    assert run.cells[0].warnings == [OTHER_PROCESS_WARNING]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_worker_that_is_stuck_in_c_goes_with_samefit_and_leaves_no_folder(tmp_path, ending):
    """A call through `PyDLL` keeps the interpreter's lock, so no other thread can run."""
    stuck = "import ctypes; open('stuck', 'w').close(); ctypes.PyDLL(None).sleep(600)"
    write_function(tmp_path / "own.py", each_step=stuck)
    for line in ("init -q", "add .", "commit -qm Start"):
        git("-C", tmp_path, *line.split())
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    with subprocess.Popen(
        [*COMMAND, *["compare", "HEAD", "current", "--impl", "own.py:fit", "--rows", "500"]],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(temporary), "MARK": str(temporary)},
    ) as process:
        wait_for((tmp_path / "stuck").exists)
        assert list(temporary.glob("*/"))
        process.send_signal(ending)
    assert process.returncode == (ExitStatus.TERMINATED if ending == signal.SIGTERM else -ending)
    wait_for(lambda: not (processes_marked(str(temporary)) or list(temporary.glob("*/"))))
