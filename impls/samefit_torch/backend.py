"""PyTorch's own layers and optimiser, on the PyTorch runtime."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from samefit.cell import Cell
from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit.study import Recipe
from samefit_runtime.on_torch.backend import TorchRuntime, Train, to_host
from samefit_runtime.on_torch.sgd import pack
from samefit_runtime.parts import Arrays, Loss, Optimiser
from samefit_torch.model import Model


class TorchBackend(TorchRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return _kept_model(hypothesis, tuned).loss_at

    def optimiser(self, problem: Problem) -> Optimiser:
        return _Sgd(problem.recipe.learning_rate)

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Train:
        start, x = (self.load(array, cell.dtype) for array in (problem.start, problem.x))
        y = self.load(problem.y, self.label_dtype(problem.hypothesis, cell))
        model, order = Model(problem.hypothesis, tuned=False).to(start), self.load(problem.order)
        return lambda: to_host(_fit_eagerly(model, problem.recipe, start, x, y, order))


def _fit_eagerly(
    model: Model, recipe: Recipe, start: Tensor, x: Tensor, y: Tensor, order: Tensor
) -> Tensor:
    """The packed weights after each epoch."""
    model.load_state_dict(model.state_for(model.hypothesis.unpack(start)))
    optimiser = torch.optim.SGD(model.parameters(), lr=recipe.learning_rate)
    path = []
    for rows in order:
        slices = (column.index_select(0, rows).split(recipe.batch_size) for column in (x, y))
        for features, labels in zip(*slices, strict=True):
            optimiser.zero_grad()
            model(features, labels).backward()
            optimiser.step()
        path.append(pack([parameter.detach().t() for parameter in model.parameters()]))
    return torch.stack(path)


@cache
def _kept_model(hypothesis: Hypothesis, tuned: bool) -> Model:
    return Model(hypothesis, tuned=tuned)


@dataclass(frozen=True)
class _Sgd:
    rate: float

    def start(self, weights: Arrays) -> Arrays:
        return []

    def apply(self, weights: Arrays, gradients: Arrays, state: Arrays) -> tuple[Arrays, Arrays]:
        parameters = [array.clone() for array in weights]
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        torch.optim.SGD(parameters, lr=self.rate, foreach=False).step()
        return parameters, state
