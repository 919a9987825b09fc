"""`samefit compare` with each kind of side. No test here depends on how fast anything is."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement

import samefit
from samefit.engine import machine
from samefit.engine.sampler import Sampler
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.engine.sides import parse_side
from samefit.errors import ExitStatus
from samefit.jobs.compare.cells import choose_live
from samefit.records.comparison import ComparedCell
from tests.conftest import ROOT
from tests.functions import write_function
from tests.histories import REAL_RUN
from tests.stand_in_nvml import Stranger

QUICK = "--rows 2000 --budget 0.1"
_FAKE_CLOCK = """
import itertools, time
now, ticks = [time.perf_counter()], itertools.count(1)
time.perf_counter = lambda: now[0] + 1e-8 * next(ticks)
"""


def timed_function(file, seconds):
    """By the worker's clock, each fit takes just this long."""
    return write_function(file, before=_FAKE_CLOCK, at_end=f"now[0] += {seconds}")


@pytest.fixture
def compare(samefit_command):
    def compare(line):
        status, out, err = samefit_command(f"compare {line} --json")
        return status, json.loads(out), err

    return compare


@pytest.mark.parametrize(
    ("seconds", "speed", "expected"),
    [(0.02, "same", 0), (0.03, "slower", 1), (0.01, "faster", 0)],
)
def test_speed_verdicts_gate(compare, samefit_command, seconds, speed, expected):
    base, new = timed_function("a.py", 0.02), timed_function("b.py", seconds)
    status, found, err = compare(f"{base} {new} --rows 2000 --budget 600")
    [cell] = found["cells"]
    assert (status, cell["answer"], cell["speed"]) == (expected, "same", speed)
    assert (cell["bit_identical"], cell["gap"], cell["wrong"]) == (True, 0, None)
    assert cell["interval"][0] < cell["ratio"] == pytest.approx(seconds / 0.02, rel=1e-5)
    assert (cell["processes"] > 1) == (speed != "same")  # An alarm needs a second look.
    assert cell["base"]["first_fit_seconds"] == pytest.approx(0.02)
    assert cell["new"]["peak_memory_bytes"] > 0
    assert f"{speed} {seconds / 0.02:.3f}×" in err
    assert f" {speed} {seconds / 0.02:.3f}×" in samefit_command("report --markdown")[1]
    assert json.loads(next(Path("reports/comparisons").iterdir()).read_text()) == found


def test_a_slow_core_slows_both_sides_alike(compare, monkeypatch):
    """Each side starts on another of two make-believe cores, and stays there unless it is moved."""
    monkeypatch.setattr("samefit.jobs.compare.driver.spare_cores", set)
    cores = """
import os
core = [{}]
os.sched_getaffinity = lambda _: {{0, 1}}
os.sched_setaffinity = lambda _, allowed: core[-1] in allowed or core.extend(allowed)
"""
    base, new = (
        write_function(
            f"on{it}.py", before=_FAKE_CLOCK + cores.format(it), at_end="now[0] += 1 + core[-1]"
        )
        for it in (0, 1)
    )
    [cell] = compare(f"{base} {new} {QUICK}")[1]["cells"]
    assert cell["ratio"] == pytest.approx(1)


def test_a_spent_budget_gives_no_verdict(compare):
    name = timed_function("a.py", 0.02)
    status, found, _ = compare(f"current current --impl {name} {QUICK} --threshold 1%")
    assert (status, found["cells"][0]["speed"]) == (ExitStatus.NO_VERDICT, "inconclusive")
    assert "raise --budget" in found["cells"][0]["reason"]
    assert found["next_command"].startswith("samefit compare current current logistic --budget 300")


@pytest.mark.parametrize(
    ("before", "at_end", "verdicts", "words"),
    [
        ("kept = b'x' * 2**28", "", ("same", "worse"), "More memory: do not go ahead"),
        ("delays = [7]", "now[0] += sum(delays); delays.clear()", ("worse", "same"), "first fit"),
    ],
)
def test_memory_and_the_first_fit_gate(compare, before, at_end, verdicts, words):
    base = timed_function("a.py", 0.02)
    new = write_function("b.py", before=_FAKE_CLOCK + before, at_end=f"now[0] += 0.02; {at_end}")
    status, found, err = compare(f"{base} {new} --rows 2000 --junit junit.xml")
    [cell] = found["cells"]
    assert (status, cell["speed"], (cell["first_fit"], cell["memory"])) == (1, "same", verdicts)
    assert words in err
    assert len(ElementTree.parse("junit.xml").findall(".//failure")) == 1
    # A rise that there was no time to confirm is no pass, and a wider threshold is.
    assert compare(f"{base} {new} {QUICK}")[0] == ExitStatus.NO_VERDICT
    if verdicts[1] == "worse":
        assert compare(f"{base} {new} {QUICK} --memory-threshold 1000%")[0] == ExitStatus.OK


