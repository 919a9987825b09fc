"""Built environments and `samefit bisect`, with the real uv and a folder of made-up releases."""

import json
import shlex
import sys
import zipfile
from importlib.metadata import Distribution, version
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

import samefit
from samefit.engine import environments, reuse
from samefit.engine.launch import versions_in
from samefit.engine.needs import Needs, needs_of_file
from samefit.engine.sides import implementations_for, parse_side
from samefit.errors import ExitStatus
from samefit.jobs.compare.bisection import search
from samefit.records.comparison import ReleaseTrial
from tests.functions import write_function
from tests.test_environments import python_with

QUICK = "--impl own.py:fit --rows 500 --budget 0.1"


def write_wheel(name, release, files, requires=()):
    info = f"{name}-{release}.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {release}"]
    files = files | {
        f"{info}/METADATA": "\n".join([*metadata, *(f"Requires-Dist: {it}" for it in requires)]),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any",
    }
    with zipfile.ZipFile(f"index/{name}-{release}-py3-none-any.whl", "w") as wheel:
        for file, text in files.items():
            wheel.writestr(file, text)
        wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in files))


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """`pace` changes its scale at 1.5. 1.2 will not install, and 1.3 will not import."""
    monkeypatch.chdir(tmp_path)
    Path("index").mkdir()
    Path("config.toml").write_text(f"no-index = true\nfind-links = ['{tmp_path}/index']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "config.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("SAMEFIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("samefit.report.charts.vega.script", lambda: "")
    python_with(tmp_path / "real", "numpy")
    [site] = tmp_path.glob("real/lib/*/site-packages")
    for release in version("numpy"), "99":
        write_wheel("numpy", release, {"real_numpy.pth": str(site)})
    for minor in range(7):
        code = "raise ImportError('a bad build')" if minor == 3 else f"SCALE = {1 + (minor >= 5)}"
        write_wheel("pace", f"1.{minor}", {"pace.py": code}, ["gone"] * (minor == 2))
    write_function("own.py", before="import pace", each_step="rate *= pace.SCALE")


def test_environments_are_built_kept_listed_and_removed(samefit_command):
    ours = versions_in(sys.executable)
    line = f"compare pace==1.0 pace==1.5 {QUICK} --json"
    status, out, err = samefit_command(line)
    found = json.loads(out)
    assert (status, found["cells"][0]["wrong"]) == (ExitStatus.WRONG_ANSWER, "new")
    assert found["versions"] == [{"package": "pace", "base": "1.0", "new": "1.5", "dragged": False}]
    assert "installing 1 packages for pace==1.0, and reusing 1" in err
    assert "installing" not in samefit_command(line)[2]
    assert versions_in(sys.executable) == ours

    newer, older = json.loads(samefit_command("envs --json")[1])["environments"]
    assert (older["requirements"], newer["requirements"]) == ("pace==1.0", "pace==1.5")
    home = environments.folder() / older["name"]
    assert versions_in(str(home / "bin/python"))["numpy"] == ours["numpy"]  # Not 99.
    [cell] = samefit.compare(
        home, home / "bin/python", impl="own.py:fit", budget=0.1, rows=500
    ).cells
    assert cell.answer == "same"
    assert samefit_command("envs --remove ../uv")[0] == ExitStatus.BAD_USAGE
    assert "pace==1.0" not in samefit_command(f"envs --remove {older['name']}")[1]
    assert samefit_command("envs --remove all")[1] == "No environment is cached.\n"


def test_a_release_that_cannot_be_had_leaves_nothing_behind(samefit_command):
    status, _, err = samefit_command(f"compare current pace==7 {QUICK}")
    assert (status, "cannot install pace==7" in err) == (ExitStatus.BAD_USAGE, True)

    write_wheel("pace", "8", {"pace-8.data/nowhere/file": ""})
    status, _, err = samefit_command(f"compare current pace==8 {QUICK}")
    assert (status, "cannot install pace==8" in err) == (ExitStatus.NO_VERDICT, True)
    assert environments.cached() == []


def test_an_interrupted_install_leaves_nothing_behind(samefit_command, monkeypatch):
    def install(pins, environment, install=environments.install):
        install(pins, environment)
        raise KeyboardInterrupt

    monkeypatch.setattr(environments, "install", install)
    status, _, err = samefit_command(f"compare current pace==1.0 {QUICK}")
    assert (status, "interrupted" in err) == (ExitStatus.INTERRUPTED, True)
    assert environments.cached() == []


def test_an_installed_build_is_reused_though_the_index_lacks_it(samefit_command, monkeypatch):
    write_wheel("heavy", "2.0+cpu", {"heavy/__init__.py": "BUILD = 'cpu'"})
    next(Path("index").glob("heavy*")).rename("heavy.whl")
    zipfile.ZipFile("heavy.whl").extractall("ours")
    write_wheel("heavy", "2.0", {"heavy/__init__.py": "BUILD = 'cuda'"}, ["gigabytes"])
    write_wheel("pace", "3", {"pace.py": "import heavy; SCALE = len(heavy.BUILD) / 3"}, ["heavy"])
    ours = reuse.installed({"pytest"}, for_gpu=False)
    assert not any(pin.startswith(("pytest==", "samefit==")) for pin in ours)
    ours["heavy==2.0+cpu"] = Distribution.at("ours/heavy-2.0+cpu.dist-info")
    monkeypatch.setattr(reuse, "installed", lambda asked, for_gpu: ours)
    python = environments.python_for([Requirement("pace==3")], ["numpy"], {"heavy": "2.0+cpu"}, str)
    [linked] = Path(python).parents[1].glob("lib/*/site-packages/heavy/__init__.py")
    assert linked.samefile("ours/heavy/__init__.py")
    samefit_command("envs --remove all")
    assert Path("ours/heavy/__init__.py").read_text() == "BUILD = 'cpu'"


def test_a_package_that_a_requirement_drags_along_is_named(samefit_command):
    for release in 1, 2:
        write_wheel("helper", str(release), {"helper.py": ""})
        write_wheel("pace", f"2.{release}", {"pace.py": "SCALE = 1"}, [f"helper=={release}"])
    out = samefit_command(f"compare pace==2.1 pace==2.2 {QUICK} --answers-only")[1]
    assert "Versions that differ: pace 2.1 → 2.2\n" in out
    assert "had to change too, and may be the cause: helper 1 → 2\n" in out


_OLD_PYTHON = "python_version < '3'"
_LOCKED = '[[package]]\nname = "{}"\nversion = "{}"\n{}\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("requirements.txt", b"# Ours\r\n-r more.txt\r\nnumpy; python_version < '3'\r\n"),
        ("requirements.txt", "pace==1.5\r\n".encode("utf-16")),
        ("requirements.lock", b"pace==1.5 \\\n    --hash=sha256:" + b"0" * 64),
        ("pyproject.toml", b'[project]\nname = "a"\nversion = "1"\ndependencies = ["pace==1.5"]'),
        (
            "uv.lock",
            (
                _LOCKED.format("pace", "1.0", f'resolution-markers = ["{_OLD_PYTHON}"]')
                + _LOCKED.format("pace", "1.5", "")
                + _LOCKED.format("own", "0.1", 'source = { editable = "." }')
            ).encode(),
        ),
        (
            "poetry.lock",
            _LOCKED.format("pace", "1.5", """markers = 'extra == "train"'""").encode("utf-8-sig"),
        ),
        ("pylock.toml", b'[[packages]]\nname = "pace"\nversion = "1.5"'),
        (
            "pdm.lock",
            _LOCKED.format("pace", "1.5", """marker = '"a" in dependency_groups'""").encode(),
        ),
        ("Pipfile.lock", b'{"default": {"pace": {"version": "==1.5"}}}'),
    ],
)
def test_a_requirements_or_lock_file_is_a_side(name, content):
    Path("more.txt").write_text("pace>=1.4,<1.6  # Pinned loosely")
    Path(name).write_bytes(content)
    assert parse_side(name).requirements == (Requirement("pace==1.5"),)


