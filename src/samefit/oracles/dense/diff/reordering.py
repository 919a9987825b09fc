"""Search for the batches that a side really used, when no simple rule gives them."""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, permutations, product

import numpy as np

from samefit.hypothesis import Array
from samefit.oracles.dense.diff.trace import Trace, rounding_allowance
from samefit.oracles.dense.diff.window import Window
from samefit.oracles.dense.reference.descent import Descent

_MAX_POOL = 25_000  # The most batches to try for one step.
_SWAPPED_STEPS = 4  # Every order is tried of the batches from this many steps before the parting.
# A multiple of rounding. Among many candidates, one would match a fainter fault by chance.
_CLEAR = 30
_PROBE_ROWS, _PROBE_BATCH, _PROBE_DEPTH, _PROBE_STEPS = 6, 3, 2, 6


def find_order(window: Window, parted: int) -> str | None:
    """Describe the batches that the side really took, or return None if none reproduce it.

    `parted` is the first step after which it was seen to differ.
    """
    if window.strength < _CLEAR:
        return None
    return _other_batches(window) or _permuted(window.trace, parted) or _own_shuffle(window, parted)


def _other_batches(window: Window) -> str | None:
    """Test whether each step takes one of the study's batches, but not always its own."""
    problem, descent, moved = window.problem, window.first, []
    for start, _, step, weights in window.stretches():
        if step != start + 1:
            return None
        batches = range(1, problem.steps + 1)
        nearest = sorted(batches, key=lambda batch: abs(batch - step))[:_MAX_POOL]
        choices = ([problem.rows_of(batch)] for batch in nearest)
        found = _reproduce(window.trace, descent, weights, choices)
        if found is None:
            return None
        index, descent = found
        if index:  # The nearest batch, at index 0, is the step's own.
            moved.append(f"step {step:,} takes batch {nearest[index]:,}")
    return ", and ".join(moved[:2]) or None


def _permuted(trace: Trace, parted: int) -> str | None:
    """Test whether the side rearranges the batches that it is given.

    The order would then depend on how many it is given, so each prefix is searched on its own.
    """
    window = Window(trace, max(0, parted - _SWAPPED_STEPS), [parted, parted + 1])
    words = None
    for end, weights in window.seen.items():
        orders = list(permutations(range(window.anchor + 1, end + 1)))
        batches = (list(map(trace.problem.rows_of, order)) for order in orders)
        found = _reproduce(trace, window.first, weights, batches)
        if found is None:
            return None
        index, _ = found
        if index and not words:
            order = ", ".join(map(str, orders[index]))
            words = f"given {end:,} batches, it ends with them in the order {order}"
    return words


def _own_shuffle(window: Window, parted: int) -> str | None:
    """Test whether the side draws batches of its own.

    Its shuffle cannot be guessed, but on a probe of six rows every possible batch can be tried.
    """
    if (parted - 1) % window.problem.steps_per_epoch > 1:
        return None
    probe = window.trace.first_rows(_PROBE_ROWS, _PROBE_BATCH, _PROBE_STEPS)
    pool = list(map(np.array, combinations_with_replacement(range(_PROBE_ROWS), _PROBE_BATCH)))
    words = None
    with window.trace.on(probe) as trace:
        for step in range(1, _PROBE_STEPS + 1):
            anchor = 0 if step <= _PROBE_DEPTH else step - 1
            if words and anchor:
                break
            last = Window(trace, anchor, [step])
            given = [probe.rows_of(batch) for batch in range(anchor + 1, step + 1)]
            choices: list[Sequence[Array]] = [given, *product(pool, repeat=len(given))]
            found = _reproduce(trace, last.first, last.seen[step], choices) if last.seen else None
            if found is None:
                return None
            index, _ = found
            taken, asked = sorted(choices[index][-1].tolist()), sorted(given[-1].tolist())
            if not set(taken) <= set(asked):
                words = (
                    f"it draws batches of its own: on a probe of {_PROBE_ROWS} rows, step {step} "
                    f"is reproduced by rows {taken}, where {asked} were given"
                )
    return words


def _reproduce(
    trace: Trace, start: Descent, weights: Array, choices: Iterable[Sequence[Array]]
) -> tuple[int, Descent] | None:
    """Find the first choice of batches that leads from `start` to these weights.

    Returns its index and the descent after it, or None if no choice does.
    """
    for index, batches in enumerate(choices):
        descent = start.copy()
        for rows in batches:
            descent.step(rows)
        allowed = rounding_allowance(trace.dtype, len(batches), weights)
        if np.abs(descent.weights - weights).max() <= allowed:
            descent.weights = weights
            return index, descent
    return None
