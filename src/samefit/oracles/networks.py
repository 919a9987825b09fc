"""Define the built-in networks, such as `convnet`, and check that the frameworks agree on them.

Each framework's version is an ordinary `Workload`, with a float64 twin of its own. A twin cannot
show that the model is the one intended, but versions that were written apart can show each other.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from samefit.cell import Cell
from samefit.contract import Implementation
from samefit.hypothesis import Array
from samefit.oracles.protocol import Oracle
from samefit.oracles.twin import GROWTH, JudgedStep, TwinOracle, TwinSource
from samefit.records.run import Check, Verdict, within_limits
from samefit.workload import WorkloadRequest

SAME_LOSSES = "same-losses"
# Training amplifies rounding, so in the end even right versions part.
_MOST_COMPARED_STEPS = 20


class _Losses(NamedTuple):
    """The losses of a fit's first steps, and how far rounding may have moved each."""

    impl: str
    values: Array
    limits: Array


@dataclass(frozen=True, kw_only=True)
class NetworkSource(TwinSource):
    """A built-in network. `network` is the name of its function in each framework."""

    network: str
    summary: str
    scale: int = 1
    # By seed, of the first implementation whose every step passed.
    _first_losses: dict[int, _Losses] = field(default_factory=dict, init=False, compare=False)

    kind, options = "network", frozenset({"steps", "scale"})

    def oracle(self, cell: Cell, implementation: Implementation) -> Oracle:
        request = WorkloadRequest(self.steps, self.network, self.scale)
        return NetworkOracle(request, self._first_losses)

    def oracle_variant(self, cell: Cell, implementation: Implementation) -> Hashable:
        return cell.device, cell.impl

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        return replace(super().with_changes(changes), scale=changes.get("scale", self.scale))

    def changes_for(self, method: str) -> str:
        scale = "" if self.scale == 1 else f"scale={self.scale}"
        return f"{super().changes_for(method)} {scale}".strip()


class NetworkOracle(TwinOracle):
    """The twin of one framework's version, whose step returns its loss and its accuracy."""

    # Not the updates, as the frameworks keep other buffers beside their weights.
    terms = "first loss", "last loss"
    _limits: Array

    def __init__(self, workload: WorkloadRequest, first_losses: dict[int, _Losses]) -> None:
        super().__init__(workload)
        self._first_losses = first_losses

    def verdict_of(self, cell: Cell, steps: list[JudgedStep], fit: dict[str, Any]) -> Verdict:
        verdict = super().verdict_of(cell, steps, fit)
        verdict = replace(verdict, estimate=verdict.estimate[::2], tolerance=verdict.tolerance[::2])
        if verdict.failure:
            return verdict
        losses, accuracies = np.transpose(fit["scalars"])
        if len(steps) == len(losses):  # A later fit may have had only one step judged.
            self._limits = GROWTH * np.cumsum([step.arrays[step.result].limit for step in steps])
        compared = slice(_MOST_COMPARED_STEPS)
        ours = _Losses(cell.impl, losses[compared], self._limits[compared])
        first = self._first_losses.setdefault(cell.seed, ours)
        checks = (
            verdict.checks if first.impl == cell.impl else (*verdict.checks, _check(ours, first))
        )
        last_quarter = accuracies[len(accuracies) * 3 // 4 :]
        return replace(verdict, checks=checks, accuracy=float(last_quarter.mean()))


def _check(ours: _Losses, theirs: _Losses) -> Check:
    """Return the check of the first step at which two fits part, or else of the closest call."""
    excess = np.abs(ours.values - theirs.values) / np.maximum(ours.limits, theirs.limits)
    step = int(np.argmax(excess if (excess <= 1).all() else ~(excess <= 1)))
    detail = (
        f"at step {step + 1}, its loss is {ours.values[step]:.7g} and {theirs.impl}'s is "
        f"{theirs.values[step]:.7g}"
    )
    if not excess[step] <= 1:
        detail += ". Each agrees with its own twin, so one framework computes something else"
    return within_limits(SAME_LOSSES, detail, {"excess": float(excess[step])}, {"excess": 1})


MLP = NetworkSource(network="mlp", summary="Softmax on dense layers, by RMSprop in epochs")
CONVNET = NetworkSource(
    network="convnet", summary="Softmax on convolutions with batch normalisation, by momentum"
)
TRANSFORMER = NetworkSource(
    network="transformer", summary="Softmax on two blocks of attention, by AdamW"
)
LSTM = NetworkSource(network="lstm", summary="Softmax on an LSTM, by Adam")
