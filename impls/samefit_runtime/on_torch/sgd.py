"""An SGD step as a function of tensors, and for the CPU, an epoch of them as one loop.

A *state* is the unpacked weights, which number `weight_count`, and then the optimiser's tensors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from samefit_runtime.on_torch.compiler import Function
from samefit_runtime.parts import Loss, Optimiser


def step(
    loss: Loss, optimiser: Optimiser, weight_count: int, x: Tensor, y: Tensor, *state: Tensor
) -> list[Tensor]:
    weights, optimiser_state = list(state[:weight_count]), list(state[weight_count:])
    gradients = torch.func.grad(loss)(weights, x, y)
    with _SpeltOut():
        weights, optimiser_state = optimiser.apply(weights, gradients, optimiser_state)
    return [*weights, *optimiser_state]


class _SpeltOut(torch.overrides.TorchFunctionMode):
    """Rewrites the two shorthands of optimisers that Inductor cannot be given."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, options = function.__name__, dict(kwargs or {})
        if name.startswith("_foreach_"):  # A `while_loop` cannot hold these.
            method = getattr(Tensor, name.removeprefix("_foreach_"))
            lists = [it if isinstance(it, list | tuple) else [it] * len(args[0]) for it in args]
            return [
                self.__torch_function__(method, _, operands, options)
                for operands in zip(*lists, strict=True)
            ]
        # PyTorch 2.13 fuses `add(a, b @ c, alpha)` into `addmm`, and silently drops the alpha.
        if name in ("add", "add_") and "alpha" in options:
            args = args[0], args[1] * options.pop("alpha")
        return function(*args, **options)


def descend_batches(
    loss: Loss, optimiser: Optimiser, weight_count: int, x: Tensor, y: Tensor, *state: Tensor
) -> Sequence[Tensor]:
    """The state after a step on each batch. `x` is (steps, batch size, features)."""

    def turn(index: Tensor, *operands: Tensor) -> tuple[Tensor, ...]:
        *state, by_feature, labels = operands
        features, labels = (part.index_select(0, index[None])[0] for part in (by_feature, labels))
        return index + 1, *step(loss, optimiser, weight_count, features.T, labels, *state)

    return torch.ops.higher_order.while_loop(
        lambda index, *_: index < len(x),
        turn,
        (torch.zeros((), dtype=torch.int64), *(tensor.clone() for tensor in state)),
        (x.transpose(1, 2).contiguous(), y),
    )[1:]


def fit_in_loops(
    descend: Function,
    state: Sequence[Tensor],
    weight_count: int,
    x: Tensor,
    y: Tensor,
    blocks: list[Tensor],
) -> Tensor:
    """The packed weights after each epoch. `descend` is `descend_batches`, compiled."""
    path = []
    for epoch in zip(*blocks, strict=True):
        for rows in epoch:
            # Inductor's own gather would walk the rows once for each feature.
            state = descend(take_rows(x, rows), take_rows(y, rows), *state)
        path.append(pack(state[:weight_count]))
    return torch.stack(path)


def take_rows(column: Tensor, rows: Tensor) -> Tensor:
    return column.index_select(0, rows.view(-1)).unflatten(0, rows.shape)


def pack(weights: Sequence[Tensor]) -> Tensor:
    return torch.cat([array.flatten() for array in weights])