def test_a_first_fit_that_only_waited_for_the_other_side_raises_no_alarm(compare):
    """The new side's first fit takes 7 s longer if the base's is still going on."""
    marks = _FAKE_CLOCK + "from pathlib import Path; first = [1]; "
    base = write_function(
        "a.py",
        before=marks + "Path('busy').touch()",
        at_end="now[0] += 0.02; first and (time.sleep(2), Path('busy').unlink(), first.clear())",
    )
    delay = "7 * bool(first and first.pop() and not time.sleep(0.5) and Path('busy').exists())"
    new = write_function("b.py", before=marks, at_end=f"now[0] += 0.02 + {delay}")
    status, found, _ = compare(f"{base} {new} --rows 2000")
    assert (status, found["cells"][0]["first_fit"]) == (ExitStatus.OK, "same")


def test_the_printed_times_have_the_printed_ratio(compare):
    """The machine slows down as it goes, and in some turns the new side is far slower."""
    drifting = "now[0] += (0.02 + 0.001 * (turn := next(turns))) * ({})"
    base, new = (
        write_function(file, before=_FAKE_CLOCK + "turns = itertools.count()", at_end=at_end)
        for file, at_end in (
            ("a.py", drifting.format(1)),
            ("b.py", drifting.format("1.2 + 3 * (turn % 7 == 0)")),
        )
    )
    [cell] = compare(f"{base} {new} {QUICK}")[1]["cells"]
    shown = cell["new"]["steady_seconds"] / cell["base"]["steady_seconds"]
    assert shown == pytest.approx(cell["ratio"])


def test_the_default_cells_are_short_and_cover_what_users_call():
    choice = choose_live([parse_side("current")] * 2, {"device": "cpu"})
    cells = [task.cell for task in choice.tasks]
    covered = choice.coverage_of(cells)
    for word in "convolution", "attention", "layer normalisation", "AdamW", "model.fit", "lax.scan":
        assert word in covered
    assert {cell.impl for cell in cells if cell.mode == "compiled"} == {"keras", "torch"}
    for cell in cells:  # So that `bisect`, and the next command, can choose it again.
        compared = ComparedCell(**vars(cell), status="passed", reason=None, base=None, new=None)
        assert [task.cell for task in select(**compared.options).tasks] == [cell]
    of_keras = choose_live([parse_side("current"), parse_side("keras==3.6.0")], {"steps": 9})
    assert {(task.cell.impl, task.cell.recipe_changes) for task in of_keras.tasks} == {
        ("keras", "steps=9")
    }
    dense = choose_live([parse_side("current")] * 2, {"rows": 500})
    assert {task.cell.study for task in dense.tasks} == {"logistic", "tanh", "softmax"}


def test_a_waiting_worker_is_stopped_until_its_next_turn(install):
    install(right="toys:TOY")
    [task] = select("logistic", method="mle", rows=500).tasks
    with Session() as session, Sampler(session, task) as sampler:
        sampler.worker.pause()
        stopped = os.waitid(os.P_PID, sampler.worker.pid, os.WSTOPPED)
        assert stopped.si_status == signal.SIGSTOP
        assert sampler.sample() > 0


@pytest.mark.parametrize(
    ("base", "new", "answer", "wrong"),
    [
        ("right", "skips", "changed", "new"),
        ("skips", "right", "changed", "base"),
        ("skips", "skips", "same", "both"),
        ("skips", "nan", "changed", "both"),
    ],
)
def test_the_reference_says_which_side_is_wrong(compare, base, new, answer, wrong):
    write_function("right.py")
    write_function("skips.py", each_step="if step == 3: continue")
    write_function("nan.py", at_end="bias += np.nan")
    status, found, _ = compare(f"{base}.py:fit {new}.py:fit {QUICK}")
    [cell] = found["cells"]
    assert (status, cell["answer"], cell["wrong"]) == (ExitStatus.WRONG_ANSWER, answer, wrong)
    assert (cell["ratio"], cell["base"]["steady_seconds"], cell["new"]["steady_seconds"]) == (
        None,
    ) * 3
    assert (cell["gap"] or 0) > 1e-3 or wrong == "both"


def test_an_answer_that_turns_wrong_while_it_is_timed_gets_no_speed(install, compare):
    install(late="toys:TOY")
    status, found, _ = compare(f"current {write_function('a.py')} {QUICK}")
    [cell] = found["cells"]
    assert (status, cell["wrong"], cell["ratio"]) == (ExitStatus.WRONG_ANSWER, "base", None)


