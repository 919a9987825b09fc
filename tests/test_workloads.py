"""A user's own model: judged by its float64 twin, and only then timed."""

import shutil
import subprocess
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import samefit
from samefit.cli import main
from samefit.engine.measure import measure
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.testing import assert_verified
from samefit.worker import wire
from samefit.worker.twin import norm
from tests.random_workloads.__main__ import results

FILE = Path(__file__).with_name("workloads_in_torch.py")
EXAMPLES = Path(__file__).parents[1] / "examples" / "workloads"
SOURCE = FILE.read_text()
CHOICES = [word.strip("*(),") for word in SOURCE.split("CHOICES = [")[1].split()[:-1]]


def line_of(text):
    return f"{FILE}:{SOURCE[: SOURCE.index(text)].count(chr(10)) + 1}"


@pytest.fixture(scope="module")
def judged():
    with Session(threads=1) as session:

        def judge(name):
            [task] = select(f"{FILE}:chosen", seed=CHOICES.index(name), steps=7).tasks
            return measure(session, task)

        yield judge


@pytest.mark.parametrize(
    "name", ["convnet", "float16_with_tied_weights", "causal_attention", "awkward_names", "forward"]
)
def test_everyday_code_passes_as_written(judged, name):
    result = judged(name)
    assert (result.status, result.reason, result.oracle) == ("passed", None, "float64-twin")
    assert [check.status for check in result.checks] == ["passed"]
    assert result.evidence.bit_identical
    assert len(result.seconds["fit"]) >= 3
    assert not [warning for warning in result.warnings if "leaks" in warning]
    assert 0 < result.checks[0].measured["smallest_fault"] < (0.05 if "16" in name else 1e-4)


def test_an_operation_that_cannot_be_widened_is_named(judged):
    result = judged("custom_kernel")
    assert (result.status, result.checks[1].status) == ("passed", "skipped")
    assert "mine::wave" in result.checks[1].detail


def test_fits_that_never_repeat_to_the_bit_are_checked_and_timed(judged):
    result = judged("never_the_same_bytes")
    assert (result.status, result.reason, result.evidence.bit_identical) == ("passed", None, False)


def test_a_leak_is_reported_with_its_size(judged):
    assert any("leaks about 2 MiB on every step" in each for each in judged("leaks").warnings)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("forgets_optimiser", ["does not list", "its Adam optimiser"]),
        ("forgets_scheduler", ["does not list", "its ExponentialLR scheduler"]),
        ("forgets_generator", ["does not list", "something that changes the loss"]),
        ("no_loss", ["must return the loss, but returned None", line_of("    def step(x, y):")]),
        ("no_batches", ["yielded no batch"]),
        (
            "nan_loss",
            ["at step 1, the loss is NaN", "comes out of sqrt", line_of("(-loss).sqrt()")],
        ),
        ("nan_batch", ["at step 2, the loss is NaN", "batches[1][0] has NaN at [2, 5]"]),
        ("not_a_workload", ["must return a samefit.Workload", "Sequential"]),
        ("too_large", ["checking this model needs about 14336", "fewer layers"]),
        ("rate_below_rounding", ["no verdict", "a fault could hide"]),
        ("raises", ["ZeroDivisionError", line_of("1 // 0")]),
    ],
)
def test_a_mistake_gets_a_message_that_points_at_it(judged, name, words):
    result = judged(name)
    assert (result.status, result.seconds["fit"]) == ("error", [])
    assert [word for word in words if word not in result.reason] == [], result.reason


@pytest.mark.variants
def test_jitted_code_is_told_where_its_nan_comes_from_and_that_it_compiles_again():
    def jitted(fault):
        def workload():
            import jax

            def apply(weights, x):
                return jax.numpy.sqrt(weights * x)

            def compiled_anew(*arguments):
                return jax.jit(lambda weights, x: weights * x)(*arguments)

            work = jax.jit(apply) if fault == "nan" else compiled_anew
            return samefit.Workload((work, -jax.numpy.ones(3)), np.ones((2, 3)))

        return samefit.run(workload, out=None).cells[0].reason

    lines = Path(__file__).read_text().splitlines()
    line = 1 + lines.index("                return jax.numpy.sqrt(weights * x)")
    assert jitted("nan").endswith(f"comes out of sqrt\n  at {__file__}:{line}")
    assert "it compiled again during a steady fit" in jitted("compiles")


@pytest.mark.variants
def test_a_large_array_is_widened_in_chunks_that_miss_no_element():
    def workload(last=1):
        import torch

        model = torch.nn.Linear(1000, 600)  # More than one chunk, and not a whole number of them.
        optimizer = torch.optim.Adam(model.parameters())

        def step(x):
            optimizer.zero_grad()
            (loss := model(x).square().mean()).backward()
            model.weight.grad[-1, -1] *= last
            optimizer.step()
            return loss

        return samefit.Workload(model, torch.randn(2, 8, 1000), step=step, state=[optimizer])

    def spoiled():
        return workload(-1)

    [cell] = samefit.compare(workload, spoiled, answers_only=True, threads=1, out=None).cells
    assert (cell.base.status, cell.new.status) == ("passed", "failed")
    assert cell.bit_identical is False


