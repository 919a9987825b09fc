"""The same work under asv and pytest-benchmark, each judged by its own rule for comparing runs.

Neither can interleave. Each is run a number of times, and a trial pairs two different runs.
"""

import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import islice, permutations
from pathlib import Path
from typing import Any

from asv.commands.compare import _is_result_better
from asv.results import Results
from pytest_benchmark.utils import PercentageRegressionCheck

from benchmarks.calibration.with_samefit import Trial

_ROOT = Path(__file__).parents[2]
_FUNCTIONS = "fit", "slower_by_10", "slower_by_3"
_LOAD = """
from types import SimpleNamespace
import numpy as np
from benchmarks.calibration import workload
from samefit.problem import draw_problem
from samefit_data.binary import LOGISTIC

def load(name):
    drawn, _ = draw_problem(LOGISTIC, "sgd", seed=LOGISTIC.seed, rows=LOGISTIC.rows)
    problem = SimpleNamespace(
        x=drawn.x.astype("float32"),
        y=drawn.y.astype(int),
        weights=[array.astype("float32") for array in drawn.weights],
        batches=list(drawn.order.astype(int).reshape(-1, drawn.recipe.batch_size)),
        recipe=drawn.recipe,
    )
    getattr(workload, name)(problem)
    return lambda: getattr(workload, name)(problem)
"""
_ASV = "\nimport functools\nload = functools.cache(load)\n" + "".join(
    f"def time_{name}(): load({name!r})()\ntime_{name}.setup = lambda: load({name!r})\n"
    for name in _FUNCTIONS
)
_PYTEST = "".join(f"def test_{name}(benchmark): benchmark(load({name!r}))\n" for name in _FUNCTIONS)


def _run(folder: Path, *command: str) -> None:
    path = os.pathsep.join(filter(None, [str(_ROOT), os.environ.get("PYTHONPATH")]))
    variables = {"HOME": str(folder), "PYTHONPATH": path, "ASV_PYTHONPATH": path}
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, capture_output=True)


def _run_asv(folder: Path) -> dict[str, Any]:
    (folder / "benchmarks_here").mkdir()
    (folder / "benchmarks_here/__init__.py").write_text(_LOAD + _ASV)
    config = {"version": 1, "repo": ".", "branches": ["HEAD"], "benchmark_dir": "benchmarks_here"}
    config["environment_type"] = "existing"
    (folder / "asv.conf.json").write_text(json.dumps(config))
    git = "git", "-c", "user.name=samefit", "-c", "user.email=samefit@example.invalid"
    _run(folder, *git, "init")
    _run(folder, *git, "commit", "--allow-empty", "-m", "Start")
    _run(folder, sys.executable, "-m", "asv", "machine", "--yes")
    _run(folder, sys.executable, "-m", "asv", "run", "--python=same", "--set-commit-hash=HEAD")
    results = Results.load(str(next(folder.glob("results/*/*-existing*.json"))))
    return {
        name: (
            results.get_result_value(f"time_{name}", [])[0],
            (results.get_result_stats(f"time_{name}", [])[0], None),
        )
        for name in _FUNCTIONS
    }


def _asv_finds_slower(base: Any, new: Any, percent: float) -> bool:
    """As `asv compare --factor` does."""
    return _is_result_better(base[0], new[0], base[1], new[1], 1 + percent / 100)


def _run_pytest(folder: Path) -> dict[str, Any]:
    (folder / "test_fits.py").write_text(_LOAD + _PYTEST)
    _run(folder, sys.executable, "-m", "pytest", "--benchmark-json=found.json")
    found = json.loads((folder / "found.json").read_text())["benchmarks"]
    return {each["name"].removeprefix("test_"): each["stats"] for each in found}


def _pytest_finds_slower(base: Any, new: Any, percent: float) -> bool:
    """As `--benchmark-compare-fail=min:5%` does. The minimum is its steadiest statistic."""
    return bool(PercentageRegressionCheck("min", percent).fails(new, base))


@cache
def _runs(run: Callable[[Path], Any], count: int, scratch: Path) -> tuple[list[Any], float]:
    """Their results, and the seconds that it takes to measure one function once."""
    folders = [scratch / f"{run.__name__}{number}" for number in range(count)]
    for folder in folders:
        folder.mkdir(parents=True)
    began = time.perf_counter()
    return list(map(run, folders)), (time.perf_counter() - began) / count / len(_FUNCTIONS)


def _trials(
    run: Callable[[Path], Any],
    finds_slower: Callable[[Any, Any, float], bool],
    function: str,
    threshold: str,
    count: int,
    scratch: Path,
) -> Iterator[Trial]:
    runs, seconds = _runs(run, math.ceil(math.sqrt(count)) + 1, scratch)
    percent = float(threshold.removesuffix("%"))
    for first, second in islice(permutations(runs, 2), count):
        base, new = first["fit"], second[function]
        slower, faster = finds_slower(base, new, percent), finds_slower(new, base, percent)
        yield "slower" if slower else "faster" if faster else "same", 2 * seconds, None


asv = partial(_trials, _run_asv, _asv_finds_slower)
pytest_benchmark = partial(_trials, _run_pytest, _pytest_finds_slower)
