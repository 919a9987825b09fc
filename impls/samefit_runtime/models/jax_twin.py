"""Compute each of JAX's primitives in float64, and round it to the dtype that was asked for.

This works below `grad` and `vmap`, and with `jit` turned off, so the user's code sees its usual
dtypes. Each primitive is compiled alone, which leaves the compiler nothing to fuse wrongly.
"""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax._src import core

from samefit.worker.rounding import TF32_EPSILON, Rounding

# These only make, move or choose values, so widening would change nothing.
_EXACT = re.compile(
    r"convert_element_type|bitcast_convert_type|reshape|broadcast_in_dim|transpose|squeeze|rev|pad"
    r"|(dynamic_)?(update_)?slice|gather|scatter|concatenate|split|stack|unstack|tile|select_n|clamp"
    r"|(reduce_(window_)?|arg)?(max|min)|neg|abs|sign|floor|ceil|round|sort|top_k|eq|ne|[lg][te]"
    r"|is_finite|copy|device_put|stage|stop_gradient|name|nextafter|reduce_precision|debug_.*"
    r"|optimization_barrier|sharding_constraint"
)
_SUMS = re.compile(r"dot_general|conv_general|sum|prod|scatter.add")
_RUNNING_SUMS = "reduce_sum", "scatter-add", "cumsum", "reduce_window_sum"  # In their own dtype.
_PRODUCTS = "dot_general", "conv_general_dilated"
_BITS = {2: jnp.int16, 4: jnp.int32, 8: jnp.int64}
# Optimising a lone primitive gains less than it costs.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}


@contextlib.contextmanager
def widened(rounding: Rounding) -> Iterator[None]:
    """Run eagerly and in float64 within the block, whatever the user's code has compiled."""
    with jax.disable_jit(), core.set_current_trace(_Widening(rounding)):
        yield


class _Widening(core.EvalTrace):
    """Intercepts every primitive that JAX would evaluate, for one run of the twin."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        name = primitive.name
        if _EXACT.fullmatch(name):
            return super().process_primitive(primitive, args, params)
        if name in _BODIES:
            with core.set_current_trace(self):
                return _BODIES[name](list(args), params)
        if not any(map(_is_float, args)):
            return super().process_primitive(primitive, args, params)
        try:
            result = self._compute(primitive, args, params)
        except Exception:
            # If the user's own call is at fault, this raises the error that they would see.
            result = super().process_primitive(primitive, args, params)
            self._rounding.not_widened.add(name)
        if self._rounding.watches_for_nan:
            floats = filter(_is_float, jax.tree.leaves(result))
            if any(np.isnan(np.asarray(each)).any() for each in floats):
                self._rounding.found_nan(name)
        return result

    def process_call(self, primitive: Any, function: Any, args: Any, params: Any, /) -> Any:
        return self._call(function, args)

    def process_custom_jvp_call(
        self, _: Any, function: Any, jvp: Any, args: Any, /, **__: Any
    ) -> Any:
        return self._call(function, args)

    def process_custom_vjp_call(
        self, _: Any, function: Any, forward: Any, backward: Any, args: Any, /, **__: Any
    ) -> Any:
        return self._call(function, args)

    def _call(self, function: Any, args: Any) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*args)

    def _compute(self, primitive: Any, args: Any, params: Any) -> Any:
        """Return a primitive's result, computed in float64. Raises if that cannot be done."""
        rounding, name = self._rounding, primitive.name
        if re.search("callback|ffi|pallas|custom", name):
            raise NotImplementedError
        is_sum = bool(_SUMS.search(name))
        terms = max(np.size(each) for each in args) if is_sum else 1
        if name == "reduce_sum" and jax.typeof(args[0]).dtype.itemsize == 2:
            terms = math.prod(np.shape(args[0])[axis] for axis in params["axes"])
        elif name in _RUNNING_SUMS and jax.typeof(args[0]).dtype.itemsize == 2:
            terms = 1  # Few terms meet in any one result.
        errors = np.zeros(len(args) + 2)
        if rounding.replay:
            errors[:2] = rounding.gain(terms), rounding.overshoot()
            for position, each in enumerate(args, start=2):
                if is_sum and _is_float(each):
                    errors[position] = self._error_of_terms(each, name, params, terms)
        kernel = _kernel(primitive, tuple(params.items()), is_sum)
        # Before float64 is on, as that changes what a Python number stands for.
        args = [
            each if isinstance(each, jax.Array) else np.asarray(each, jax.typeof(each).dtype)
            for each in args
        ]
        with jax.disable_jit(False), jax.enable_x64():
            result = kernel(errors, rounding.bit(), *args)
        rounding.widened += 1
        return result

    def _error_of_terms(self, given: Any, name: str, params: Any, terms: int) -> float:
        dtype = jax.typeof(given).dtype
        # On a GPU, JAX's products are in TF32 unless the code asks for more.
        is_product = name in _PRODUCTS and dtype == np.float32 and jax.default_backend() == "gpu"
        if is_product and "HIGHEST" not in str(params["precision"]):
            return self._rounding.gain() * TF32_EPSILON
        return self._rounding.gain(terms) * float(min(jnp.finfo(dtype).eps, 2.0**-23))


