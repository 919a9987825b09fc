"""flax's layers and optax's optimiser, on the JAX runtime."""

from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit_jax.model import Model
from samefit_jax.optimiser import OptaxOptimiser
from samefit_runtime.on_jax.backend import JaxRuntime
from samefit_runtime.parts import Loss, Optimiser


class JaxBackend(JaxRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return Model(hypothesis, tuned)

    def optimiser(self, problem: Problem) -> Optimiser:
        return OptaxOptimiser(problem.recipe)
