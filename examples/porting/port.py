"""A Keras model ported to PyTorch: as first written, half fixed, and right."""

import torch
from torch import nn


def first_try(problem):
    model = _load(problem)
    model.append(nn.Sigmoid())  # The Keras model ended in one.
    return _train(model, problem, zero_gradients=False)


def second_try(problem):
    return _train(_load(problem), problem, zero_gradients=False)


def fit(problem):
    return _train(_load(problem), problem, zero_gradients=True)


def _load(problem):
    kernel, bias = map(torch.tensor, problem.weights)
    layer = nn.Linear(*kernel.shape, dtype=kernel.dtype)
    layer.load_state_dict({"weight": kernel.T, "bias": bias})
    return nn.Sequential(layer)


def _train(model, problem, *, zero_gradients):
    x = torch.tensor(problem.x)
    y = torch.tensor(problem.y, dtype=x.dtype)
    optimiser = torch.optim.SGD(model.parameters(), lr=problem.recipe.learning_rate)
    for rows in map(torch.tensor, problem.batches):
        if zero_gradients:
            optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(model(x[rows])[:, 0], y[rows]).backward()
        optimiser.step()
    return [parameter.detach().t() for parameter in model.parameters()]
