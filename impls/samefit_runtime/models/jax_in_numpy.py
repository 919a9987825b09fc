"""JAX's commonest primitives in NumPy, for the twin.

XLA takes tens of milliseconds to compile each primitive for each shape, which for a small array is
far longer than the work. These need no compiler, so they share none of its faults either.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samefit.hypothesis import Array


def _without_settings(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **_: function(*args)


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda array, axes, **_: function(array, axis=tuple(axes))


def _broadcast_in_dim(
    array: Array, shape: Sequence[int], broadcast_dimensions: Sequence[int], **_: Any
) -> Array:
    sizes = dict(zip(broadcast_dimensions, array.shape, strict=True))
    return np.broadcast_to(array.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _reshape(array: Array, new_sizes: Sequence[int], dimensions: Any, **_: Any) -> Array:
    return (array if dimensions is None else array.transpose(dimensions)).reshape(new_sizes)


def _slice(array: Array, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return array[tuple(map(slice, start_indices, limit_indices, strides or [1] * array.ndim))]


def _select_n(which: Array, *cases: Array) -> Array:
    return np.where(which, cases[1], cases[0]) if which.dtype == bool else np.choose(which, cases)


def _dot_general(left: Array, right: Array, dimension_numbers: Any, **_: Any) -> Array:
    """Multiply as stacks of matrices: (batch, kept, summed) by (batch, kept, summed)."""
    stacks, kept_sizes = [], []
    for array, summed, batch in zip((left, right), *dimension_numbers, strict=True):
        kept = [axis for axis in range(array.ndim) if axis not in (*summed, *batch)]
        sizes = [[array.shape[axis] for axis in axes] for axes in (batch, kept, summed)]
        stacks.append(array.transpose(*batch, *kept, *summed).reshape(*map(math.prod, sizes)))
        kept_sizes += sizes[1]
    return (stacks[0] @ stacks[1].swapaxes(1, 2)).reshape([*sizes[0], *kept_sizes])


def _divide(left: Array, right: Array) -> Array:
    """Divide as XLA does, which rounds a quotient of integers towards 0."""
    return (left - np.fmod(left, right)) // right if left.dtype.kind in "iu" else left / right


_POINTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "add_any"), np.add),
    **dict.fromkeys(("copy", "stop_gradient", "name"), np.asarray),
    **{name: getattr(np, name) for name in ("abs", "sign", "sqrt", "square", "sin", "cos", "tanh")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "floor", "ceil")},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "neg": np.negative,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "rsqrt": lambda array: 1 / np.sqrt(array),
    "logistic": lambda array: 1 / (1 + np.exp(-array)),
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "is_finite": np.isfinite,
    "select_n": _select_n,
}

# Each takes a primitive's arguments and settings. The caller casts the result to the right dtype.
PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: _without_settings(function) for name, function in _POINTWISE.items()},
    "integer_pow": lambda array, y: array**y,
    "convert_element_type": _without_settings(np.asarray),
    "reduce_sum": _reduction(np.sum),
    "reduce_max": _reduction(np.max),
    "reduce_min": _reduction(np.min),
    "argmax": lambda array, axes, **_: np.argmax(array, axes[0]),
    "dot_general": _dot_general,
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": _reshape,
    "slice": _slice,
    "transpose": lambda array, permutation: array.transpose(permutation),
    "squeeze": lambda array, dimensions: array.squeeze(tuple(dimensions)),
    "rev": lambda array, dimensions: np.flip(array, tuple(dimensions)),
    "concatenate": lambda *arrays, dimension: np.concatenate(arrays, dimension),
    "split": lambda array, sizes, axis: np.split(array, np.cumsum(sizes)[:-1], axis),
}
