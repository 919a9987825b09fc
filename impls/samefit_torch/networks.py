"""The built-in networks in PyTorch. Each is an ordinary workload."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, TensorDataset

import samefit
from samefit.hypothesis import Array
from samefit_runtime import networks
from samefit_runtime.networks import EPSILON, WORDS, Batches


def mlp(scale: int = 1) -> samefit.Workload:
    """Return the study `mlp`, whose step is a loop over a DataLoader."""
    shared = networks.mlp(scale)
    first, second, head = map(_linear, shared.weights.values())
    model = nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), head)
    optimizer = torch.optim.RMSprop(
        model.parameters(), shared.learning_rate, networks.RMS_DECAY, EPSILON
    )
    update = _step_of(model, optimizer)

    def step(points: Tensor, classes: Tensor) -> tuple[Tensor, ...]:
        loader = DataLoader(TensorDataset(points, classes), len(points) // networks.MINIBATCHES)
        epochs = [[update(*batch) for batch in loader] for _ in range(networks.EPOCHS)]
        return tuple(torch.stack(each).mean() for each in zip(*epochs[0], strict=True))

    return samefit.Workload(model, shared.batches, step=step, state=[optimizer])


def convnet(scale: int = 1) -> samefit.Workload:
    """Return the study `convnet`."""
    shared = networks.convnet(scale)

    def block(name: str) -> list[nn.Module]:
        kernel = shared.weights[name]
        conv = nn.Conv2d(*kernel.shape[2:], 3, padding=1, bias=False)
        _assign(conv.weight, kernel.transpose(3, 2, 0, 1))
        norm = nn.BatchNorm2d(kernel.shape[3], networks.NORM_EPSILON, 1 - networks.NORM_MOMENTUM)
        return [conv, norm, nn.ReLU()]

    model = nn.Sequential(
        *block("conv1"),
        nn.MaxPool2d(2),
        *block("conv2"),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        _linear(shared.weights["head"]),
    )
    optimizer = torch.optim.SGD(model.parameters(), shared.learning_rate, networks.MOMENTUM)
    batches = ((images.transpose(0, 3, 1, 2), classes) for images, classes in shared.batches)
    return _training(model, optimizer, batches)


class Transformer(nn.Module):
    """Embeddings, encoder blocks, and a linear layer on the mean of their outputs."""

    def __init__(self, width: int, weights: dict[str, Array]) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, width)
        _assign(self.words.weight, weights["words"])
        self.positions = nn.Parameter(torch.tensor(weights["positions"]))
        self.blocks = nn.Sequential()
        for index in range(networks.BLOCKS):
            block = nn.TransformerEncoderLayer(
                width,
                width // networks.HEAD_SIZE,
                4 * width,
                dropout=0,
                activation="gelu",
                layer_norm_eps=networks.NORM_EPSILON,
                batch_first=True,
                norm_first=True,
                bias=False,
            )
            fused = np.hstack([weights[f"{name}{index}"] for name in ("query", "key", "value")])
            _assign(block.self_attn.in_proj_weight, fused.T)
            _assign(block.self_attn.out_proj.weight, weights[f"out{index}"].T)
            _assign(block.linear1.weight, weights[f"up{index}"].T)
            _assign(block.linear2.weight, weights[f"down{index}"].T)
            self.blocks.append(block)
        self.head = _linear(weights["head"])

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.blocks(self.words(words) + self.positions).mean(1))


def transformer(scale: int = 1) -> samefit.Workload:
    """Return the study `transformer`."""
    shared = networks.transformer(scale)
    model = Transformer(shared.width, shared.weights)
    optimizer = torch.optim.AdamW(
        model.parameters(),
        shared.learning_rate,
        eps=EPSILON,
        weight_decay=networks.WEIGHT_DECAY,
    )
    return _training(model, optimizer, shared.batches)


class Recurrent(nn.Module):
    """An embedding, an LSTM, and a linear layer on the mean of its outputs."""

    def __init__(self, width: int, weights: dict[str, Array]) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, width)
        _assign(self.words.weight, weights["words"])
        self.lstm = nn.LSTM(width, width, batch_first=True)
        _assign(self.lstm.weight_ih_l0, weights["input"].T)
        _assign(self.lstm.weight_hh_l0, weights["recurrent"].T)
        nn.init.zeros_(self.lstm.bias_ih_l0)
        # The other frameworks have one bias, and two would learn twice as fast.
        nn.init.zeros_(self.lstm.bias_hh_l0).requires_grad_(False)
        self.head = _linear(weights["head"])

    def forward(self, words: Tensor) -> Tensor:
        return self.head(self.lstm(self.words(words))[0].mean(1))


def lstm(scale: int = 1) -> samefit.Workload:
    """Return the study `lstm`."""
    shared = networks.lstm(scale)
    model = Recurrent(shared.width, shared.weights)
    optimizer = torch.optim.Adam(model.parameters(), shared.learning_rate, eps=EPSILON)
    return _training(model, optimizer, shared.batches)


def _training(model: nn.Module, optimizer: Optimizer, batches: Batches) -> samefit.Workload:
    return samefit.Workload(model, batches, step=_step_of(model, optimizer), state=[optimizer])


def _step_of(model: nn.Module, optimizer: Optimizer) -> Callable[..., tuple[Tensor, Tensor]]:
    """Return a training step, which returns the loss and the accuracy."""

    def step(inputs: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        optimizer.zero_grad()
        logits = model(inputs)
        loss = nn.functional.cross_entropy(logits, classes.long())
        loss.backward()
        optimizer.step()
        return loss.detach(), (logits.argmax(1) == classes).float().mean()

    return step


def _linear(kernel: Array) -> nn.Linear:
    layer = nn.Linear(*kernel.shape)
    _assign(layer.weight, kernel.T)
    nn.init.zeros_(layer.bias)
    return layer


@torch.no_grad()
def _assign(weight: Tensor, values: Array) -> None:
    weight.copy_(torch.from_numpy(values))
