"""Recipes' options, and each optimiser in the real frameworks."""

import json
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import samefit
from samefit.cell import OPTIMIZERS, no_progress
from samefit.engine.measure import run_tasks, start_run
from samefit.engine.registry import load_implementation, load_study
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.errors import ExitStatus
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference.descent import Descent, replay
from samefit.recipe import with_changes
from tests.conftest import ROOT

TANH = load_study("tanh")


def with_recipe(study, **changes):
    return replace(study, recipe=with_changes(study.recipe, changes))


@pytest.mark.variants
def test_every_optimiser_keeps_the_reference_s_path_in_every_framework():
    """In float64, where 1e-12 tells formulas apart. PyTorch's compiler is slow, so it gets one."""
    options = {"method": "sgd", "mode": "stock,tuned", "dtype": "float64", "device": "cpu"}
    studies = {it: with_recipe(TANH, optimizer=it, l2=0.01, epochs=2) for it in OPTIMIZERS[1:]}
    tasks = [
        task
        for task in select(studies, impl="jax,keras,torch", rows=500, **options).tasks
        if (task.cell.impl, task.cell.mode) != ("torch", "tuned") or task.cell.study == "adamw"
    ]
    with Session() as session:
        run = start_run(session, {})
        run_tasks(run, session, tasks, no_progress)
    assert [(it.status, it.reason) for it in run.cells] == [("passed", None)] * 26
    assert [note.split()[:7] for note in run.notes] == [
        ["keras", "is", "checked", "against", "its", "own", name]
        for name in ("adam", "rmsprop", "adamw")
    ]


_STEPS = {
    "PyTorch": """
import torch
def path(expression):
    params = [torch.ones(3, dtype=torch.float64)]
    optimiser = eval(expression, globals(), {"params": params})
    for gradient in gradients:
        params[0].grad = torch.tensor(gradient)
        optimiser.step()
    return params[0].tolist()
""",
    "optax": """
import jax, optax
jax.config.update("jax_enable_x64", True)
def path(expression):
    optimiser, weights = eval(expression), np.ones(3)
    state = optimiser.init(weights)
    for gradient in gradients:
        updates, state = optimiser.update(gradient, state, weights)
        weights = weights + updates
    return weights.tolist()
""",
    "Keras": """
import keras
keras.config.set_floatx("float64")
def path(expression):
    optimiser, weights = eval(expression), keras.Variable(np.ones(3), dtype="float64")
    for gradient in gradients:
        optimiser.apply([keras.ops.convert_to_tensor(gradient)], [weights])
    return weights.numpy().tolist()
""",
}


@pytest.mark.parametrize("framework", _STEPS)
def test_the_documented_settings_match(framework):
    page = (ROOT / "docs/optimisers.md").read_text(encoding="utf-8")
    rows = re.findall(rf"^\| `(\w+)` \| {framework}(, nearly)? \| `(.*)` \|$", page, re.MULTILINE)
    assert tuple(name for name, *_ in rows) == OPTIMIZERS
    # The last weight's gradients are near ε, where formulas part.
    gradients = np.random.default_rng(0).normal(size=(10, 3)) * [1, 1e-3, 1e-7]
    script = (
        f"import numpy as np\nr, gradients = 0.1, np.array({gradients.tolist()})\n"
        f"{_STEPS[framework]}print([path(it) for it in {[row[2] for row in rows]}])"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    problem = replace(DenseOracle(TANH, "sgd", seed=1, rows=10).problem, start=np.ones(3))

    def by_the_rules(recipe):
        descent = Descent(replace(problem, recipe=recipe))
        for gradient in gradients:
            descent.update(gradient)
        return pytest.approx(descent.weights, abs=1e-12)

    for (name, nearly, _), found in zip(rows, json.loads(output), strict=True):
        recipe = with_changes(TANH.recipe, {"optimizer": name, "learning_rate": 0.1})
        assert (found == by_the_rules(recipe)) == (not nearly), name
        if nearly:
            assert found == by_the_rules(load_implementation("keras").own(recipe)), name


def test_a_chaotic_recipe_is_judged_in_stretches():
    study = with_recipe(TANH, optimizer="rmsprop", learning_rate=1.0, batch_size=10, epochs=2)
    oracle = DenseOracle(study, "sgd", seed=1, rows=5000)

    def honest(problem):
        return replay(problem, partial(Descent, rounding=2**-24, seed=9)).astype("float32")

    def slower(problem):
        return honest(replace(problem, recipe=replace(problem.recipe, learning_rate=0.99)))

    verdict = oracle.check(honest(oracle.problem), honest)
    assert (verdict.failure, "short stretches" in verdict.checks[0].detail) == (None, True)
    assert "same-path" in oracle.check(slower(oracle.problem), slower).failure


def test_a_changed_recipe_is_a_cell_of_its_own_and_is_repeated(install, samefit_command):
    install(toy="toys:TOY", old="toys:PLAIN_SGD")
    for options in ("", "--optimizer nesterov --batch-size 50"):
        status, out, _ = samefit_command(f"run logistic --rows 500 --json {options}")
    cells = json.loads(out)["cells"]
    changes = "optimizer=nesterov learning-rate=0.04 momentum=0.9 batch-size=50"
    assert status == ExitStatus.OK
    assert [cell["recipe_changes"] for cell in cells] == [changes] * 2 + [""] * 2
    assert cells[0]["reason"] == "old has no nesterov optimiser"
    assert "answer" not in [
        it["kind"] for it in json.loads(samefit_command("history --json")[1])["steps"]
    ]
    assert "--batch-size 50" in samefit_command("report --markdown")[1]
    compared = samefit.compare("reports", "current", impl="toy", method="sgd", budget=1, out=None)
    assert [(cell.answer, cell.recipe_changes) for cell in compared.cells] == [("same", changes)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--optimizer adm", "Did you mean 'adam'?"),
        ("--learning-rate nan", "learning rate must be a number from"),
        ("--learning-rate 0,1", "not '0,1'"),
        ("--batch-size 0", "batch size must be a whole number"),
        ("--momentum 0.5", "momentum is for momentum and nesterov, not sgd"),
        ("--epsilon 1e-3", "epsilon is for adam and rmsprop"),
        ("--epochs 10000 --batch-size 1", "1,000,000,000 steps"),
    ],
)
def test_a_bad_recipe_is_refused(samefit_command, options, message):
    status, _, err = samefit_command(f"run {options}")
    assert (status, message in err) == (ExitStatus.BAD_USAGE, True)


def test_a_recipe_that_diverges_blames_no_implementation(install):
    install(toy="toys:TOY")
    run = samefit.run("logistic", method="sgd", rows=5000, l2=100, out=None)
    assert [(it.status, "diverges" in it.reason) for it in run.cells] == [("skipped", True)]


def test_a_plain_optimiser_does_not_inherit_adam_s_rate():
    adam = with_changes(TANH.recipe, {"optimizer": "adam", "learning_rate": 0.001})
    rates = [with_changes(adam, {"optimizer": it}).learning_rate for it in OPTIMIZERS]
    assert rates == [0.1, 0.01, 0.01, 0.001, 0.001, 0.001]
