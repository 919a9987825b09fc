"""The derivatives that the shared solver needs, by PyTorch's automatic differentiation."""

import torch
from torch import Tensor

from samefit_torch.model import Model


def gradient(model: Model, by_feature: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor]:
    return (torch.func.grad(_loss)(weights, model, by_feature, y),)


def expansion(model: Model, by_feature: Tensor, y: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
    def gradient_with_lower_terms(weights: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        gradient, loss = torch.func.grad_and_value(_loss)(weights, model, by_feature, y)
        return gradient, (loss, gradient)

    hessian, lower_terms = torch.func.jacrev(gradient_with_lower_terms, has_aux=True)(weights)
    return *lower_terms, hessian


def _loss(weights: Tensor, model: Model, by_feature: Tensor, y: Tensor) -> Tensor:
    return model.loss_at(model.hypothesis.unpack(weights), by_feature.T, y)
