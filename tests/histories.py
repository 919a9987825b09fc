"""Made-up histories, from one real stored run."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np

REAL_RUN = Path(__file__).parent / "data/run-format-1.json"


def write_history(folder, count, edit=lambda number, run: None, *, noise=0.01, seed=0):
    """Runs numbered from 1, a day apart. `edit` may change each before it is written."""
    random, text = np.random.default_rng(seed), REAL_RUN.read_text()
    Path(folder, "runs").mkdir(parents=True, exist_ok=True)
    for number in range(1, count + 1):
        run = json.loads(text)
        run["started"] = (datetime(2020, 1, 1, tzinfo=UTC) + timedelta(days=number)).isoformat()
        for cell in run["cells"]:
            scale_times(cell, np.exp(noise * random.normal()))
        edit(number, run)
        Path(folder, f"runs/run{number}.json").write_text(json.dumps(run))


def scale_times(cell, factor):
    cell["seconds"]["fit"] = [seconds * factor for seconds in cell["seconds"]["fit"]]


def find_cell(run, study="logistic", impl="jax", method="sgd"):
    [cell] = (
        c for c in run["cells"] if (c["study"], c["impl"], c["method"]) == (study, impl, method)
    )
    return cell


def upgrade(run, impl, version):
    [worker] = (worker for worker in run["environment"]["workers"] if worker["impl"] == impl)
    worker["versions"][impl] = version


def fail(cell, reason="same-path: epoch 3 strays"):
    cell.update(status="failed", reason=reason, threads=None, evidence=None)
    cell["seconds"] = {"import": None, "load": None, "first_fit": None, "fit": []}
