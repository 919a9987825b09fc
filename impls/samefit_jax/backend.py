"""flax's layers and optax's optimiser, on the JAX runtime."""

from importlib.util import find_spec

from samefit.cell import Cell
from samefit.contract import Fit
from samefit.errors import CellError
from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit_jax.model import Model
from samefit_jax.optimiser import OptaxOptimiser
from samefit_runtime.on_jax.backend import JaxRuntime
from samefit_runtime.parts import Loss, Optimiser


class JaxBackend(JaxRuntime):
    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        if cell.method != "bayes":
            return super().prepare(problem, cell)
        if not find_spec("blackjax"):
            raise CellError("bayes needs BlackJAX: pip install blackjax")
        from samefit_jax.bayes import prepare_sampling  # No other method pays for that import.

        return prepare_sampling(problem, cell, self.transfer)

    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return Model(hypothesis, tuned)

    def optimiser(self, problem: Problem) -> Optimiser:
        return OptaxOptimiser(problem.recipe)
