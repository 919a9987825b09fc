import json
import os
import tempfile
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from samefit import cli
from tests.stand_in_nvml import StandInNvml, build_library

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=0, help="for the tests that draw many cases")
    group = parser.getgroup("samefit", "for tests/test_on_gpu.py")
    group.addoption("--device", default="gpu", help="gpu, gpu:N, or cpu to rehearse")
    group.addoption("--impl", help="test only this implementation")
    group.addoption("--runs", help="a folder in which to store the tests' runs")


def pytest_collection_modifyitems(items):
    """The longest files start first, so that two processes end together."""
    items.sort(
        key=lambda item: not any(it in item.path.name for it in ("framework", "optimisers", "asv"))
    )


def table(name):
    """Two of the tables are shipped with the studies."""
    shipped = ROOT / "data/samefit_data/tables" / name
    return shipped if shipped.exists() else ROOT / "tests/data/tables" / name


@pytest.fixture(scope="session")
def r_answers():
    return json.loads((ROOT / "tests/data/r_answers.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def users_environment(pytestconfig, tmp_path_factory):
    """Tests see no GPU and no setting. Yields the variables as they were.

    The compile cache is cold in a fresh clone, warm on later runs, and never the user's own.
    """
    before = dict(os.environ)
    with pytest.MonkeyPatch.context() as patch:
        for name in before:
            if name.startswith("SAMEFIT_"):
                patch.delenv(name)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setenv("SAMEFIT_CACHE_DIR", str(pytestconfig.cache.mkdir("compiled")))
        # Test processes would otherwise notice each other's runs, and fight over BLAS threads.
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("tmp")))
        patch.setattr(tempfile, "tempdir", None)
        with threadpool_limits(1):
            yield before


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(tmp_path, nvml_library, monkeypatch):
    return StandInNvml(tmp_path / "GPUs", nvml_library, monkeypatch)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Replace the installed implementations, through entry points, here and in subprocesses."""

    def install(*more_studies, **implementations):
        built_in = entry_points(group="samefit.studies")
        studies = [*(f"{point.name} = {point.value}" for point in built_in), *more_studies]
        plugins = [f"{name} = tests.{target}" for name, target in implementations.items()]
        # The first distribution of a name hides the later ones.
        info = tmp_path / "site/samefit-0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: samefit\nVersion: 0\n")
        (info / "entry_points.txt").write_text(
            "\n".join(["[samefit.studies]", *studies, "[samefit.implementations]", *plugins])
        )
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(info.parent), str(ROOT)]))

    return install


@pytest.fixture
def samefit_command(tmp_path, monkeypatch, capfd):
    """Run a command line in an empty folder. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = cli.main(line.split() if isinstance(line, str) else line)
        return status, *capfd.readouterr()

    return run
