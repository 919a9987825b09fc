"""How well some logits predict a response. Rows count by their weights."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from samefit.tables.arrays import Array
from samefit.tables.families import GAUSSIAN, probabilities, with_baseline
from samefit.tables.response import Response

_CALIBRATION_BINS = 10


def predicted_classes(logits: Array, threshold: float) -> Array:
    """Of two, the positive one if its probability is above the threshold; else the likeliest."""
    if len(logits) == 1:
        return (probabilities(logits)[1] > threshold).astype(int)
    return with_baseline(logits).argmax(axis=0)


def confusion(response: Response, logits: Array, threshold: float) -> Array:
    """By actual class, and then by predicted class."""
    predicted, classes = predicted_classes(logits, threshold), len(response.classes)
    return np.array([np.bincount(predicted, response.counts(it), classes) for it in range(classes)])


def auc(response: Response, logits: Array) -> float:
    """Of several classes, the mean of each one's against the rest."""
    if len(logits) == 1:
        return _area(logits[0], response.counts(1), response.counts(0))
    chances, everyone = probabilities(logits), response.weighted(np.ones(len(response.y)))
    counts = map(response.counts, range(len(chances)))
    return float(
        np.mean([_area(it, own, everyone - own) for it, own in zip(chances, counts, strict=True)])
    )


def _area(scores: Array, positives: Array, negatives: Array) -> float:
    """The chance that a positive outranks a negative. A tie counts half."""
    order = scores.argsort()
    scores = scores[order]
    ties = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
    positives, negatives = (
        np.add.reduceat(counts[order], ties) for counts in (positives, negatives)
    )
    return float(
        positives @ (negatives.cumsum() - negatives / 2) / (positives.sum() * negatives.sum())
    )


def summarise(response: Response, logits: Array, threshold: float) -> dict[str, float]:
    mean_deviance = response.deviance(logits) / response.total_weight
    if response.family is GAUSSIAN:
        return {"rmse": mean_deviance**0.5}
    counts = confusion(response, logits, threshold)
    return {
        "mean_deviance": mean_deviance,
        "accuracy": float(counts.trace() / counts.sum()),
        "auc": auc(response, logits),
    }


class Binned(NamedTuple):
    """The means in each bin, for one class or for a gaussian response. `x` is what was binned."""

    name: str
    x: list[float]
    fitted: list[float]
    observed: list[float]


def binned(
    response: Response, logits: Array, along: Array | None, bins: int = _CALIBRATION_BINS
) -> Iterator[Binned]:
    """Yield the means in bins of equal count, along a column or else along the fit itself."""
    weights = response.weighted(np.ones(len(response.y)))
    if response.family is GAUSSIAN:
        series = [(response.name, logits[0], response.weighted(response.y))]
    else:
        chances, skipped = probabilities(logits), len(logits) == 1
        series = [
            (name, chances[it], response.counts(it)) for it, name in enumerate(response.classes)
        ][skipped:]
    for name, fitted, observed in series:
        key = fitted if along is None else along
        # Equal keys share a bin, or the order of the rows would show as a trend.
        edges = np.unique(np.quantile(key, np.linspace(0, 1, bins, endpoint=False), method="lower"))
        places = np.searchsorted(edges, key, side="right") - 1
        totals = np.bincount(places, weights)
        sums = (np.bincount(places, it) for it in (key * weights, fitted * weights, observed))
        yield Binned(name, *np.divide(list(sums), totals).tolist())
