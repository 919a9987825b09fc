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
from samefit import company, store
from samefit.errors import ExitStatus
from tests.functions import write_function

COMMAND = [sys.executable, "-m", "samefit"]


def test_a_run_notices_another_at_work(install):
    install(toy="toys:MLE_ONLY")
    script = "from samefit.company import at_work\nwith at_work():\n print(flush=True); input()"
    options = {"method": "mle", "rows": 500, "out": None}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert samefit.run("logistic", **options).cells[0].warnings == [company.WARNING]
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