def test_only_what_is_needed_of_a_lock_file_is_installed(samefit_command, monkeypatch):
    monkeypatch.setattr("samefit.engine.needs.needs_of_file", lambda file: Needs(["pace"]))
    Path("uv.lock").write_text(_LOCKED.format("pace", "1.5", "") + _LOCKED.format("gone", "1", ""))
    status, out, _ = samefit_command(f"compare pace==1.0 uv.lock {QUICK}")
    assert (status, "pace 1.0 → 1.5" in out) == (ExitStatus.WRONG_ANSWER, True)

    from_git = _LOCKED.format("pace", "1.5", 'source = { git = "../pace" }')
    Path("uv.lock").write_text(from_git + _LOCKED.format("gone", "1", ""))
    status, _, err = samefit_command(f"compare pace==1.0 uv.lock {QUICK}")
    assert (status, "it takes pace from a repository" in err) == (ExitStatus.NO_VERDICT, True)


@pytest.mark.parametrize("content", ["", "[[package]\n", "package = 3", "[[package]]\nversion = 1"])
def test_a_file_that_is_no_lock_is_refused(content):
    Path("uv.lock").write_text(content)
    with pytest.raises(samefit.UsageError, match=r"uv.lock (cannot be read|names no package)"):
        parse_side("uv.lock")


