"""flax's layers and optax's optimiser, on the JAX runtime."""

from dataclasses import dataclass
from typing import Any

import optax

from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit_jax.model import Model
from samefit_runtime.on_jax.backend import JaxRuntime
from samefit_runtime.parts import Arrays, Loss, Optimiser


class JaxBackend(JaxRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return Model(hypothesis, tuned)

    def optimiser(self, problem: Problem) -> Optimiser:
        return _Sgd(problem.recipe.learning_rate)


@dataclass(frozen=True)
class _Sgd:
    rate: float

    def start(self, weights: Arrays) -> Any:
        return optax.sgd(self.rate).init(weights)

    def apply(self, weights: Arrays, gradients: Arrays, state: Any) -> tuple[Arrays, Any]:
        updates, state = optax.sgd(self.rate).update(gradients, state)
        return optax.apply_updates(weights, updates), state
