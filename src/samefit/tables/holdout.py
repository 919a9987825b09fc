"""Compare the plain model and a network on rows that neither was fitted to."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from samefit.errors import TableError, UsageError
from samefit.quantities import MAX_SEED, Number, real_number, whole_number
from samefit.tables import scores
from samefit.tables.arrays import Array
from samefit.tables.glm import find_optimum
from samefit.tables.network import Network, fit_network
from samefit.tables.response import Response
from samefit.tables.sample import MAX_COEFFICIENTS, Sample

_USUAL_SHARE = 0.2


@dataclass(frozen=True)
class Holdout:
    """`scores` is by model. `gain` is the network's saving in mean deviance."""

    rows: int
    seed: int
    l2: float
    scores: dict[str, dict[str, float]]
    gain: float | None = None
    gain_std_error: float | None = None


def compare_on_holdout(
    sample: Sample,
    hidden: Number | Iterable[Number] | None,
    holdout: Number | None,
    l2: float,
    threshold: float,
    seed: Number,
) -> tuple[Holdout | None, Network | None]:
    seed = whole_number("seed", seed, 0, MAX_SEED)
    layers = () if hidden is None else _layers(hidden)
    if layers and not l2:
        raise UsageError("a network needs an l2 above 0, or it has no finite optimum.")
    held = _held_out(sample.response, _USUAL_SHARE if holdout is None else holdout, seed)
    fitted, unseen = sample.take(~held), sample.take(held)
    try:
        plain = find_optimum(fitted, l2)
    except TableError as refusal:
        message = f"on the {len(fitted.x):,} rows that are not held out, {refusal}"
        raise TableError(message, refusal.cause, refusal.names) from None
    network = fit_network(fitted, plain.design, layers, l2, seed) if layers else None
    if not held.any():
        return None, network
    logits = {"plain": plain.logits_at(unseen.x)} | (
        {"network": network.logits(unseen.x)} if network else {}
    )
    found = {name: scores.summarise(unseen.response, it, threshold) for name, it in logits.items()}
    if not network:
        return Holdout(len(unseen.x), seed, l2, found), None
    response = unseen.response
    gains = np.subtract(*(response.family.deviances(it, response.y) for it in logits.values()))
    gain = float(np.average(gains, weights=response.weights))
    error = float(np.linalg.norm(response.weighted(gains - gain)) / response.total_weight)
    return Holdout(len(unseen.x), seed, l2, found, gain, error), network


def _layers(hidden: Number | Iterable[Number]) -> tuple[int, ...]:
    listed = hidden.split(",") if isinstance(hidden, str) else hidden
    widths = list(listed) if isinstance(listed, Iterable) else [listed]
    return tuple(
        whole_number("each hidden layer", it, 1, MAX_COEFFICIENTS) for it in widths or [""]
    )


def _held_out(response: Response, holdout: Number, seed: int) -> Array:
    """A share or a count of the rows, taken evenly from each class, which keeps a row to fit."""
    rows = len(response.y)
    asked = real_number("holdout", holdout, 0, rows - 1)
    count = (
        whole_number("holdout", holdout, 1, rows - 1) if asked >= 1 else int(np.ceil(asked * rows))
    )
    order = np.random.RandomState(seed).permutation(rows)
    order = order[np.argsort(response.y[order], kind="stable")]
    held = np.zeros(rows, bool)
    held[order[((np.arange(count) + 0.5) * rows / max(count, 1)).astype(int)]] = True
    lost = [
        name for it, name in enumerate(response.classes) if not response.counts(it)[~held].any()
    ]
    if lost or held.all():
        left = f"no row of {lost[0]}" if lost else "no row"
        raise TableError(
            f"holding out {count:,} rows leaves {left} to fit.", "too few rows", [response.name]
        )
    return held
