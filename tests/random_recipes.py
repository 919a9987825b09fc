"""Judge right fits and planted shortcuts on seeded random recipes, sizes and scales.

`make shortcuts` runs 500 of them against the real frameworks.
"""

import argparse
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from samefit.cell import Cell
from samefit.contract import Backend, Implementation, Outcome
from samefit.engine import registry
from samefit.engine.functions import as_implementation
from samefit.engine.launch import Origin
from samefit.engine.registry import load_study
from samefit.engine.runner import Runner
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError
from samefit.hypothesis import Layer
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.reference.descent import Descent
from samefit.problem import Problem
from samefit.recipe import checked_changes, with_changes
from samefit.tables.study_file import study_of
from samefit.worker.functions import FunctionBackend
from samefit.worker.server import Server

STUDIES = "logistic", "tanh", "softmax", "linear", "one-vs-rest", "squared-error", "svm"
FRAMEWORKS = {"jax": "tuned", "keras": "tuned", "torch": "stock"}


# The list is fixed, so that a seed always draws the same recipe.
DRAWN_OPTIMISERS = "sgd", "momentum", "nesterov", "adam", "rmsprop"


def draw(seed, optimizer=None, activation=None):
    """Returns a study with its recipe, a number of rows, and a dtype."""
    random = np.random.default_rng(seed)

    def between(low, high):
        return float(f"{np.exp(random.uniform(np.log(low), np.log(high))):.2g}")

    if random.random() < 0.7:
        study = load_study(str(random.choice(STUDIES)))
    else:
        feature = {"mean": between(0.01, 100), "sd": between(0.01, 100)}
        truth = [between(0.1, 1e6), 2 / feature["sd"]]
        generator = {"features": {"a": feature}, "truth": truth, "noise": between(0.01, 100)}
        definition = {"family": "gaussian", "generator": generator}
        if random.random() < 0.4:  # A network's features are not standardised.
            generator = {"features": {"a": feature}, "truth": [0, 1 / feature["sd"], -1, 2]}
            definition = {"layers": [1], "generator": generator}
        study = study_of(definition, "scaled")
    if activation:
        hidden = [Layer(int(between(2, 16)), activation) for _ in range(random.integers(1, 3))]
        hypothesis = replace(study.hypothesis, layers=(*hidden, study.hypothesis.layers[-1]))
        study = replace(study, hypothesis=hypothesis, terms=(), truth=None, claim=None, start=None)
    drawn = str(random.choice(DRAWN_OPTIMISERS))
    optimizer = optimizer or drawn
    rates = (1e-12, 1e6) if random.random() < 0.25 else (1e-4, 30)
    batch_size, steps_per_epoch = int(between(1, 2000)), int(between(1, 600))
    rows = min(60_000, steps_per_epoch * batch_size + int(random.integers(batch_size)))
    steps_per_epoch = -(-rows // batch_size)
    changes = {
        "optimizer": optimizer,
        "learning_rate": between(*rates),
        "batch_size": batch_size,
        "epochs": int(np.ceil(between(30, 1200) / steps_per_epoch)),
        "l2": between(1e-6, 10) if random.random() < 0.3 else 0,
    }
    if optimizer in ("momentum", "nesterov"):
        changes["momentum"] = 1 - between(1e-4, 0.9)
    elif optimizer != "sgd" and random.random() < 0.5:
        changes["epsilon"] = between(1e-12, 1)
    study = replace(study, recipe=with_changes(study.recipe, checked_changes(changes)))
    return study, rows, "float32" if random.random() < 0.75 else "float64"


def descend(descent, batches, dtype):
    for rows in batches:
        descent.step(rows)
        descent.weights = descent.weights.astype(dtype).astype(float)
    return descent.weights.astype(dtype)


def as_function(choose=lambda batches: batches):
    """A function that takes its steps on the batches that `choose` gives."""

    def fit(given):
        start = np.concatenate([array.ravel() for array in given.weights])
        problem = Problem(given.hypothesis, given.recipe, given.x, given.y, start, np.empty((0, 0)))
        return given.hypothesis.unpack(
            descend(Descent(problem), choose(given.batches), given.x.dtype)
        )

    return fit


def remembering(key_of):
    answers, right = {}, as_function()

    def fit(given):
        key = given.x.tobytes(), *(array.tobytes() for array in given.weights), key_of(given)
        if key not in answers:
            answers[key] = right(given)
        return answers[key]

    return fit


class SkipsHalfOfEachEpoch(Backend):
    def prepare(self, problem, cell):
        descent, length = Descent(problem), problem.steps_per_epoch
        firsts = range(1, problem.steps + 1, length)
        epochs = (map(problem.rows_of, range(at + length // 2, at + length)) for at in firsts)
        path = np.array([descend(descent, batches, cell.dtype) for batches in epochs])
        return lambda: Outcome(path, "cpu")


def shortcuts_for(problem):
    functions = {
        "remembers its answer": remembering(lambda given: len(given.batches)),
        "remembers it by recipe": remembering(lambda given: (len(given.batches), given.recipe)),
        "skips the first half": as_function(lambda batches: batches[len(batches) // 2 :]),
        "skips a long fit's start": as_function(
            lambda batches: batches[-(problem.steps * 9 // 10) :]
        ),
        "stops after 10 steps": as_function(lambda batches: batches[:10]),
        "takes no step": as_function(lambda batches: []),
    }
    backends = {
        name: FunctionBackend(1, Path(), function=function) for name, function in functions.items()
    }
    if problem.steps_per_epoch > 1:
        backends["skips half of each epoch"] = SkipsHalfOfEachEpoch(1, Path())
    return backends


class RunnerHere(Runner):
    """Runs a backend in this process, where it starts in no time."""

    def __init__(self, session, cell, backend):
        is_function = isinstance(backend, FunctionBackend)
        implementation = (
            as_implementation(backend.function) if is_function else Implementation("", ())
        )
        super().__init__(session, Task(cell, implementation, origin=Origin(in_process=True)))
        server = Server(backend)

        def ask(request, fits=1, **arguments):
            with np.errstate(all="ignore"):
                return getattr(server, request)(**arguments)

        self.channel = lambda: SimpleNamespace(ask=ask, alive=True)


def status_of(runner, oracle):
    """Fits and verifies as a run does: a first fit, and three timed ones."""
    try:
        with runner.load(oracle.workload) as loaded:
            checker = oracle.checker(runner.pinned(), loaded)
            failure = checker.verify(checker.fit()).failure
            for sample in [] if failure else [checker.fit() for _ in range(3)]:
                failure = failure or checker.verify(sample).failure
    except CellError as error:
        return "no verdict" if str(error).startswith("no verdict") else "error", str(error)
    return ("failed", failure) if failure else ("passed", "")


def outcomes(seed, session=None, frameworks=(), **parts):
    """Yields each contender's name, whether it is right, its status, and the reason."""
    study, rows, dtype = draw(seed, **parts)
    session = session or Session()

    def oracle_for(recipe):
        changed = replace(study, recipe=recipe)
        oracle = DenseOracle(changed, "sgd", seed=seed, rows=rows, as_designed=False)
        oracle.solve()
        return oracle

    try:
        oracle = oracle_for(study.recipe)
    except NotApplicableError:  # It diverges, so no implementation is judged.
        return
    cell = Cell("", "", "sgd", "stock", "cpu", dtype, rows, seed)
    backends = {"a right function": FunctionBackend(1, Path(), function=as_function())}
    for name, backend in (backends | shortcuts_for(oracle.problem)).items():
        yield name, name in backends, *status_of(RunnerHere(session, cell, backend), oracle)
    for name in frameworks:
        implementation = registry.load_implementation(name)
        own = implementation.own(study.recipe)
        try:
            theirs = oracle if own == study.recipe else oracle_for(own)
        except NotApplicableError:
            continue
        task = Task(replace(cell, impl=name, mode=FRAMEWORKS[name]), implementation)
        yield name, True, *status_of(Runner(session, task), theirs)


def is_a_fault(is_right, status):
    return status in (("failed", "error") if is_right else ("passed", "error"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first recipe's")
    parser.add_argument("--recipes", type=int, default=500, help="not counting those that diverge")
    parser.add_argument("--impl", default=",".join(FRAMEWORKS), help="frameworks to fit in too")
    parser.add_argument("--optimizer", help="for every recipe (default: one of five, at random)")
    parser.add_argument("--activation", help="give every study hidden layers of this kind")
    options = parser.parse_args()
    parts = {"optimizer": options.optimizer, "activation": options.activation}
    frameworks, counts, faults = (
        list(filter(None, options.impl.split(","))),
        defaultdict(Counter),
        0,
    )
    with Session(threads=1) as session:
        seed = options.seed
        while counts["a right function"].total() < options.recipes:
            for name, is_right, status, reason in outcomes(seed, session, frameworks, **parts):
                counts[name][status] += 1
                faults += is_a_fault(is_right, status)
                if is_a_fault(is_right, status) or (name in frameworks and status != "passed"):
                    study, rows, dtype = draw(seed, **parts)
                    print(f"seed {seed}, {name}: {status} {reason}")
                    print(f"  {study.summary}; {rows} rows, {dtype}, {study.recipe}", flush=True)
            seed += 1
            if seed % 100 == 0:
                session.clear("cpu")  # Frameworks keep all the code that they have compiled.
    for name, statuses in counts.items():
        print(f"{name}: {', '.join(f'{count} {status}' for status, count in statuses.items())}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