def test_a_pin_that_pythonpath_hides_is_refused(samefit_command, monkeypatch):
    zipfile.ZipFile("index/pace-1.6-py3-none-any.whl").extractall("shadow")
    monkeypatch.setenv("PYTHONPATH", "shadow")
    assert "pace 1.6 hides it" in samefit_command(f"compare current pace==1.0 {QUICK}")[2]


def test_bisect_steps_over_broken_releases_and_gives_a_command(samefit_command):
    status, out, err = samefit_command(f"bisect pace 1.0 1.6 {QUICK} --json")
    found = json.loads(out)
    assert (status, found["finding"]) == (ExitStatus.WRONG_ANSWER, "answer")
    assert (found["last_good"], found["first_bad"], found["untested"]) == ("1.4", "1.5", [])
    assert "pace 1.3: stepped over" in err
    assert "a bad build" in err
    assert "pace 1.5 is the first release that changed the answer" in err
    assert samefit_command(shlex.split(found["command"])[1:])[0] == ExitStatus.WRONG_ANSWER


def test_releases_are_listed_up_to_a_local_build():
    found = environments.releases_between("pace", Version("1.3"), Version("1.6+cpu"))
    assert list(map(str, found)) == ["1.4", "1.5"]


def test_bisect_finds_the_release_that_takes_more_memory():
    for minor in 4, 5, 6:
        code = f"SCALE = 1; kept = b'x' * 2**28 * {minor >= 5}"
        write_wheel("pace", f"1.{minor}", {"pace.py": code})
    options = {"impl": "own.py:fit", "rows": 500, "threshold": "1000%", "out": None}
    found = samefit.bisect("pace", "1.4", "1.6", **options)
    assert found.conclusion.startswith("pace 1.5 is the first release that takes more memory")


def test_bisect_finds_a_change_of_speed_and_says_what_it_could_not_test():
    """Going back in time, `pace` gets slower after 1.4. The worker's clock is a fake."""
    for minor in 0, 1, 4:
        write_wheel("pace", f"1.{minor}", {"pace.py": f"SECONDS = {1 if minor == 4 else 7}"})
    clock = "import pace, time, itertools; ticks = itertools.count(step=pace.SECONDS)\n"
    write_function("own.py", before=clock + "time.perf_counter = ticks.__next__")
    found = samefit.bisect("pace", "1.4", "1.0", impl="own.py:fit", rows=500, out=None)
    assert (found.finding, found.first_bad, found.untested) == ("slower", "1.1", ["1.3", "1.2"])
    assert "cannot install pace==1.2" in found.trials[1].detail
    assert found.comparison.cells[0].ratio == pytest.approx(7)


@given(st.integers(1, 39), st.sets(st.integers(1, 38), max_size=10))
def test_the_search_closes_in_on_the_change(first_bad, broken):
    def try_release(release):
        standing = "bad" if int(release) >= first_bad else "good"
        return ReleaseTrial(release, "skipped" if int(release) in broken else standing, "")

    good, bad, trials = search(list(map(str, range(40))), try_release)
    assert good < first_bad <= bad
    assert set(range(good + 1, bad)) <= broken
    assert len(trials) <= 6 + len(broken)


@pytest.mark.parametrize(
    ("requirement", "implementations"),
    [
        ("Flax==1", ["jax"]),
        ("tensorflow==1", ["keras"]),
        ("scipy==1", ["jax", "statsmodels"]),
        ("numpy==1", ["jax", "keras", "statsmodels", "torch"]),
    ],
)
def test_only_the_frameworks_concerned_are_compared(requirement, implementations):
    assert implementations_for([parse_side("current"), parse_side(requirement)]) == implementations


def test_a_function_needs_what_it_and_its_helpers_import():
    Path("helper.py").write_text("from yaml import load\nimport os, unknown_module")
    write_function("keras.py", before="import helper, keras, samefit\nKERAS_BACKEND = 'jax'")
    found = needs_of_file(Path("keras.py").resolve())
    assert sorted(map(str.lower, found.requirements)) == ["jax", "keras", "numpy", "pyyaml"]


def test_diff_follows_up_what_a_comparison_of_releases_found(samefit_command):
    status, out, _ = samefit_command("diff pace==1.0 pace==1.5 --impl own.py:fit --rows 500 --json")
    found = json.loads(out)
    assert (status, found["strayed"], found["cause"]) == (1, ["pace==1.5"], "learning-rate")
    assert samefit_command("diff pace==1.0 --impl own.py:fit --rows 500")[0] == ExitStatus.OK
