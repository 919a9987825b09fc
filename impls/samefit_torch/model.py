"""A hypothesis as PyTorch layers and a loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from samefit.hypothesis import Hypothesis

_ACTIVATIONS = {"linear": nn.Identity, "tanh": nn.Tanh}


class Model(nn.Module):
    """Calling it on `x` (rows, features) and `y` gives the mean loss."""

    def __init__(self, hypothesis: Hypothesis, *, tuned: bool) -> None:
        super().__init__()
        self.hypothesis = hypothesis
        self.tuned = tuned
        self.layers = nn.Sequential()
        for layer, shape in zip(hypothesis.layers, hypothesis.shapes[::2], strict=True):
            linear = _NarrowLinear if tuned and layer.is_narrow(shape[0]) else nn.Linear
            self.layers.extend([linear(*shape), _ACTIVATIONS[layer.activation]()])
        bernoulli = hypothesis.likelihood == "bernoulli"
        self.loss = nn.BCEWithLogitsLoss() if bernoulli else nn.CrossEntropyLoss()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.layers(x)
        if self.hypothesis.likelihood == "bernoulli":
            return self.loss(logits[:, 0], y)
        if not self.tuned:
            return self.loss(logits, y)
        # With the classes first, the compiled loops run along the many rows.
        one_hot = y == torch.arange(logits.shape[1], device=y.device)[:, None]
        return self.loss(logits.T[None], one_hot[None].to(x.dtype))

    def state_for(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        """Unpacked weights as a state dict. PyTorch stores each kernel as (outputs, inputs)."""
        names = (name for name, _ in self.named_parameters())
        return {name: array.t() for name, array in zip(names, weights, strict=True)}

    def loss_at(self, weights: Sequence[Tensor], x: Tensor, y: Tensor) -> Tensor:
        return torch.func.functional_call(self, self.state_for(weights), (x, y))


class _NarrowLinear(nn.Linear):
    """Linear, with its product in a form that Inductor fuses and vectorises along the rows."""

    def forward(self, x: Tensor) -> Tensor:
        products = self.weight.T[:, :, None] * x.T[:, None, :]
        return (products.sum(dim=0) + self.bias[:, None]).T
