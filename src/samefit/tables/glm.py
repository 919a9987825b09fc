"""Fit a generalised linear model, and certify the answer.

Every fit ends with an exact Newton step on all the rows, which is the certificate. It must barely
move any row's logit. That proves a finite maximum, since on separated data a Newton step moves some
logit by 1 or more. It also bounds the next step, in standard errors, which is the optimum check.
"""

from typing import NamedTuple

import numpy as np

from samefit.errors import CellError, TableError
from samefit.solver import bfgs, near_optimum, sample_of
from samefit.tables.arrays import Array
from samefit.tables.design import Design, design_of
from samefit.tables.families import BINOMIAL, GAUSSIAN, MULTINOMIAL
from samefit.tables.objective import Objective
from samefit.tables.passes import threads_for
from samefit.tables.response import Response
from samefit.tables.sample import Sample

TOLERANCE = 0.001  # Standard errors, as for `mle` in float64.
_MAX_SHIFT = 1.8e-4  # Of a logit, which moves a standard error by half that share at most.
_LEAST_INFORMATION = 1e-10  # Below this, rounding could hide a direction that separates.
_STEPS_BEFORE_SUSPICION, _MAX_STEPS, _MAX_HALVINGS = 15, 200, 40
_ROWS_FOR_EACH_OF_MORE = 13
# Of logits, in root mean square and weighted by their variance. The next is far smaller again.
_LAST_ROUGH_STEP = 6e-5
_R_STOP = 1e-8
_CHEAP_VALUES = 100_000  # On fewer, one more step costs nothing, and gives every digit.


class Optimum(NamedTuple):
    """`root` times its transpose is theta's covariance. `distance` is the last Newton step's.

    `r_iterations` is where R's stopping rule was met, if the fit began where R's does.
    """

    design: Design
    theta: Array
    logits: Array
    root: Array
    distance: float
    iterations: int
    r_iterations: int | None
    penalty: Array | None

    def logits_at(self, x: Array) -> Array:
        """Of new rows of the sample's terms."""
        design = self.design
        standard = design._replace(x=design.standardise(x))
        return standard.logits_of(self.theta @ design.to_standard.T, slice(None))


def find_optimum(sample: Sample, l2: float = 0.0) -> Optimum:
    response, rows, terms = sample.response, len(sample.x), len(sample.all_terms)
    with threads_for(terms * response.outputs):
        design = design_of(sample, exact=bool(l2))
        if not design.size:
            raise TableError("the model has no term that is not zero.")
        if design.size >= rows and (terms > rows or response.family is GAUSSIAN):
            raise too_few_rows(rows, terms)
        penalty = l2 * ridge(design.to_standard[design.intercept :], response) if l2 else None
        if response.family is GAUSSIAN:
            return _least_squares(design, response, penalty)
        return _Newton(sample, design, penalty).solve()


def too_few_rows(
    rows: int, terms: int, widest: str = "", names: tuple[str, ...] = ()
) -> TableError:
    message = (
        f"{rows:,} rows are too few for {terms:,} terms. Use fewer terms, or more rows.{widest}"
    )
    return TableError(message, "too few rows", names)


def ridge(to_penalised: Array, response: Response) -> Array:
    """Classes are penalised for their distance from their mean, so the baseline does not matter."""
    across = np.eye(response.outputs)
    if response.family is MULTINOMIAL:
        across -= 1 / len(response.classes)
    return np.kron(across, to_penalised.T @ to_penalised)