def test_a_function_pairs_with_every_implementation_and_mode(install, compare):
    install(right="toys:TOY", raises="toys:TOY", classic="toys:MLE_ONLY")
    status, found, _ = compare(f"{write_function('a.py')} current --mode stock,tuned {QUICK}")
    assert [(it["impl"], it["mode"], it["answer"]) for it in found["cells"]] == [
        ("raises", "stock", None),
        ("raises", "tuned", None),
        ("right", "stock", "same"),
        ("right", "tuned", "same"),
    ]
    assert found["cells"][0]["reason"].startswith("new: NotImplementedError")
    assert "Skipped: classic has no sgd, only mle" in found["notes"]
    assert status != ExitStatus.OK


def test_gpu_cells_take_several_processes_and_keep_their_warnings(install, nvml, compare):
    install(right="toys:GPU_TOY")
    nvml.set(strangers=[Stranger(1)])
    line = "current current logistic --method sgd --device gpu --rows 500 --threshold 1000%"
    [cell] = compare(f"{line} --budget 600")[1]["cells"]
    assert (cell["answer"], cell["speed"], cell["processes"]) == ("same", "same", 3)
    assert cell["new"]["warnings"] == ["the GPU was shared with other processes (1)"]
    assert cell["base"]["profile"] == {"kernel_launches": 20, "device_seconds": 4e-5, "share": 1}


def test_a_stored_run_is_fitted_again_from_its_own_cells(compare):
    name = timed_function("a.py", 0.02)
    run = samefit.run(impl=name, rows=1500, seed=4)
    status, found, _ = compare("reports current")
    [cell] = found["cells"]
    assert (cell["rows"], cell["seed"], cell["bit_identical"]) == (1500, 4, True)
    assert (status, cell["speed"]) == (ExitStatus.NO_VERDICT, "inconclusive")
    assert compare(f"{run.path} current --threshold 60%")[0] == ExitStatus.OK
    status, found, _ = compare(f"{run.path} {timed_function('b.py', 0.04)}")
    assert (status, found["cells"][0]["speed"], found["cells"][0]["processes"]) == (1, "slower", 3)
    assert len(samefit.load_runs()) == 1  # Comparisons stay out of the history.


@pytest.mark.parametrize(
    ("edit", "expected", "answer"),
    [
        (lambda run: None, ExitStatus.OK, "same"),
        (lambda run: run["cells"][0].update(estimate=[-1, 2]), ExitStatus.WRONG_ANSWER, "changed"),
        (lambda run: run["studies"]["logistic"].update(data_hash="0"), ExitStatus.NO_VERDICT, None),
    ],
)
def test_across_unlike_machines_only_answers_are_compared(install, compare, edit, expected, answer):
    install(jax="toys:TOY")
    run = json.loads(REAL_RUN.read_text())
    run["environment"]["machine"]["cpu"] = "Another"
    edit(run)
    Path("old.json").write_text(json.dumps(run))
    status, found, _ = compare("old.json current logistic --impl jax --method sgd")
    [cell] = found["cells"]
    assert (status, cell["answer"], cell["speed"], cell["ratio"]) == (expected, answer, None, None)
    assert "the machines are unlike" in found["notes"][0]


def test_two_stored_runs_need_no_framework(install, compare):
    install()
    _, found, _ = compare(f"{REAL_RUN} {REAL_RUN}")
    assert [(it["answer"], it["ratio"]) for it in found["cells"]] == [("same", 1)] * 21


def git(*arguments):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    return subprocess.check_output(["git", *identity, *map(str, arguments)], text=True)


def test_a_revision_brings_its_own_function_and_imports(compare, samefit_command):
    git("init", "-q")
    Path(".gitignore").write_text("reports")
    Path("rates.py").write_text("SCALE = 1")
    name = write_function("own.py", before="import rates", each_step="rate *= rates.SCALE")
    git("add", ".")
    git("commit", "-qm", "Start")
    Path("rates.py").write_text("SCALE = 2")
    before = git("status", "--porcelain"), git("worktree", "list")
    status, found, _ = compare(f"HEAD current --impl {name} {QUICK}")
    assert (status, found["cells"][0]["wrong"]) == (ExitStatus.WRONG_ANSWER, "new")
    assert (git("status", "--porcelain"), git("worktree", "list")) == before

    followed = samefit.diff(name, "HEAD", rows=2000, out=None)
    assert (followed.strayed, followed.cause) == ([name], "learning-rate")

    status, _, err = samefit_command("compare HEAD current --impl jax")
    assert (status, "holds none of jax's code" in err) == (ExitStatus.BAD_USAGE, True)


