"""Recognise a side that computes in a narrower number format than it should.

Each framework rounds in places of its own, so no emulation need match it to the bit. But rounding
has a signature: as one row is scaled smoothly, the result of a step on it moves in small jumps,
like stairs.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.altered import Altered, Change
from samefit.oracles.dense.diff.trace import rounding_allowance
from samefit.oracles.dense.diff.window import Window
from samefit.oracles.dense.reference.network import residuals

# Significant bits, and how the rest are dropped: tensor cores may truncate.
_FORMATS = {
    "bfloat16": (8, np.rint),
    "float16 or TF32": (11, np.rint),
    "TF32": (11, np.trunc),
    "float32": (24, np.rint),
}
# The relative amounts by which the row is scaled. They are uneven, so that they do not line up with
# the stairs, and they span several of bfloat16's stairs.
_STRETCHES = 0.04 * (np.arange(12) * 0.618034 % 1)
_SMOOTH_DEGREE = 3
_LIKENESS = 8  # Rounding errors are random, so two sets of them agree only to such a factor.


def emulations(dtype: str) -> Iterator[tuple[str, str, Change]]:
    """Yield each way to round more coarsely than `dtype`: the format, where, and the change."""
    for name, rule in _FORMATS.items():
        if name != dtype:
            yield from ((name, *place) for place in _places(partial(_rounded, *rule)).items())


def _places(narrow: Callable[[Array], Array]) -> dict[str, Change]:
    """Return a change for each place where a fit might apply `narrow`, by its description."""
    forward = Change(inputs=narrow, operands=narrow)
    products = replace(
        forward,
        loss=lambda hypothesis, logits, y: narrow(residuals(hypothesis, narrow(logits), y)),
        gradient=lambda gradient, at: narrow(gradient),
    )
    return {
        "its inputs": Change(inputs=narrow),
        "the weights that it multiplies by": Change(operands=narrow),
        "its gradients": Change(gradient=products.gradient),
        "the weights that it keeps": Change(weights=lambda _, after: narrow(after)),
        "the factors of its matrix products": forward,
        "its matrix products": products,
        "everything": replace(products, weights=lambda _, after: narrow(after)),
    }


def _rounded(bits: int, to_whole: Callable[[Array], Array], values: Array) -> Array:
    """Round values to so many significant bits."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(to_whole(np.ldexp(fractions, bits)), exponents - bits)


def find_rounding(window: Window, parted: int) -> str | None:
    """Describe the narrower format that the side seems to compute in, or return None.

    A format matches if its emulation is about as rough as the side while one row is scaled, and
    strays about as far from the reference on the study.
    """
    problem, trace = window.problem, window.trace
    step = min(parted + 1, problem.steps)
    before = Window(trace, step - 1, []).first
    # The step's whole batch becomes one row, so that its rounding does not average out.
    row = max(
        problem.rows_of(step)[:20],
        key=lambda index: np.abs(before.gradient(problem.x[[index]], problem.y[[index]])).max(),
    )
    probe = replace(
        problem,
        x=np.vstack([problem.x, np.outer(1 + _STRETCHES, problem.x[row]).astype(trace.dtype)]),
        y=np.concatenate([problem.y, problem.y[[row] * len(_STRETCHES)]]),
        order=problem.order[: (step - 1) // problem.steps_per_epoch + 1].copy(),
    )
    before.problem = probe
    changes = list(emulations(trace.dtype))
    observed, emulated = [], []
    for new_row in range(len(problem.y), len(probe.y)):
        probe.rows_of(step)[:] = new_row
        with trace.on(probe) as probed:
            if (weights := probed.seen_after(step)) is None:
                return None
        exact = Altered(before, Change()).advance_to(step)
        observed.append([weights, weights - exact])
        emulated.append(
            [Altered(before, change).advance_to(step) - exact for *_, change in changes]
        )
    # Take the smoother of the weights and their gap from the reference, so that roughness which
    # the reference has too does not count.
    roughness = min(map(_roughness, np.swapaxes(observed, 0, 1)))
    if roughness < rounding_allowance(trace.dtype, 1, before.weights) / 2:
        return None

    plain, unlikeness = window.errors(Change()), {}
    for index, (name, place, change) in enumerate(changes):
        ratios = (
            roughness / _roughness(np.array(emulated)[:, index]),
            np.abs(plain).max() / np.abs(plain - window.errors(change)).max(),
        )
        if all(1 / _LIKENESS <= ratio <= _LIKENESS for ratio in ratios):
            unlikeness[name, place] = np.square(np.log(ratios)).sum()
    if not unlikeness:
        return None
    name, _ = min(unlikeness, key=unlikeness.__getitem__)
    return f"its steps carry rounding errors of the size that {name} makes"


def _roughness(errors: Array) -> np.float64:
    """Return the largest error that is left after fitting a polynomial in the row's scale."""
    powers = np.vander(_STRETCHES / _STRETCHES.max(), _SMOOTH_DEGREE + 1)
    return np.abs(errors - powers @ np.linalg.lstsq(powers, errors, rcond=None)[0]).max()