@cache
def _kernel(primitive: Any, settings: tuple[tuple[str, Any], ...], is_sum: bool) -> Any:
    """Return a compiled function that widens a primitive's inputs, applies it, and rounds.

    Its first arguments are the errors to add, which are all 0 in the exact run, and a bit's number.
    """
    params = dict(settings)
    wide_params = dict(params)
    if params.get("preferred_element_type") is not None:
        wide_params["preferred_element_type"] = np.dtype(np.float64)

    def apply(*args: Any) -> Any:
        if primitive.name == "scatter-add":  # Its settings hold a float32 addition.
            keys = "indices_are_sorted", "unique_indices", "mode"
            options = {key: params[key] for key in keys}
            return lax.scatter_add(*args, params["dimension_numbers"], **options)
        return primitive.bind(*args, **wide_params)

    def kernel(errors: Any, bit: Any, *args: Any) -> Any:
        asked = jax.eval_shape(lambda *args: primitive.bind(*args, **params), *args)
        wide = []
        for position, given in enumerate(args, start=2):
            value = given.astype(jnp.float64) if _is_float(given) else given
            if is_sum and _is_float(given):
                value = value * (1 + errors[position] * _signs(given, bit))
            wide.append(value)
        rounded = partial(_round, errors=errors, is_running_sum=primitive.name in _RUNNING_SUMS)
        return jax.tree.map(rounded, apply(*wide), asked)

    return jax.jit(kernel, compiler_options=None if is_sum else _QUICK_TO_COMPILE)


def _round(wide: Any, like: Any, errors: Any, is_running_sum: bool) -> Any:
    """Round a result to the dtype of `like`, with an error wherever it is not exact."""
    if _is_float(wide) and like.dtype != np.float64:
        info = jnp.finfo(like.dtype)
        # Not a cast there and back, which the compiler is allowed to leave out.
        missed = wide - lax.reduce_precision(wide, 11, info.nmant)
        missed = jnp.where(jnp.isfinite(missed), missed, 0)
        if like.dtype == np.float32 or is_running_sum:
            wide = wide * (1 + errors[0] * float(info.eps) * jnp.sign(missed))
        else:
            wide = wide + errors[1] * missed
    # A weak type takes the dtype of whatever it next meets, so it must stay one.
    return jax._src.lax.lax._convert_element_type(wide, like.dtype, like.weak_type)


def _signs(given: Any, bit: Any) -> Any:
    """Return -1, 0 or 1 for each element, from two of its low bits. Round numbers get 0."""
    integers = _BITS[given.dtype.itemsize]
    bits = lax.bitcast_convert_type(given, integers) >> bit.astype(integers)
    return (bits & 1) - ((bits >> 1) & 1)


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jax.typeof(value).dtype, jnp.floating)


def _evaluate(jaxpr: Any, args: Sequence[Any]) -> list[Any]:
    return core.eval_jaxpr(getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ()), *args)


def _scan(args: list[Any], params: Any) -> list[Any]:
    constants, carried, length = params["num_consts"], params["num_carry"], params["length"]
    carry, inputs = args[constants : constants + carried], args[constants + carried :]
    outputs = {}
    for turn in reversed(range(length)) if params["reverse"] else range(length):
        sliced = [lax.dynamic_index_in_dim(each, turn, keepdims=False) for each in inputs]
        results = _evaluate(params["jaxpr"], [*args[:constants], *carry, *sliced])
        carry, outputs[turn] = results[:carried], results[carried:]
    in_order = (outputs[turn] for turn in range(length))
    return [*carry, *map(jnp.stack, zip(*in_order, strict=True))]


def _while(args: list[Any], params: Any) -> list[Any]:
    first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = args[last:]
    while (goes_on := np.asarray(_evaluate(params["cond_jaxpr"], args[:first] + carry)[0])).any():
        results = _evaluate(params["body_jaxpr"], args[first:last] + carry)
        # Under `vmap` there is a condition for each element, and those that have stopped wait.
        carry = [
            jnp.where(
                goes_on.reshape(goes_on.shape + (1,) * (np.ndim(new) - goes_on.ndim)), new, old
            )
            for new, old in zip(results, carry, strict=True)
        ]
    return carry


# Primitives that hold other code, which is followed in Python.
_BODIES: dict[str, Callable[[list[Any], Any], list[Any]]] = {
    **dict.fromkeys(
        ("jit", "pjit", "checkpoint", "remat2"),
        lambda args, params: _evaluate(params["jaxpr"], args),
    ),
    "cond": lambda args, params: _evaluate(params["branches"][int(args[0])], args[1:]),
    "scan": _scan,
    "while": _while,
}
