"""Compute each of TensorFlow's operations in float64, and round it to the dtype that was asked for.

This works below `GradientTape`, with `tf.function` turned off, so the user's code sees its usual
dtypes. Eager operations have a fast path in C++ and a slow one in Python, which they are sent down.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import core, execute
from tensorflow.python.framework import op_def_registry

from samefit.hypothesis import Array
from samefit.worker.rounding import TF32_EPSILON, Rounding, with_result_errors, with_term_errors

EPSILONS = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
# These only make, move or choose values, or add to a variable with a single rounding.
_EXACT = re.compile(
    r".*(Variable|Random|TensorList|Optional|Normal).*|Resource(Gather|Scatter).*|Cast|Bitcast"
    r"|Identity.?|Shape.?|Size|Rank|Reshape|Transpose|ExpandDims|Squeeze|Tile|Fill|.*Like|Pad.*"
    r"|(Strided)?Slice(Grad)?|Concat.*|Split.?|Pack|Unpack|Gather.*|Select.*|BroadcastTo|OneHot"
    r"|Reverse.*|Relu(Grad)?|(Arg)?M(ax|in)(imum)?|Neg|Abs|Sign|Floor|StopGradient|EnsureShape"
    r"|(Not|Less|Greater)?Equal|Less|Greater|Is(Finite|Nan|Inf)|Assert|ClipByValue|Range|TopK.*"
    r"|Tensor(Slice)?Dataset"
)
_SUMS = re.compile(r"MatMul|Conv|Sum|Mean|Einsum|Softmax|Norm|AvgPool|BiasAddGrad|Prod|L2Loss")
_RUNNING_SUMS = re.compile(r"BiasAddGrad|SegmentSum|^Sum")  # In their own dtype.
_FOREIGN = re.compile(r"PyFunc|PartitionedCall|Resource|^_")
_execute = execute.execute


@contextlib.contextmanager
def widened(rounding: Rounding, *, draws_in_xla: bool) -> Iterator[None]:
    """Run eagerly and in float64 within the block, whatever the user's code has compiled."""

    def run_operation(
        op_name: bytes, num_outputs: int, inputs: Any, attrs: Any, **rest: Any
    ) -> Any:
        if draws_in_xla and op_name.startswith(b"Stateless"):
            return _draw_in_xla(op_name.decode(), inputs, attrs)
        return _execute_widened(rounding, op_name, num_outputs, inputs, attrs, **rest)

    with (
        _functions_run(eagerly=True),
        mock.patch.object(pywrap_tfe, "TFE_Py_FastPathExecute", _refuse_fast_path),
        mock.patch.object(execute, "execute", run_operation),
    ):
        yield


@contextlib.contextmanager
def _functions_run(*, eagerly: bool) -> Iterator[None]:
    tf.config.run_functions_eagerly(eagerly)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(not eagerly)


def _draw_in_xla(name: str, inputs: Any, attrs: Any) -> list[Any]:
    """Run one random operation under XLA, which gives other numbers than TensorFlow's kernel."""
    with _functions_run(eagerly=False), mock.patch.object(execute, "execute", _execute):
        dtype = dict(zip(attrs[::2], attrs[1::2], strict=True)).get("dtype")
        return tf.nest.flatten(_compiled_draw(name, dtype)(*inputs))


@cache
def _compiled_draw(name: str, dtype: int | None) -> Any:
    keywords = [each.name for each in op_def_registry.get(name).input_arg]
    settings = {"dtype": dtype} if dtype else {}

    def draw(*inputs: Any) -> Any:
        return getattr(tf.raw_ops, name)(**dict(zip(keywords, inputs, strict=True)), **settings)

    return tf.function(draw, jit_compile=True, autograph=False)


def _refuse_fast_path(*_: object) -> None:
    raise core._FallbackException


def _execute_widened(
    rounding: Rounding, op_name: bytes, num_outputs: int, inputs: Any, attrs: Any, **context: Any
) -> Any:
    """Stand in for TensorFlow's `execute`, which runs one operation."""
    name = op_name.decode()
    as_written = partial(_execute, op_name, num_outputs, inputs, attrs, **context)
    if _EXACT.fullmatch(name) or not any(each.dtype.is_floating for each in inputs):
        return as_written()
    settings = dict(zip(attrs[::2], attrs[1::2], strict=True)) if attrs else {}
    if _FOREIGN.search(name) or not (settings.keys() & {"T", "Ta"}):
        rounding.not_widened.add(name)
        return as_written()
    dtype = next(each.dtype for each in inputs if each.dtype.is_floating)
    types = dict.fromkeys(settings.keys() & {"T", "Ta", "Tb", "Tout"}, tf.float64.as_datatype_enum)
    is_sum = bool(_SUMS.search(name))
    terms = max(each.shape.num_elements() for each in inputs) if is_sum else 1
    if rounding.replay and dtype.size == 2 and _RUNNING_SUMS.search(name):
        terms = max(1, terms // max(1, as_written()[0].shape.num_elements()))
    wide = [
        tf.constant(_widen(each, name, terms if is_sum else 0, rounding))
        if each.dtype.is_floating
        else each
        for each in inputs
    ]
    try:
        wide_attrs = tuple(part for pair in (settings | types).items() for part in pair)
        results = _execute(op_name, num_outputs, wide, wide_attrs, **context)
    except tf.errors.OpError:
        # If the user's own call is at fault, this raises the error that they would see.
        results = as_written()
        rounding.not_widened.add(name)
        return results
    rounding.widened += 1
    if rounding.watches_for_nan and any(np.isnan(each.numpy()).any() for each in results):
        rounding.found_nan(name)
    return [
        tf.constant(_round(each.numpy(), dtype, name, terms, rounding))
        if each.dtype.is_floating
        else each
        for each in results
    ]


def _widen(tensor: Any, name: str, terms: int, rounding: Rounding) -> Array:
    """Return an input in float64. In a replay, each of a sum's `terms` gets an error."""
    given = np.asarray(tensor.numpy())
    if not (terms and rounding.replay):
        return given.astype(np.float64)
    error = rounding.gain(terms) * min(EPSILONS[tensor.dtype.name], EPSILONS["float32"])
    if given.itemsize == 2 and _RUNNING_SUMS.search(name):
        error = rounding.running_gain(terms) * EPSILONS[tensor.dtype.name]
    may_use_tf32 = "GPU" in tensor.device and re.search("MatMul|Conv|Einsum", name)
    if may_use_tf32 and tf.config.experimental.tensor_float_32_execution_enabled():
        error = rounding.gain() * TF32_EPSILON
    return with_term_errors(given, error, rounding.bit())


def _round(wide: Array, dtype: Any, name: str, terms: int, rounding: Rounding) -> Array:
    """Round a result. In a replay, add an error wherever it was not exact."""
    with np.errstate(all="ignore"):
        nearest = np.asarray(wide, dtype.as_numpy_dtype)
        if not rounding.replay:
            return nearest
        moved = partial(with_result_errors, np.asarray(wide), nearest.astype(np.float64))
        if dtype != tf.float32:
            if not _RUNNING_SUMS.search(name):
                return np.asarray(moved(overshoot=rounding.overshoot()), nearest.dtype)
            terms = 1  # Its terms have had their errors.
        return np.asarray(moved(error=rounding.gain(terms) * EPSILONS[dtype.name]), nearest.dtype)
