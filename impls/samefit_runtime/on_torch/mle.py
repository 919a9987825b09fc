"""The derivatives that the shared solver needs, by PyTorch's automatic differentiation."""

import torch
from torch import Tensor

from samefit.hypothesis import Hypothesis
from samefit_runtime.parts import Loss


def gradient(
    hypothesis: Hypothesis, loss: Loss, by_feature: Tensor, y: Tensor, weights: Tensor
) -> tuple[Tensor]:
    return (torch.func.grad(_of_packed)(weights, hypothesis, loss, by_feature, y),)


def expansion(
    hypothesis: Hypothesis, loss: Loss, by_feature: Tensor, y: Tensor, weights: Tensor
) -> tuple[Tensor, ...]:
    def gradient_with_lower_terms(weights: Tensor) -> tuple[Tensor, tuple[Tensor, ...]]:
        differentiate = torch.func.grad_and_value(_of_packed)
        gradient, value = differentiate(weights, hypothesis, loss, by_feature, y)
        return gradient, (value, gradient)

    hessian, lower_terms = torch.func.jacrev(gradient_with_lower_terms, has_aux=True)(weights)
    return *lower_terms, hessian


def _of_packed(
    weights: Tensor, hypothesis: Hypothesis, loss: Loss, by_feature: Tensor, y: Tensor
) -> Tensor:
    return loss(hypothesis.unpack(weights), by_feature.T, y)
