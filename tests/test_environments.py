"""Workers in other interpreters, and a harness that was never installed."""

import json
import os
import re
import shutil
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest

import samefit
from samefit.errors import ExitStatus
from tests.conftest import ROOT


def python_with(folder, *requirements):
    """A new environment that holds links to these distributions, and nothing else."""
    venv.create(folder, symlinks=True)
    [site] = Path(folder).glob("lib/*/site-packages")
    for found in map(distribution, requirements):
        for top in {file.parts[0] for file in found.files} - {"..", "__pycache__"}:
            (site / top).symlink_to(found.locate_file(top))
    return str(Path(folder, "bin/python"))


def bare_host_packages():
    """Those that the manual lists, and pygments, which rich brings."""
    listed = re.search(r"That Python needs ([^.]*)\.", (ROOT / "docs/gpus.md").read_text())[1]
    return [*re.findall("`(.*?)`", listed), "pygments"]


def test_an_implementation_runs_in_its_own_interpreter(install, tmp_path, monkeypatch):
    install(**{"my-toy": "toys:TOY", "absent": "toys:ABSENT"})
    monkeypatch.delenv("PYTHONPATH")
    python = python_with(tmp_path / "other", "numpy", "scipy")
    [site] = (tmp_path / "other").glob("lib/*/site-packages")
    (site / "no_such_framework.py").write_text("__version__ = '7'")
    monkeypatch.setenv("SAMEFIT_PYTHON_ABSENT", python)
    monkeypatch.setenv("SAMEFIT_PYTHON_MY_TOY", python)
    run = samefit.run("logistic", method="mle", rows=500, out=None)
    assert [(result.status, result.reason) for result in run.cells] == [("passed", None)] * 2
    assert run.environment.workers[0].versions["no_such_framework"] == "7"


@pytest.mark.parametrize(
    ("python", "reason"),
    [
        ("other", "SAMEFIT_PYTHON_JAX is 'other', which is not a program"),
        ("other/bin/python", "which needs Python 3.11 or later, numpy, jax, jaxlib, flax, optax"),
        ("other/bin/python", "No module named 'jax'"),  # The harness's own must not leak in.
    ],
)
def test_a_wrong_interpreter_is_named(samefit_command, monkeypatch, python, reason):
    python_with("other", "numpy")
    monkeypatch.setenv("SAMEFIT_PYTHON_JAX", python)
    status, out, _ = samefit_command("run logistic --impl jax")
    assert (status, reason in out) == (ExitStatus.NO_VERDICT, True)


def test_a_bare_source_tree_runs_and_is_reported_on_elsewhere(samefit_command, tmp_path):
    tree = tmp_path / "tree"
    for root in ("src", "impls", "data"):
        shutil.copytree(ROOT / root, tree / root)
    for file in ("pyproject.toml", "Makefile"):
        shutil.copy(ROOT / file, tree)
    python = python_with(tmp_path / "host", *bare_host_packages())
    # Only statsmodels is at hand, and not even beside the harness.
    environment = os.environ | {"PYTHONPATH": "src", "SAMEFIT_PYTHON_STATSMODELS": sys.executable}

    def on_host(*command):
        return subprocess.run(command, cwd=tree, env=environment, capture_output=True, text=True)

    done = on_host(python, "-m", "samefit", "run", "logistic", "--rows", "2000")
    assert done.returncode == ExitStatus.OK, done.stderr
    assert "1 passed, 7 skipped" in done.stdout
    assert "No report was written" in done.stdout
    done = on_host(python, "-m", "samefit", "sweep", "--seeds", "3", "--rows", "2000")
    assert (done.returncode, "3 passed" in done.stdout) == (ExitStatus.OK, True), done.stderr
    done = on_host(python, "-m", "samefit", "report")
    assert (done.returncode, "Traceback" in done.stderr) == (ExitStatus.NO_VERDICT, False)
    done = on_host("make", "gpu", "BARE=1", f"PYTHON={python}")
    assert "GPU not found" in done.stderr
    assert done.stderr.endswith("Error 3\n")

    assert samefit_command(["report", str(tree / "reports")])[0] == ExitStatus.OK
    history = json.loads(samefit_command(["history", str(tree / "reports"), "--json"])[1])
    assert [run["exit_status"] for run in history["runs"]] == [0]


def test_a_bare_host_s_gpu_paths_need_no_further_package(install, nvml, tmp_path):
    install(right="toys:GPU_TOY")
    python = python_with(tmp_path / "host", *bare_host_packages())
    folders = [os.environ["PYTHONPATH"], *(str(ROOT / name) for name in ("src", "impls", "data"))]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    for command in "run logistic", "sweep --seeds 2":
        line = f"{python} -m samefit {command} --method sgd --device gpu --rows 500"
        done = subprocess.run(line.split(), cwd=tmp_path, env=environment, capture_output=True)
        assert done.returncode == ExitStatus.OK, done.stdout + done.stderr
