"""A hypothesis as PyTorch layers and a loss."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from samefit.contract import look_up
from samefit.errors import NotApplicableError
from samefit.hypothesis import Hypothesis

_ACTIVATIONS = {
    "linear": nn.Identity,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "relu": nn.ReLU,
    "gelu": nn.GELU,
}


class Model(nn.Module):
    """Calling it on `x` (rows, features) and `y` gives the mean loss."""

    def __init__(self, hypothesis: Hypothesis, *, tuned: bool) -> None:
        super().__init__()
        self.hypothesis = hypothesis
        self.tuned = tuned
        self.layers = nn.Sequential()
        for layer, shape in zip(hypothesis.layers, hypothesis.shapes[::2], strict=True):
            linear = _NarrowLinear if tuned and layer.is_narrow(shape[0]) else nn.Linear
            activation = look_up(_ACTIVATIONS, layer.activation, "activation")
            self.layers.extend([linear(*shape), activation()])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        logits = self.layers(x)
        match self.hypothesis.likelihood:
            case "bernoulli":
                return functional.binary_cross_entropy_with_logits(logits[:, 0], y)
            case "gaussian":
                return functional.mse_loss(logits, y.reshape(logits.shape)) * (logits.shape[1] / 2)
            case "squared-error":
                return functional.mse_loss(logits[:, 0].sigmoid(), y) / 2
            case "hinge":
                return functional.relu(1 - (2 * y - 1) * logits[:, 0]).mean()
            case "categorical" if not self.tuned:
                return functional.cross_entropy(logits, y)
            case "categorical":
                return functional.cross_entropy(logits.T[None], _one_hot(y, logits)[None])
            case "one-vs-rest":
                loss = functional.binary_cross_entropy_with_logits(logits.T, _one_hot(y, logits))
                return loss * logits.shape[1]
        raise NotApplicableError(f"it has no {self.hypothesis.likelihood} likelihood")

    def state_for(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        """Unpacked weights as a state dict. PyTorch stores each kernel as (outputs, inputs)."""
        names = (name for name, _ in self.named_parameters())
        return {name: array.t() for name, array in zip(names, weights, strict=True)}

    def loss_at(self, weights: Sequence[Tensor], x: Tensor, y: Tensor) -> Tensor:
        return torch.func.functional_call(self, self.state_for(weights), (x, y))


def _one_hot(y: Tensor, logits: Tensor) -> Tensor:
    """Return labels as (classes, rows), so that the compiled loops run along the many rows."""
    return (y == torch.arange(logits.shape[1], device=y.device)[:, None]).to(logits.dtype)


class _NarrowLinear(nn.Linear):
    """Linear, with its product in a form that Inductor fuses and vectorises along the rows."""

    def forward(self, x: Tensor) -> Tensor:
        products = self.weight.T[:, :, None] * x.T[:, None, :]
        return (products.sum(dim=0) + self.bias[:, None]).T
