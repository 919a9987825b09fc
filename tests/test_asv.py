"""The asv suite, under the real asv, over quick stand-ins for the frameworks."""

import hashlib
import json
import math
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path

import pytest

import samefit
from benchmarks.asv_suite import fits
from samefit.cell import DEFAULT_STUDIES
from samefit.engine.registry import load_study
from samefit.errors import CellError
from samefit.study import Recipe
from tests.conftest import ROOT
from tests.stand_in_nvml import Stranger


def test_the_benchmark_version_follows_the_workload():
    assert tuple(fits.PARAMETERS["study"]) == DEFAULT_STUDIES
    workload = [
        (study.hypothesis, study.recipe, study.truth, study.seed, study.rows)
        for study in map(load_study, DEFAULT_STUDIES)
    ]
    # A new field, left at its default, changes no workload.
    defaults = "|".join(re.escape(f", {key.name}={key.default!r}") for key in fields(Recipe))
    described = re.sub(f"({defaults})(?=[,)])", "", repr(workload))
    assert hashlib.sha256(described.encode()).hexdigest()[:12] == fits.WORKLOAD


def test_asv_times_right_answers_and_fails_wrong_ones(install, tmp_path, monkeypatch):
    # keras is always wrong. torch turns wrong after `setup_cache`, in its timed samples alone.
    install(
        jax="toys:MLE_ONLY",
        keras="toys:MLE_ONLY",
        torch="toys:MLE_ONLY",
        statsmodels="toys:MLE_ONLY",
    )
    monkeypatch.setenv("ASV_PYTHONPATH", os.environ["PYTHONPATH"])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    config = json.loads((ROOT / "asv.conf.json").read_text())
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (tmp_path / "asv.conf.json").write_text(json.dumps(config))
    (tmp_path / "asv.toml").write_text((ROOT / "examples/studies/doses.toml").read_text())
    monkeypatch.setenv("SAMEFIT_STUDIES", "asv.toml")
    monkeypatch.setitem(fits.PARAMETERS, "study", ["asv.toml"])
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Start"], check=True)
    asv = [sys.executable, "-m", "asv"]
    subprocess.run([*asv, "machine", "--yes"], check=True)

    chosen = r"\('asv.toml', '\w+', 'mle', 'cpu'\)|\('asv.toml', 'jax', "
    done = subprocess.run(
        [*asv, "run", "-e", "--python=same", "--set-commit-hash=HEAD", "-b", chosen]
    )

    assert done.returncode == 2
    [stored] = (tmp_path / config["results_dir"]).glob("*/*-existing-*.json")
    results = json.loads(stored.read_text())["results"]
    assert len(results) == 8
    for name, (values, *_) in results.items():
        found = dict(zip(product(*fits.PARAMETERS.values()), values, strict=True))
        on_cpu = found["asv.toml", "jax", "mle", "cpu"]
        assert math.isnan(on_cpu) if re.search("device|kernel", name) else on_cpu >= 0
        assert math.isnan(found["asv.toml", "jax", "sgd", "cpu"])
        assert math.isnan(found["asv.toml", "jax", "mle", "gpu"])
        assert found["asv.toml", "keras", "mle", "cpu"] is None
        assert (found["asv.toml", "torch", "mle", "cpu"] is None) == name.endswith("time_fit")

    # An upgrade with no new commit is a new series, beside the old one.
    installed = version("jax")
    upgraded = tmp_path / "site/jax-99.0.dist-info"
    upgraded.mkdir()
    (upgraded / "METADATA").write_text("Name: jax\nVersion: 99.0\n")
    one = r"track_first_fit\('asv.toml', 'jax', 'mle', 'cpu'\)"
    subprocess.run([*asv, "run", "--python=same", "--set-commit-hash=HEAD", "-b", one], check=True)
    subprocess.run([*asv, "publish"], check=True)
    site = json.loads((tmp_path / config["html_dir"] / "index.json").read_text())
    assert sorted(site["params"]["jax"]) == [installed, "99.0"]
    assert len(site["params"]["gpu"]) == 1
    assert site["benchmarks"]["fits.Tracked.track_peak_memory"]["unit"] == "bytes"


def test_a_missing_gpu_is_skipped_unless_it_is_required(install, monkeypatch):
    install(jax="toys:TOY", statsmodels="toys:MLE_ONLY")
    monkeypatch.setattr(fits, "_STUDIES", {"logistic": "logistic"})
    suite, key = fits.Tracked(), ("logistic", "jax", "mle", "gpu")
    with pytest.raises(NotImplementedError):  # asv's skip.
        suite.setup(fits.setup_cache(), *key)

    monkeypatch.setenv("SAMEFIT_REQUIRE_GPU", "1")
    cells = fits.setup_cache()
    for each in (suite, fits.Fits()):
        with pytest.raises(AssertionError, match="GPU not found"):
            each.setup(cells, *key)
    with pytest.raises(NotImplementedError, match="statsmodels has no gpu"):
        suite.setup(cells, "logistic", "statsmodels", "mle", "gpu")


@pytest.fixture
def gpu_suite(install, nvml, monkeypatch):
    """Takes one of asv's samples on a stand-in GPU, for an implementation that was once right."""

    def take_sample(impl, before_sample=lambda: None):
        install(**{"right": "toys:GPU_TOY", impl: "toys:GPU_TOY"})
        monkeypatch.setattr(fits, "_STUDIES", {"doses": str(ROOT / "examples/studies/doses.toml")})
        with monkeypatch.context() as patch:
            only = {"impl": "right", "method": "mle", "device": "gpu"}
            patch.setattr(samefit, "run", partial(samefit.run, **only))
            [((study, *_), cell)] = fits.setup_cache().items()
        cells, key = {(study, impl, "mle", "gpu"): cell}, ("doses", impl, "mle", "gpu")
        suite = fits.Fits()
        suite.setup(cells, *key)
        before_sample()
        suite.time_fit(cells, *key)
        suite.teardown(cells, *key)

    with ExitStack() as stack:
        monkeypatch.setattr(fits.atexit, "register", stack.callback)
        yield take_sample


def test_asv_warms_a_gpu_up(gpu_suite, monkeypatch):
    log, counts = Path(os.environ["STAND_IN_CARDS"], "fits"), []

    def count_this_worker_s_fits():
        pids = [line.split()[-1] for line in log.read_text().splitlines()]
        counts.append(pids.count(pids[-1]))

    monkeypatch.setattr("samefit.engine.sampler._WARM_UP_SECONDS", 0.05)
    gpu_suite("right", count_this_worker_s_fits)
    assert counts[0] > 1


def test_asv_gets_no_gpu_time_without_proof(gpu_suite):
    with pytest.raises(CellError, match="ran no kernel"):
        gpu_suite("computes-on-cpu")


def test_asv_skips_a_gpu_that_is_shared(gpu_suite, nvml):
    nvml.set(strangers=[Stranger(1)])
    with pytest.raises(NotImplementedError, match="shared"):
        gpu_suite("right")