class _Newton:
    def __init__(self, sample: Sample, design: Design, penalty: Array | None) -> None:
        self._sample, self._objective = sample, Objective(design, sample.response, penalty)
        self._may_be_separated = penalty is None
        self._deviances: list[float] = []

    def solve(self) -> Optimum:
        objective, theta = self._objective, self._start()
        spare_steps = int(objective.design.x.size < _CHEAP_VALUES)
        for steps in range(1, _MAX_STEPS):
            here, logits = objective.expand(theta, quickly=self._quickly and steps == 1)
            root = _root_of_inverse(here.hessian)
            step = root @ (here.gradient @ root)
            shifts = objective.logits(step)
            distance = float(np.sqrt(objective.total) * np.linalg.norm(here.gradient @ root))
            faint = np.square(root).sum() * _LEAST_INFORMATION > 1
            if self._may_be_separated and (faint or steps == _STEPS_BEFORE_SUSPICION):
                self._refuse_if_separated(logits)
            shift = max(shifts.max(), -shifts.min())
            # The logit of a far outlier may never settle, and does not matter.
            if shift <= _MAX_SHIFT or (distance < TOLERANCE**3 and not self._may_be_separated):
                # No row's variance changes by more than that share, which bounds the next step.
                distance *= min(1, 2 * shift)
                if distance <= TOLERANCE and not spare_steps:
                    logits -= shifts
                    theta = (theta - step).reshape(-1, objective.design.size)
                    root /= np.sqrt(objective.total)
                    return Optimum(
                        objective.design,
                        theta,
                        logits,
                        root,
                        distance,
                        objective.passes,
                        self._r_iterations(),
                        objective.penalty,
                    )
                spare_steps = 0
            theta = self._descend(theta, step, logits, shifts)
        raise CellError(
            f"the fit is still {distance:.2g} standard errors from the optimum after {steps} steps"
        )

    def _start(self) -> Array:
        objective, response = self._objective, self._objective.response
        zero = np.zeros(response.outputs * objective.design.size)
        near, self._quickly = _approach(objective, zero)
        if near is not None or response.family is not BINOMIAL:
            return zero if near is None else near
        # R's first step: a weighted regression around means that lie near the response.
        counts = 1.0 if response.weights is None else response.weights
        means = (counts * response.y + 0.5) / (counts + 1)
        logits = np.log(means / (1 - means))[None]
        here, _ = objective.expand(zero, logits)
        weighted = objective.design.products(counts * means * (1 - means) * logits, slice(None))
        self._deviances.append(response.deviance(logits))
        root = _root_of_inverse(here.hessian)
        return root @ (
            (weighted[0] @ objective.design.to_x / objective.total - here.gradient) @ root
        )

    def _descend(self, theta: Array, step: Array, logits: Array, shifts: Array) -> Array:
        """Halves the step until it does not raise the loss by more than rounding."""
        loss = self._objective.loss(theta, logits)
        if self._deviances:
            self._deviances.append(2 * self._objective.total * loss)
        logits -= shifts
        for _ in range(_MAX_HALVINGS):
            if self._objective.loss(theta - step, logits) <= loss * (1 + 1e-12):
                break
            step, shifts = step / 2, shifts / 2
            logits += shifts
        return theta - step

    def _r_iterations(self) -> int | None:
        if not self._deviances:
            return None
        deviances = np.array([*self._deviances, self._deviances[-1]])
        return int((np.abs(np.diff(deviances)) < _R_STOP * (deviances[1:] + 0.1)).argmax()) + 1

    def _refuse_if_separated(self, logits: Array) -> None:
        from samefit.tables.separation import refuse_if_separated  # SciPy is slow to import.

        refuse_if_separated(self._sample, self._objective.design, logits)
        self._may_be_separated = False


def _approach(objective: Objective, theta: Array) -> tuple[Array | None, bool]:
    """Near the optimum, by way of samples of the rows; or None if they are few, or mislead.

    It also says whether the sample's Hessian was benign.
    """
    rows = len(objective.design.x)
    if (sample := sample_of(rows, len(theta))) is None:
        return None, False
    few = objective.on(sample)
    theta, inverse = near_optimum(lambda it, _: few.expand_with_loss(it), theta, sample, "float64")
    benign = few.is_benign()
    if rows > 2 * _ROWS_FOR_EACH_OF_MORE * len(sample):
        # Each halving of the Hessian's error saves a share of the passes over all the rows.
        here, _ = objective.on(slice(None, None, _ROWS_FOR_EACH_OF_MORE)).expand(
            theta, quickly=benign
        )
        root = _root_of_inverse(here.hessian)
        inverse = root @ root.T
        theta = theta - inverse @ here.gradient
    near = bfgs(objective.rough_gradient, theta, inverse, rows=1, tolerance=_LAST_ROUGH_STEP)
    return near, benign and near is not None


def _least_squares(design: Design, response: Response, penalty: Array | None) -> Optimum:
    """One Newton step solves it. A second removes rounding errors, and is the certificate."""
    origin = float(np.median(response.y[:1000])) * design.intercept
    centred = response._replace(y=response.y - origin)
    objective, theta = Objective(design, centred, penalty), np.zeros(design.size)
    for _ in range(2):
        here, _ = objective.expand(theta)
        root = _root_of_inverse(here.hessian)
        theta = theta - root @ (here.gradient @ root)
    logits = objective.logits(theta)
    deviation = np.sqrt(centred.deviance(logits) / (len(centred.y) - design.size))
    # An exact fit has no standard error to measure by, but still has rounding.
    yardstick = max(deviation / np.sqrt(objective.total), 1e-9 * np.abs(centred.y).max())
    distance = float(np.linalg.norm(here.gradient @ root) / yardstick)
    if not distance <= TOLERANCE:
        raise CellError(f"the fit is {distance:.2g} standard errors from the optimum")
    theta[0] += origin
    logits += origin
    root *= deviation / np.sqrt(objective.total)
    return Optimum(design, theta[None], logits, root, distance, 2, 2, penalty)


def _root_of_inverse(hessian: Array) -> Array:
    curvatures, axes = np.linalg.eigh(hessian)
    return axes / np.sqrt(np.maximum(curvatures, 1e-16 * curvatures[-1] + 1e-300))
