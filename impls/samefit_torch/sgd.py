"""SGD in PyTorch: an eager loop (stock), or each epoch's steps as one compiled loop (tuned)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from samefit.study import Recipe
from samefit_torch.compiler import Function
from samefit_torch.model import Model


def fit_stock(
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
        path.append(_pack([parameter.detach().t() for parameter in model.parameters()]))
    return torch.stack(path)


def fit_tuned(
    descend: Function, start: Tensor, x: Tensor, y: Tensor, blocks: list[Tensor]
) -> Tensor:
    """The packed weights after each epoch. `descend` is `descend_batches`, compiled."""
    weights, path = start, []
    for epoch in zip(*blocks, strict=True):
        for rows in epoch:
            # Inductor's own gather would walk the rows once for each feature.
            batches = (
                column.index_select(0, rows.view(-1)).unflatten(0, rows.shape) for column in (x, y)
            )
            (weights,) = descend(weights, *batches)
        path.append(weights)
    return torch.stack(path)


def descend_batches(
    model: Model, recipe: Recipe, start: Tensor, x: Tensor, y: Tensor
) -> tuple[Tensor]:
    """The packed weights after a step on each batch. `x` is (steps, batch size, features)."""

    def step(index: Tensor, *operands: Tensor) -> list[Tensor]:
        *weights, by_feature, labels = operands
        features, labels = (part.index_select(0, index[None])[0] for part in (by_feature, labels))
        parameters = [array.clone() for array in weights]
        gradients = torch.func.grad(model.loss_at)(weights, features.T, labels)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        torch.optim.SGD(parameters, lr=recipe.learning_rate, foreach=False).step()
        return [index + 1, *parameters]

    weights = [array.clone() for array in model.hypothesis.unpack(start)]
    _, *weights = torch.ops.higher_order.while_loop(
        lambda index, *_: index < len(x),
        lambda *operands: tuple(step(*operands)),
        (torch.zeros((), dtype=torch.int64, device=x.device), *weights),
        (x.transpose(1, 2).contiguous(), y),
    )
    return (_pack(weights),)


def _pack(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([array.flatten() for array in weights])
