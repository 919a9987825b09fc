"""PyTorch's own layers and optimiser, on the PyTorch runtime."""

from functools import cache

import torch
from torch import Tensor

from samefit.cell import Cell
from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit.study import Recipe
from samefit_runtime.on_torch.backend import TorchRuntime, Train, to_host
from samefit_runtime.on_torch.sgd import pack
from samefit_runtime.parts import Loss, Optimiser
from samefit_torch.model import Model
from samefit_torch.optimiser import StatelessOptimiser, build_optimiser


class TorchBackend(TorchRuntime):
    def loss(self, hypothesis: Hypothesis, *, tuned: bool) -> Loss:
        return _kept_model(hypothesis, tuned).loss_at

    def optimiser(self, problem: Problem) -> Optimiser:
        return StatelessOptimiser(problem.recipe)

    def prepare_stock_sgd(self, problem: Problem, cell: Cell) -> Train:
        start, x = (self.load(array, cell.dtype) for array in (problem.start, problem.x))
        y = self.load(problem.y, self.label_dtype(problem.hypothesis, cell.mode, cell.dtype))
        model, order = Model(problem.hypothesis, tuned=False).to(start), self.load(problem.order)
        if cell.mode == "compiled":
            model.compile()
        return lambda: to_host(_fit_in_python_loop(model, problem.recipe, start, x, y, order))


def _fit_in_python_loop(
    model: Model, recipe: Recipe, start: Tensor, x: Tensor, y: Tensor, order: Tensor
) -> Tensor:
    """The packed weights after each epoch."""
    model.load_state_dict(model.state_for(model.hypothesis.unpack(start)))
    optimiser = build_optimiser(recipe, list(model.parameters()))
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
