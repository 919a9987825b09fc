"""Half a model's mean deviance, with any penalty, and its derivatives in flat theta."""

import numpy as np

from samefit.solver import Expansion
from samefit.tables.arrays import Array
from samefit.tables.design import Design
from samefit.tables.passes import Terms, summed
from samefit.tables.response import Response

_BENIGN_CONDITION, _BENIGN_DECADES = 100, 10


class Objective:
    """`passes` counts those over all the rows that gave a gradient."""

    def __init__(self, design: Design, response: Response, penalty: Array | None) -> None:
        self.design, self.response, self.penalty = design, response, penalty
        self.total, self.passes = response.total_weight, 0
        self._to_x = np.kron(np.eye(response.outputs), design.to_x)

    def on(self, rows: Array | slice) -> "Objective":
        design = self.design._replace(x=np.ascontiguousarray(self.design.x[rows]))
        return Objective(design, self.response.take(rows), self.penalty)

    def logits(self, theta: Array) -> Array:
        return self.design.logits(theta.reshape(-1, self.design.size))

    def loss(self, theta: Array, logits: Array) -> float:
        pull = 0 if self.penalty is None else theta @ self.penalty @ theta
        return (self.response.deviance(logits) / self.total + pull) / 2

    def expand(
        self, theta: Array, given: Array | None = None, *, quickly: bool = False
    ) -> tuple[Expansion, Array]:
        """With no loss; and the logits, which may be `given` in place of theta's.

        `quickly` takes the Hessian's products in float32, if it then `is_benign`.
        """
        self.passes += 1
        design, coefficients = self.design, self._coefficients(theta)
        logits = np.empty((len(coefficients), len(design.x))) if given is None else given

        def of_block(rows: slice) -> Terms:
            if given is None:
                logits[:, rows] = design.logits_of(coefficients, rows)
            part = self.response.take(rows)
            means = part.family.means(logits[:, rows])
            gradient = design.products(part.residuals(means), rows)
            columns = design.columns(
                rows,
                part.family.root_weights(means, part.weights),
                np.float32 if quickly else float,
            )
            return gradient, part.family.information(means, columns).astype(float, copy=False)

        gradient, hessian = summed(of_block, len(design.x), len(theta))
        self._raw_hessian = hessian
        if quickly and not self.is_benign():
            return self.expand(theta, logits)
        hessian = self._to_x.T @ hessian @ self._to_x
        mean = Expansion(0, gradient.ravel() @ self._to_x / self.total, hessian / self.total)
        return mean.penalised(self.penalty, theta), logits

    def is_benign(self) -> bool:
        """Whether products in float32 would keep five digits of the last Hessian's inverse."""
        sizes = np.sqrt(self._raw_hessian.diagonal())
        if not (np.abs(np.log10(sizes)) < _BENIGN_DECADES).all():
            return False
        curvatures = np.linalg.eigvalsh(self._raw_hessian / sizes / sizes[:, None])
        return bool(curvatures[0] * _BENIGN_CONDITION > curvatures[-1])

    def expand_with_loss(self, theta: Array) -> Expansion:
        here, logits = self.expand(theta)
        return here._replace(loss=self.loss(theta, logits))

    def rough_gradient(self, theta: Array) -> Array:
        """Exponentials in float32 are three times as quick, and their errors average out."""
        self.passes += 1
        coefficients = self._coefficients(theta)

        def of_block(rows: slice) -> Terms:
            logits, part = self.design.logits_of(coefficients, rows), self.response.take(rows)
            residuals = part.residuals(part.family.means(logits.astype(np.float32)))
            return (self.design.products(residuals.astype(float), rows),)

        [products] = summed(of_block, len(self.design.x), self.design.size)
        gradient = products.ravel() @ self._to_x / self.total
        return gradient if self.penalty is None else gradient + self.penalty @ theta

    def _coefficients(self, theta: Array) -> Array:
        return (self._to_x @ theta).reshape(-1, self.design.size)