@pytest.mark.variants
def test_a_step_that_hangs_is_stopped_at_its_line():
    [cell] = samefit.run(f"{FILE}:hangs", timeout=15, out=None).cells
    assert "timed out" in cell.reason
    assert line_of("time.sleep(600)") in cell.reason


@pytest.mark.variants
def test_a_fault_in_pytorchs_compiler_fails_only_the_compiled_mode():
    run = samefit.run(f"{FILE}:dropped_alpha", mode="stock,compiled", out=None)
    if not run.environment.workers[0].versions["torch"].startswith("2.13"):
        pytest.skip("only PyTorch 2.13 is known to have this fault")
    assert [cell.status for cell in run.cells] == ["passed", "failed"]
    assert run.cells[1].seconds["fit"] == []


@pytest.mark.variants
def test_a_fault_in_xla_fails_only_the_compiled_mode():
    def workload():
        import jax

        jax.config.update("jax_enable_x64", True)
        random = np.random.default_rng(0)

        def apply(matrix, points):
            return jax.vmap(lambda point: ((matrix @ point) ** 2).sum())(points)

        matrix = jax.numpy.array(random.normal(size=(3, 3)))
        return samefit.Workload((apply, matrix), random.normal(size=(2, 16385, 3)))

    run = samefit.run(workload, mode="stock,compiled", out=None)
    if version("jax") != "0.10.2":
        pytest.skip("only JAX 0.10.2 is known to have this fault")
    assert [cell.status for cell in run.cells] == ["passed", "failed"]
    assert "the output is" in run.cells[1].reason
    assert "from the float64 twin's" in run.cells[1].reason


def test_a_run_is_printed_stored_and_replayed(tmp_path, capsys):
    assert main(["run", f"{FILE}:plain", "--steps", "3", "--out", str(tmp_path)]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "3 training steps, 163 weights" in printed
    assert "cannot show that the model is the one that you meant" in printed
    assert "163 weights" in (tmp_path / "report.html").read_text()
    assert [cell.verdict for cell in samefit.replay(tmp_path).cells] == ["bit-identical"]


@pytest.mark.variants
@pytest.mark.parametrize(
    ("new", "answer", "words"),
    [
        ("other_draws", "same", "drew other weights than its twin did"),
        ("faster_rate", "changed", "0.10% of the step's effect"),
        ("wider", None, "0.weight is (17, 6) here, and (16, 6) in the twin"),
    ],
)
def test_the_bases_twin_judges_both_sides(new, answer, words):
    found = samefit.compare(f"{FILE}:plain", f"{FILE}:{new}", answers_only=True, steps=3, out=None)
    [cell] = found.cells
    assert (cell.answer, cell.speed, cell.base.status) == (answer, None, "passed")
    assert cell.bit_identical == {"same": True, "changed": False}.get(answer)
    assert words in " ".join([cell.reason or "", *found.notes])


@pytest.mark.variants
def test_a_comparison_names_what_the_twin_could_not_widen():
    found = samefit.compare(*[f"{FILE}:custom_kernel"] * 2, answers_only=True, steps=2, out=None)
    assert any("only in part" in note and "mine::wave" in note for note in found.notes)


@pytest.mark.slow
def test_a_slower_compiler_fails_the_gate_though_its_code_is_kept_on_disk(tmp_path, monkeypatch):
    def compiling_for(seconds):
        def workload():
            import os
            import time

            import torch
            from torch._dynamo.utils import counters

            kept = Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], str(seconds))
            clock, calls = [0], []
            time.perf_counter = lambda: clock.__setitem__(0, clock[0] + 1e-3) or clock[0]

            def look_up(*_):
                is_twin = "GLIBC_TUNABLES" in os.environ
                if not (calls or is_twin):
                    counters["inductor"][f"fxgraph_cache_{'hit' if kept.exists() else 'miss'}"] += 1
                    clock[0] += 0 if kept.exists() else seconds
                    kept.mkdir(parents=True, exist_ok=True)
                calls.append(1)

            model = torch.nn.Linear(3, 2)
            model.register_forward_pre_hook(look_up)
            return samefit.Workload(model, torch.ones(1, 4, 3))

        workload.__name__ += str(seconds)
        return workload

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    (tmp_path / "2").mkdir()  # The base has been compiled before.
    [cell] = samefit.compare(compiling_for(2), compiling_for(20), out=None).cells
    assert (cell.first_fit, cell.base.compile_cache) == ("worse", "cold")
    assert cell.base.first_fit_seconds == pytest.approx(2, abs=0.1)


