"""A tanh network on a table's standardised terms, fitted to a certified optimum.

Every weight is penalised but the last layer's biases, so the optimum is finite and determined.
It is a local one: another seed may find another.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize

from samefit.errors import CellError, TableError
from samefit.hypothesis import Hypothesis
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.symmetry import estimate_of, weights_of
from samefit.problem import starting_weights
from samefit.study import Data
from samefit.tables.arrays import Array
from samefit.tables.design import Design
from samefit.tables.families import GAUSSIAN, MULTINOMIAL
from samefit.tables.glm import TOLERANCE, ridge
from samefit.tables.passes import Terms, summed, threads_for
from samefit.tables.response import Response
from samefit.tables.sample import MAX_COEFFICIENTS, Sample

_STEPS_IN_A_ROUND, _MAX_ROUNDS = 40, 200


@dataclass(frozen=True, eq=False)
class Network:
    """It is fitted to `x` and `response`. A gaussian one is `origin + unit * y` in the table.

    `root` times its transpose is the covariance of the identified weights, `estimate`.
    """

    hypothesis: Hypothesis
    design: Design
    x: Array
    response: Response
    origin: float
    unit: float
    l2: float
    penalty: Array
    estimate: Array
    root: Array | None = None
    distance: float = np.inf

    @property
    def width(self) -> int:
        """How many values a row has, in all the layers."""
        return self.hypothesis.features + sum(layer.units for layer in self.hypothesis.layers)

    def logits(self, x: Array) -> Array:
        """Of rows of the sample's terms."""
        weights = weights_of(self.hypothesis, self.estimate)
        outputs = network.outputs(self.hypothesis, weights, self.design.standardise(x))
        return self.origin + self.unit * outputs[-self.response.outputs :]

    def loss_and_gradient(self, estimate: Array) -> tuple[float, Array]:
        arrays = self.hypothesis.unpack(weights_of(self.hypothesis, estimate))

        def of_block(rows: slice) -> Terms:
            part, deviance = self.response.take(rows), np.zeros(())

            def residuals(_: Hypothesis, outputs: Array, __: Array) -> Array:
                logits = outputs[-part.outputs :]
                part.deviances(logits).sum(out=deviance)
                found = part.residuals(part.family.means(logits))
                with_first = part.family is MULTINOMIAL
                return np.vstack([-found.sum(axis=0), found]) if with_first else found

            x = self.x[rows]
            return deviance, network.block_gradient(self.hypothesis, arrays, x, part.y, residuals)

        deviance, gradient = summed(of_block, len(self.x), self.width)
        total, pull = self.response.total_weight, self.penalty @ estimate
        loss = float(deviance / total + pull @ estimate) / 2
        return loss, gradient[self.hypothesis.identified] / total + pull

    def checked(self) -> "Network":
        """With the reference's Newton step, which bounds each weight's in its standard errors."""
        total, weights = self.response.total_weight, weights_of(self.hypothesis, self.estimate)
        data = Data(self.x, self.response.y)
        information = network.information(self.hypothesis, weights, data, self.response.weights)
        root = np.linalg.inv(np.linalg.cholesky(information + total * self.penalty)).T
        distance = total * np.linalg.norm(self.loss_and_gradient(self.estimate)[1] @ root)
        return replace(self, root=root, distance=float(distance))


def fit_network(
    sample: Sample, design: Design, hidden: tuple[int, ...], l2: float, seed: int
) -> Network:
    response, origin, unit = sample.response, 0.0, 1.0
    if not len(design.kept):
        raise TableError("a network needs a column that varies.")
    hypothesis = Hypothesis.of_family(
        response.family.name, len(design.kept), len(response.classes), hidden
    )
    if hypothesis.size > MAX_COEFFICIENTS:
        raise TableError(
            f"the network would have {hypothesis.size:,} weights, and the limit is "
            f"{MAX_COEFFICIENTS:,}.",
            "too large",
        )
    if response.family is GAUSSIAN:
        origin = float(np.average(response.y, weights=response.weights))
        unit = float(np.sqrt(np.average((response.y - origin) ** 2, weights=response.weights)))
        response = response._replace(y=(response.y - origin) / unit)
    last = ridge(np.eye(hidden[-1] + 1)[1:], response)
    penalty = l2 * block_diag(np.eye(len(hypothesis.identified) - len(last)), last)
    start = estimate_of(hypothesis, starting_weights(hypothesis, np.random.RandomState(seed)))
    x = np.asfortranarray(design.standardise(sample.x))  # The reference works along columns.
    found = Network(hypothesis, design, x, response, origin, unit, l2, penalty, start)
    for _ in range(_MAX_ROUNDS):
        found = _improved(found).checked()
        if found.distance <= TOLERANCE / 10:
            return found
    raise CellError(
        f"the network is still {found.distance:.2g} standard errors from an optimum; try a larger "
        "--l2, or another --seed"
    )


def _improved(found: Network) -> Network:
    """Some L-BFGS steps, in coordinates where the last information matrix is the identity."""
    size, total = len(found.estimate), found.response.total_weight
    root = np.eye(size) if found.root is None else found.root * np.sqrt(total)

    def objective(step: Array) -> tuple[float, Array]:
        loss, gradient = found.loss_and_gradient(found.estimate + root @ step)
        return loss, gradient @ root

    options = {"maxiter": _STEPS_IN_A_ROUND, "maxcor": _STEPS_IN_A_ROUND, "ftol": 0, "gtol": 1e-10}
    with threads_for(found.width):
        step = minimize(objective, np.zeros(size), jac=True, method="L-BFGS-B", options=options).x
    return replace(found, estimate=found.estimate + root @ step)