def test_bisect_finds_a_commit_and_steps_over_one_that_is_broken(compare, samefit_command):
    git("init", "-q")
    Path(".gitignore").write_text("reports")
    name = write_function("own.py", before="import rates", each_step="rate *= rates.SCALE")
    for number, scale in enumerate([1, 1, "1 / 0", 1, 2, 2]):
        Path("rates.py").write_text(f"SCALE = {scale}  # {number}")
        git("add", ".")
        git("commit", "-qm", f"Commit {number}")
    status, out, _ = samefit_command(f"bisect HEAD~5 HEAD logistic --impl {name} {QUICK} --json")
    found = json.loads(out)
    expected = git("log", "--format=%h", "-3").split()
    assert (status, [found["first_bad"], found["last_good"]]) == (1, expected[1:])
    assert (found["package"], found["finding"]) == (None, "answer")
    follow_up = shlex.split(found["comparison"]["next_command"])
    status, out, _ = samefit_command([*follow_up[1:], "--json"])
    assert (follow_up[1], json.loads(out)["cause"]) == ("diff", "learning-rate")

    Path("rates.py").write_text("SCALE = 3")
    in_work_tree = samefit.bisect("HEAD~1", "current", "logistic", impl=name, rows=500, out=None)
    assert (in_work_tree.last_good, in_work_tree.first_bad) == (expected[0], "current")
    for line, words in ("HEAD HEAD~1", "not an earlier commit"), ("jax 0.4.31", "not a git"):
        status, _, err = samefit_command(f"bisect {line}")
        assert (status, words in err) == (ExitStatus.BAD_USAGE, True)


def test_a_revision_of_samefit_brings_its_implementations_and_solver(compare):
    git("init", "-q")
    subprocess.run(
        ["cp", "-R", *(ROOT / it for it in ("src", "impls", "pyproject.toml")), "."], check=True
    )
    solver = Path("src/samefit/solver.py")
    solver.write_text(solver.read_text().replace('"float64": 0.00025', '"float64": 5.0'))
    git("add", ".")
    git("commit", "-qm", "Stop the solver early")
    ours = sys.modules["samefit.solver"]
    [cell] = compare("current HEAD logistic --impl jax --method mle")[1]["cells"]
    assert (cell["answer"], cell["wrong"]) == ("changed", "new")
    assert sys.modules["samefit.solver"] is samefit.solver is ours


@pytest.mark.parametrize(
    ("text", "requirements"),
    [
        ("jax==0.10.1", ["jax==0.10.1"]),
        ("jax == 0.10.1 numpy<2", ["jax==0.10.1", "numpy<2"]),
        ("jax[a, b]>=0.4, <0.5, flax", ["jax[a,b]<0.5,>=0.4", "flax"]),
        ("jax @ file:///wheels/jax.whl", ["jax @ file:///wheels/jax.whl"]),
    ],
)
def test_requirements_are_read_as_users_write_them(text, requirements):
    assert list(parse_side(text).requirements) == list(map(Requirement, requirements))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("jax=0.10.1 current", "Did you mean 'jax==0.10.1'?"),
        (
            "current missing.json",
            "no implementation, file, program or git revision is named 'missing.json'",
        ),
        ("current ==1", "is not a list of requirements"),
        ("current /bin/ls --impl jax", "does not run as Python"),
        ("current current --threshold 0", "threshold must be"),
        ("current current --memory-threshold x", "memory threshold must be"),
        ("current current --budget -1", "budget must be"),
        ("current current --rows 5 logistc", "Did you mean 'logistic'?"),
        (f"{REAL_RUN} current --rows 5", "no cell in common: run-format-1 has study logistic/"),
    ],
)
def test_bad_usage_is_refused_with_the_cause(samefit_command, line, message):
    status, out, err = samefit_command(f"compare {line}")
    assert (status, out, message in err) == (ExitStatus.BAD_USAGE, "", True)


def test_a_damaged_comparison_is_named_and_the_one_before_it_shown(compare, samefit_command):
    compare(f"{REAL_RUN} {REAL_RUN} logistic")
    Path("reports/comparisons/9999-damaged.json").write_text("{")
    status, out, err = samefit_command("report --markdown")
    assert (status, "samefit compare: No verdict" in out, "9999-damaged" in err) == (0, True, True)


@pytest.mark.parametrize(
    ("busy", "spare"), [(set(), set()), ({1}, {0, 2}), ({0, 1, 2}, set()), ({3}, set())]
)
def test_sampling_keeps_to_the_cores_that_others_leave(monkeypatch, busy, spare):
    after = {core: (14, 1) if core in busy else (1, 14) for core in range(4)}
    monkeypatch.setattr(machine, "_ticks", iter([dict.fromkeys(after, (0, 0)), after]).__next__)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: {0, 1, 2})
    assert machine.spare_cores() == spare
