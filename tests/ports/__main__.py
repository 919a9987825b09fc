"""Plant every fault in one framework's port, on random problems, and count what `diff` finds."""

import argparse
import sys
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from importlib import import_module

import numpy as np

import samefit
from samefit.engine.selection import select
from samefit.problem import draw_problem
from samefit.worker.functions import FunctionFit
from tests.ports.faults import Fault, draw_faults

FAINT = "faults within rounding at their first step"
STUDIES = "logistic", "tanh", "softmax", "tanh-features", "deviance"
RECIPES = (
    {},
    {"optimizer": "momentum"},
    {"optimizer": "nesterov", "l2": 0.01},
    {"optimizer": "adam", "l2": 0.001},
    {"optimizer": "rmsprop"},
)


def draw_options(random):
    size = int(random.integers(20, 300))
    rows = size * int(random.integers(8, 30)) + int(random.integers(4, size))
    return {"seed": int(random.integers(2**31)), "rows": rows, "batch_size": size, "epochs": 3}


def planted(port, random, study, kinds):
    options = draw_options(random)
    chosen = select(study, **options).sources[study].study
    problem, _ = draw_problem(chosen, "sgd", seed=options["seed"], rows=options["rows"])
    for fault in draw_faults(random, problem):
        if fault.kind not in getattr(port, "IMPOSSIBLE", ()) and fault.kind in (
            kinds or [fault.kind]
        ):
            changed = select(study, **options | fault.options).sources[study].study.recipe
            faint = is_faint(port, fault, replace(problem, recipe=changed))
            group = "listed faults" if fault.cause else "other faults"
            yield FAINT if faint else group, fault, options | fault.options


def is_faint(port, fault, problem):
    """Whether its first step moves the port itself by no more than ten or so roundings."""
    with_it, without = (
        FunctionFit(partial(port.fit, fault=it), problem, "float32").prefix(fault.step)
        for it in (fault, Fault())
    )
    return np.abs(with_it - without).max() < 5e-6


def correct(port, random, number):
    # Keras's adaptive formulas are its own, so it is a correct port of the others alone.
    recipes = RECIPES[:3] if "keras" in port.__name__ else RECIPES
    yield (
        "correct ports",
        Fault(step=None),
        draw_options(random) | recipes[number // len(STUDIES) % len(recipes)],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=["torch", "jax", "keras"])
    parser.add_argument(
        "--rounds", type=int, default=5, help="of every fault, each on a new problem"
    )
    parser.add_argument("--correct", type=int, default=100, help="seeds with no fault")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="*", help="only these faults")
    arguments = parser.parse_args()
    port = import_module(f"tests.ports.in_{arguments.framework}")
    counts, longest = Counter(), 0.0
    for number in range(arguments.rounds + arguments.correct):
        random = np.random.default_rng([arguments.seed, number])
        study = STUDIES[(arguments.seed + number) % len(STUDIES)]
        trials = (
            planted(port, random, study, arguments.kinds)
            if number < arguments.rounds
            else correct(port, random, number)
        )
        for group, fault, options in trials:
            began = time.perf_counter()
            found = samefit.diff(partial(port.fit, fault=fault), study=study, out=None, **options)
            longest = max(longest, time.perf_counter() - began)
            right = (found.same, found.first_step, found.cause) == (
                fault.step is None,
                fault.step,
                fault.cause,
            )
            counts[group, True] += right
            counts[group, None] += 1
            if not right and group != FAINT:
                print(
                    f"MISSED {fault} on {study} {options}\n{found.conclusion}\n{found.explanation}",
                    flush=True,
                )
    groups = dict.fromkeys(group for group, _ in counts)
    print(
        *(f"{it}: {counts[it, True]} of {counts[it, None]};" for it in groups),
        f"longest {longest:.1f} s",
    )
    return any(counts[it, True] < counts[it, None] for it in groups if it != FAINT)


sys.exit(main())