@pytest.mark.variants
def test_a_revision_is_a_side(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(FILE, "train.py")
    for command in ("init -qb main", "add .", "-c user.name=a -c user.email=a@b commit -qm first"):
        subprocess.run(["git", *command.split()], check=True)
    Path("train.py").write_text(SOURCE.replace("nn.ReLU()", "nn.LeakyReLU(1e-3)"))
    [cell] = samefit.compare("main", "current", "train.py:plain", steps=2, out=None).cells
    assert (cell.answer, cell.wrong) == ("changed", "new")


@pytest.mark.variants
def test_a_function_is_taken_from_a_notebook_or_a_test():
    def workload():
        import jax.numpy as jnp

        def apply(params, x):
            return jnp.tanh(x @ params["w"])

        return samefit.Workload(
            (apply, {"w": jnp.ones((3, 2)) / 7}), np.arange(24.0).reshape(2, 4, 3)
        )

    assert [str(cell) for cell in assert_verified(workload).cells] == ["workload() stock cpu"]
    [cell] = samefit.compare("current", "current", workload, budget=1, out=None).cells
    assert (cell.answer, cell.bit_identical, cell.ratio > 0) == ("same", True, True)
    with pytest.raises(AssertionError, match=r"mine::wave.*allow_partial"):
        assert_verified(f"{FILE}:custom_kernel")


@pytest.mark.variants
@pytest.mark.parametrize("example", ["in_torch", "in_flax", "in_keras"])
def test_the_examples_pass(example):
    mode = "stock" if example == "in_torch" else "compiled"  # PyTorch compiles for half a minute.
    assert assert_verified(f"{EXAMPLES / example}.py:workload", mode=mode, steps=3).outcome == 0


@pytest.mark.variants
@pytest.mark.parametrize("framework", ["torch", "jax", "keras", "keras-jax", "keras-torch"])
def test_a_right_workload_passes_and_a_slightly_wrong_one_fails(framework, monkeypatch):
    for variable in ("KERAS_BACKEND", "PYTHONPATH"):
        monkeypatch.setenv(variable, "")  # So that they are put back.
    seeds = range(4, 11) if framework == "torch" else [9]
    for plan, kind, result in results(
        framework, seeds, ["right", "wrong_value"], 0, steps=3, threads=1
    ):
        assert result.status == ("passed" if kind == "right" else "failed"), (plan, result.reason)


@pytest.mark.variants
def test_a_running_sum_in_bfloat16_whose_terms_cancel_passes():
    def workload():
        import jax

        terms = np.random.default_rng(0).normal(size=(2, 16, 6, 6, 16))
        terms -= terms.mean((1, 2, 3), keepdims=True)  # As gradients do under batch normalisation.

        def apply(scale, x):
            return x * scale, jax.lax.reduce_sum((x * scale).astype("bfloat16"), (0, 1, 2))

        def step(scale, total, x):
            scaled, total = apply(scale, x)
            return scale * 1.5, total, (scaled**2).mean()

        total = jax.numpy.zeros(16, "bfloat16")
        return samefit.Workload((apply, jax.numpy.ones(())), terms, step=step, state=total)

    assert assert_verified(workload, mode="compiled").outcome == 0


@pytest.mark.parametrize(
    ("studies", "options", "words"),
    [
        (f"{FILE}:plain", {"rows": 100}, "--rows does not apply"),
        (f"{FILE}:plain", {"impl": "jax"}, "--impl does not apply"),
        (f"{FILE}:plain", {"epochs": 2}, "--epochs is not an option"),
        (f"{FILE}:plain", {"steps": 0}, "steps"),
        (f"{FILE}:_training", {}, "takes an argument, so it is not a workload"),
        ("missing.py:workload", {}, "there is no file"),
        ("logistic", {"steps": 5}, "--steps is not an option of logistic"),
    ],
)
def test_options_that_do_not_suit_are_refused(studies, options, words):
    with pytest.raises(samefit.UsageError, match=words):
        samefit.run(studies, out=None, **options)


@pytest.mark.variants
def test_a_study_is_verified_under_each_frameworks_own_compiler():
    run = samefit.run(
        "softmax", impl="jax,keras,torch", mode="compiled", rows=2000, epochs=2, threads=1, out=None
    )
    found = {(cell.method, cell.mode, cell.status, cell.reason) for cell in run.cells}
    assert found == {
        ("sgd", "compiled", "passed", None),
        ("mle", "compiled", "passed", None),
    }


@pytest.mark.parametrize("job", [samefit.sweep, samefit.diff])
def test_jobs_that_need_a_study_refuse_a_workload(job):
    with pytest.raises(samefit.UsageError, match=r"for studies|cannot follow a workload"):
        job(f"{FILE}:plain", out=None)


@given(arrays(np.float32, array_shapes(min_dims=0, min_side=0)), st.sampled_from("CF"))
def test_a_saved_array_is_read_back_and_is_at_no_distance(tmp_path_factory, array, order):
    file = tmp_path_factory.mktemp("wire") / "state"
    wire.write_file(file, {"flag": np.array([True]), "array": np.array(array, order=order)})
    read = wire.read_file(file)["array"]
    np.testing.assert_array_equal(read, array, strict=True)
    assert norm(read, array) == 0


@pytest.mark.parametrize("wild", [np.nan, np.inf])
def test_a_value_that_is_not_finite_on_one_side_is_infinitely_far(wild):
    right = np.ones(100_000)
    wrong = np.append(right[1:], wild)
    assert norm(right, wrong) == norm(wrong, right) == np.inf
