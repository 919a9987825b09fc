import json
import os
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from hypothesis import settings

from samefit import cli

ROOT = Path(__file__).parents[1]

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def r_answers():
    return json.loads((ROOT / "tests/data/r_answers.json").read_text())


@pytest.fixture(scope="session", autouse=True)
def compile_cache(pytestconfig):
    """Cold in a fresh clone, warm on later runs, and never the user's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAMEFIT_CACHE_DIR", str(pytestconfig.cache.mkdir("compiled")))
        yield


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Replace the installed implementations, through entry points, here and in subprocesses."""

    def install(**implementations):
        studies = [
            f"{point.name} = {point.value}" for point in entry_points(group="samefit.studies")
        ]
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
