"""`samefit.fit`'s first call in a new process, against the classical libraries' warm calls."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peers import classical
from benchmarks.peers.many_features import regression
from benchmarks.peers.rounds import interleave, ratio_rows
from samefit.engine.machine import usable_cores
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference.symmetry import weights_of

_SHAPES = (100_000, 1, 2), (100_000, 50, 2), (1_000_000, 20, 2), (100_000, 20, 5)
_TARGET = 2
_OURS = "samefit.fit, first call"

# The clock covers the standard errors and every check. As for the peers, it leaves out `import
# samefit`, but not the modules that the first call itself imports.
_FIRST_CALL = """
import json, sys, time
import numpy as np
import samefit
x, y = (np.load(f"{sys.argv[1]}/{name}.npy") for name in "xy")
family = "multinomial" if y.max() > 1 else None
began = time.perf_counter()
fit = samefit.fit(x=x, y=y, family=family)
seconds = time.perf_counter() - began
print(json.dumps([seconds, fit.estimate.ravel().tolist(), fit.std_error.ravel().tolist()]))
"""


def compare(seed: int | None, rows: int | None) -> Iterator[list[str]]:
    for usual_rows, features, classes in _SHAPES:
        study = regression(rows or usual_rows, features, classes)
        print(study.summary, file=sys.stderr)
        oracle = DenseOracle(study, "mle", seed=seed or study.seed, rows=study.rows)
        peers = dict(classical.contenders(study, oracle, seed or study.seed, usable_cores()))
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "x.npy"), oracle.problem.x)
            np.save(Path(folder, "y.npy"), oracle.problem.y)
            seconds = interleave({_OURS: partial(_first_call, oracle, folder), **peers})
        for row in ratio_rows(seconds, [_OURS], list(peers), _TARGET):
            yield [f"{features} features, {classes} classes", f"{study.rows:,}", *row]


def _first_call(oracle: DenseOracle, folder: str) -> float:
    command = [sys.executable, "-c", _FIRST_CALL, folder]
    seconds, estimate, errors = json.loads(
        subprocess.run(command, capture_output=True, check=True).stdout
    )
    path = weights_of(oracle.problem.hypothesis, estimate)[None]
    verdict = oracle.summarise(oracle.check(path, refit=None), path)
    right = not verdict.failure and np.allclose(errors, verdict.std_error, rtol=1e-4, atol=0)
    return seconds if right else np.inf
