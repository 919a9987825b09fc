"""Fit a table's model in each framework, and check that they reach the certified optimum."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from samefit.cell import Cell, Progress, Status
from samefit.engine import functions, registry
from samefit.engine.measure import start_workers
from samefit.engine.runner import Runner
from samefit.engine.selection import split_names
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, NotApplicableError, UsageError
from samefit.hypothesis import Hypothesis
from samefit.oracles.dense.reference.symmetry import weights_of
from samefit.problem import Problem
from samefit.records.record import status_after
from samefit.tables.arrays import Array
from samefit.tables.families import GAUSSIAN
from samefit.tables.glm import TOLERANCE
from samefit.tables.network import Network
from samefit.tables.response import Response
from samefit.tables.result import Fit

_MAX_REPEATED_VALUES = 200_000_000
# A network has many optima, so each framework starts this many standard errors from the one found.
_NETWORK_START = 0.1


@dataclass(frozen=True)
class Agreement:
    """`gap` is the largest from the certified optimum in any weight, in standard errors."""

    impl: str
    status: Status
    gap: float | None = None
    reason: str | None = None


@dataclass(frozen=True, eq=False)
class _Target:
    problem: Problem
    estimate: Array
    root: Array


def fit_in_each(fit: Fit, impl: str | Iterable[str], progress: Progress) -> tuple[Agreement, ...]:
    """Fit a table's model in each named implementation, and compare it with the certified fit."""
    names = list(dict.fromkeys(split_names(impl)))
    if not names or any(map(functions.is_function, names)):
        raise UsageError(
            f"a table is fitted by {', '.join(registry.implementation_names())}. A function "
            "follows sgd, so give it a study file."
        )
    implementations = {name: registry.load_implementation(name) for name in names}
    try:
        target = _of_network(fit.network) if fit.network else _of_plain_model(fit)
    except NotApplicableError as reason:
        return tuple(Agreement(name, "skipped", reason=str(reason)) for name in names)
    cell = Cell("the table", "", "mle", "stock", "cpu", "float64", len(target.problem.y), seed=0)
    tasks = [Task(cell, each).on(name, each) for name, each in implementations.items()]
    progress("starting " + ", ".join(names))
    with Session() as session:
        start_workers(session, tasks)
        return tuple(_agreement(Runner(session, task), target, progress) for task in tasks)


def _agreement(runner: Runner, target: _Target, progress: Progress) -> Agreement:
    cell, problem = runner.cell, target.problem
    if problem.penalty is not None and not runner.implementation.has_l2:
        return Agreement(cell.impl, "skipped", reason="it has no penalty")
    if part := runner.implementation.lacking_part(problem.hypothesis):
        return Agreement(cell.impl, "skipped", reason=f"it cannot build a {part} model")
    progress(f"fitting in {cell.impl}")
    try:
        [weights] = runner.fit_once(problem)
    except (CellError, NotApplicableError) as error:
        return Agreement(cell.impl, status_after(error), reason=str(error))
    errors = np.linalg.norm(target.root, axis=1)
    gaps = np.abs(weights[problem.hypothesis.identified] - target.estimate)
    # An exact gaussian fit has no standard errors, but still has rounding.
    gap = float((gaps / np.maximum(errors, 1e-9)).max())
    if gap <= TOLERANCE:
        return Agreement(cell.impl, "passed", gap)
    return Agreement(cell.impl, "failed", gap, f"the limit is {TOLERANCE} standard errors")


def _of_plain_model(fit: Fit) -> _Target:
    """In the design's own coordinates, so that no framework meets a badly scaled column."""
    optimum, response = fit.optimum, fit.sample.response
    design, estimate, root = optimum.design, optimum.theta.ravel().copy(), optimum.root
    if not (design.intercept and design.size > 1):
        raise NotApplicableError("a framework's layer needs an intercept and another term")
    if response.family is GAUSSIAN:
        # The solver's stopping rule takes the variance to be 1.
        unit = max(np.sqrt(fit.deviance / response.total_weight), 1e-6 * response.y.std())
        response = response._replace(y=(response.y - estimate[0]) / unit)
        estimate[0] = 0
        estimate, root = estimate / unit, root / unit
    x = design.x @ design.to_x[1:, 1:] + design.to_x[0, 1:]
    hypothesis = Hypothesis.of_family(fit.family, design.size - 1, len(fit.classes))
    problem = _problem(hypothesis, x, response, np.zeros(hypothesis.size), optimum.penalty)
    return _Target(problem, estimate, root)


def _of_network(network: Network) -> _Target:
    assert network.root is not None
    noise = np.random.RandomState(0).standard_normal(len(network.estimate))
    near = network.estimate + _NETWORK_START * network.root @ noise / np.linalg.norm(noise)
    start = weights_of(network.hypothesis, near)
    problem = _problem(network.hypothesis, network.x, network.response, start, network.penalty)
    return _Target(problem, network.estimate, network.root)


def _problem(
    hypothesis: Hypothesis, x: Array, response: Response, start: Array, penalty: Array | None
) -> Problem:
    """A framework's mean loss has no weights, so each row is repeated by its count."""
    y = response.y if response.family is GAUSSIAN else response.y.astype(np.int32)
    if response.weights is not None:
        counts = response.weights[None]
        if response.classes:
            counts = np.array([response.counts(it) for it in range(len(response.classes))])
        if not np.allclose(counts, np.rint(counts), rtol=0, atol=1e-6):
            raise NotApplicableError("frameworks are given repeated rows, so weights must be whole")
        if counts.sum() * x.shape[1] > _MAX_REPEATED_VALUES:
            raise NotApplicableError(
                f"the weights stand for {counts.sum():,.0f} rows, too many to repeat"
            )
        places = np.repeat(np.arange(counts.size), np.rint(counts).astype(int).ravel())
        labels, rows = np.divmod(np.random.RandomState(0).permutation(places), len(x))
        x, y = x[rows], labels.astype(np.int32) if response.classes else y[rows]
    return Problem.without_batches(hypothesis, x, y, start, penalty=penalty)
