"""Compute each of JAX's primitives in float64, and round it to the dtype that was asked for.

This works below `grad` and `vmap`, and follows jitted code one equation at a time, so the user's
code sees its usual dtypes. A primitive runs in NumPy if it can and its arrays are small. Otherwise
it is compiled alone, which leaves the compiler nothing to fuse wrongly.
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
from jax import api_util, lax
from jax._src import config, core

from samefit.errors import NotApplicableError
from samefit.worker.rounding import TF32_EPSILON, Rounding, with_result_errors, with_term_errors
from samefit_runtime.models import jax_in_numpy

# These only make, move or choose values, so widening would change nothing.
_EXACT = re.compile(
    r"convert_element_type|bitcast_convert_type|reshape|broadcast_in_dim|transpose|squeeze|rev|pad"
    r"|(dynamic_)?(update_)?slice|gather|scatter|concatenate|split|stack|unstack|tile|select_n|clamp"
    r"|(reduce_(window_)?|arg)?(max|min)|neg|abs|sign|floor|ceil|round|sort|top_k|eq|ne|[lg][te]"
    r"|is_finite|copy|device_put|stage|stop_gradient|name|nextafter|reduce_precision|debug_.*"
    r"|optimization_barrier|sharding_constraint"
)
_SUMS = re.compile(r"dot_general|conv_general|sum|prod|scatter.add")
_FOREIGN = re.compile("callback|ffi|pallas|custom")
_RUNNING_SUMS = "reduce_sum", "scatter-add", "cumsum", "reduce_window_sum"  # In their own dtype.
_PRODUCTS = "dot_general", "conv_general_dilated"
_EPSILONS = {
    np.dtype(dtype): float(jnp.finfo(dtype).eps)
    for dtype in (jnp.float64, jnp.float32, jnp.float16, jnp.bfloat16)
}
_MOST_ELEMENTS_IN_NUMPY = 2**18
# Optimising a lone primitive gains less than it costs.
_QUICK_TO_COMPILE = {"xla_backend_optimization_level": 0}

Values = list[Any]  # Arrays of NumPy or of JAX.


@contextlib.contextmanager
def widened(rounding: Rounding) -> Iterator[None]:
    """Compute in float64 within the block, whatever the user's code has compiled."""
    if not hasattr(core, "set_current_trace"):
        raise NotApplicableError(
            f"the float64 twin needs JAX 0.4.36 or later, not {jax.__version__}. In a comparison, "
            "only the base needs that"
        )
    with core.set_current_trace(_Widening(rounding)), np.errstate(all="ignore"):
        yield


class _Widening(core.EvalTrace):
    """Intercepts every primitive that JAX would evaluate, for one run of the twin."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding
        self._places: list[Any] = []  # Where each equation in progress was traced, outermost first.

    def process_primitive(self, primitive: Any, args: Any, params: Any, /) -> Any:
        given = list(map(api_util.shaped_abstractify, args))
        types, _ = primitive.abstract_eval(*given, **params)
        types = types if primitive.multiple_results else [types]
        results = self._apply(primitive, list(map(_as_array, args, given)), params, types)
        results = list(map(_as_jax_array, results, types))
        return results if primitive.multiple_results else results[0]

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

    def evaluate(self, code: Any, args: Sequence[Any]) -> Values:
        """Return the results of a jaxpr, with or without constants."""
        jaxpr = getattr(code, "jaxpr", code)
        given = [*getattr(code, "consts", ()), *args]
        variables = zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True)
        values = {variable: _as_array(value, variable.aval) for variable, value in variables}

        def read(atom: Any) -> Any:
            is_literal = isinstance(atom, core.Literal)
            return _as_array(atom.val, atom.aval) if is_literal else values[atom]

        last_used = _last_used(jaxpr)
        for equation in jaxpr.eqns:
            args, types = list(map(read, equation.invars)), [each.aval for each in equation.outvars]
            self._places.append(equation.source_info.traceback)
            results = self._apply(equation.primitive, args, equation.params, types)
            self._places.pop()
            values.update(zip(equation.outvars, results, strict=True))
            core.clean_up_dead_vars(equation, values, last_used)
        return list(map(read, jaxpr.outvars))

    def _call(self, function: Any, args: Any) -> Any:
        with core.set_current_trace(self):
            return function.call_wrapped(*args)

    def _apply(self, primitive: Any, args: Values, params: Any, types: Sequence[Any]) -> Values:
        """Return a primitive's results, which have these abstract `types`."""
        name, rounding = primitive.name, self._rounding
        if name in _BODIES:
            return _BODIES[name](self.evaluate, args, params)
        if _EXACT.fullmatch(name) or not any(map(_is_float, args)):
            if not _suits_numpy(name, args, types):
                return _as_written(primitive, args, params)
            return _cast(jax_in_numpy.PRIMITIVES[name](*map(np.asarray, args), **params), types)
        try:
            results = self._compute(primitive, args, params, types)
            rounding.widened += 1
        except Exception:
            # If the user's own call is at fault, this raises the error that they would see.
            results = _as_written(primitive, args, params)
            rounding.not_widened.add(name)
        if rounding.watches_for_nan and any(
            np.isnan(np.asarray(each)).any() for each in filter(_is_float, results)
        ):
            frames = (each for place in self._places if place for each in place.frames[::-1])
            rounding.found_nan(name, [(each.file_name, each.line_num) for each in frames])
        return results

    def _compute(self, primitive: Any, args: Values, params: Any, types: Sequence[Any]) -> Values:
        """Return a primitive's results, computed in float64. Raises if that cannot be done."""
        name = primitive.name
        if _FOREIGN.search(name):
            raise NotImplementedError
        errors = self._draw_errors(name, args, params) if self._rounding.replay else None
        dtypes, bit = tuple(each.dtype for each in types), self._rounding.bit()
        if _suits_numpy(name, args, types):
            function = partial(jax_in_numpy.PRIMITIVES[name], **params)
            return _in_float64(function, name, dtypes, errors, bit, *map(np.asarray, args))
        # Errors of 0, so that the exact run and the replays share their compiled code.
        errors = np.zeros(len(args) + 2) if errors is None else errors
        with config.enable_x64(True):
            return _kernel(primitive, tuple(params.items()), dtypes)(errors, bit, *args)

    def _draw_errors(self, name: str, args: Values, params: Any) -> Any:
        """Return the gain and overshoot of a result, and then the error of each input's terms."""
        rounding, is_sum = self._rounding, _SUMS.search(name)
        terms = max(each.size for each in args) if is_sum else 1
        if name == "reduce_sum" and args[0].dtype.itemsize == 2:
            terms = math.prod(args[0].shape[axis] for axis in params["axes"])
            in_terms = rounding.running_gain(terms) * _EPSILONS[args[0].dtype]
            return np.array([rounding.gain(), 0, in_terms])
        if name in _RUNNING_SUMS and args[0].dtype.itemsize == 2:
            terms = 1  # Few terms meet in any one result.
        errors = [rounding.gain(terms), rounding.overshoot()]
        for given in args:
            if not (is_sum and _is_float(given)):
                errors.append(0)
            elif _uses_tf32(given, name, params):
                errors.append(rounding.gain() * TF32_EPSILON)
            else:
                errors.append(rounding.gain(terms) * min(_EPSILONS[given.dtype], 2.0**-23))
        return np.array(errors)


def _in_float64(
    function: Callable[..., Any],
    name: str,
    dtypes: Sequence[Any],
    errors: Any,
    bit: Any,
    *args: Any,
) -> Values:
    """Widen a primitive's inputs, apply it, and round its results, in NumPy or under `jit`."""
    has_term_errors = errors is not None and _SUMS.search(name)
    wide = [
        each if not _is_float(each)
        else with_term_errors(each, errors[position], bit) if has_term_errors
        else each.astype(np.float64)
        for position, each in enumerate(args, start=2)
    ]  # fmt: skip
    results = []
    for result, dtype in zip(_listed(function(*wide)), dtypes, strict=True):
        if errors is not None and dtype in _EPSILONS and dtype != np.float64:
            if isinstance(result, jax.Array):
                # Not a cast there and back, which the compiler is allowed to leave out.
                nearest = lax.reduce_precision(result, 11, jnp.finfo(dtype).nmant)
            else:
                nearest = result.astype(dtype).astype(np.float64)
            if dtype == np.float32 or name in _RUNNING_SUMS:
                result = with_result_errors(result, nearest, error=errors[0] * _EPSILONS[dtype])
            else:
                result = with_result_errors(result, nearest, overshoot=errors[1])
        results.append(result.astype(dtype))
    return results


@cache
def _kernel(primitive: Any, settings: tuple[tuple[str, Any], ...], dtypes: Sequence[Any]) -> Any:
    """Return `_in_float64` for one primitive, compiled."""
    name, params = primitive.name, dict(settings)
    if params.get("preferred_element_type") is not None:
        params["preferred_element_type"] = np.dtype(np.float64)
    if "precision" in params:  # It may name an algorithm that narrows its inputs again.
        params["precision"] = None

    def apply(*args: Any) -> Any:
        if name == "scatter-add":  # Its settings hold a float32 addition.
            keys = "indices_are_sorted", "unique_indices", "mode"
            options = {key: params[key] for key in keys}
            return lax.scatter_add(*args, params["dimension_numbers"], **options)
        return primitive.bind(*args, **params)

    options = None if _SUMS.search(name) else _QUICK_TO_COMPILE
    return jax.jit(partial(_in_float64, apply, name, dtypes), compiler_options=options)


def _as_written(primitive: Any, args: Values, params: Any) -> Values:
    """Return a primitive's results as JAX computes them."""
    bound = primitive.get_bind_params(params)
    functions, params = bound if isinstance(bound, tuple) else ((), bound)  # Older JAX's form.
    return _listed(primitive.bind(*functions, *args, **params))


def _suits_numpy(name: str, args: Values, types: Sequence[Any]) -> bool:
    if name not in jax_in_numpy.PRIMITIVES:
        return False
    # NumPy and XLA differ on a float that is beyond an integer's range.
    if name == "convert_element_type" and _is_float(args[0]) and not _is_float(types[0]):
        return False
    # Random keys have a dtype of their own.
    return all(
        isinstance(each.dtype, np.dtype) and 0 < each.size <= _MOST_ELEMENTS_IN_NUMPY
        for each in (*args, *types)
    )


def _uses_tf32(given: Any, name: str, params: Any) -> bool:
    """Return whether this is a product on a GPU, which is in TF32 unless the code asks for more."""
    is_product = name in _PRODUCTS and given.dtype == np.float32 and jax.default_backend() == "gpu"
    return is_product and "HIGHEST" not in str(params["precision"])


def _is_float(value: Any) -> bool:
    return _is_float_dtype(getattr(value, "dtype", bool))  # A token has no dtype.


@cache
def _is_float_dtype(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _listed(results: Any) -> Values:
    return list(results) if isinstance(results, list | tuple) else [results]


def _cast(results: Any, types: Sequence[Any]) -> Values:
    pairs = zip(_listed(results), types, strict=True)
    return [np.asarray(each, like.dtype) for each, like in pairs]


def _as_array(value: Any, like: Any) -> Any:
    """Return a value as an array of its abstract type, if it is a Python or NumPy one."""
    is_on_host = isinstance(value, int | float | complex | np.generic | np.ndarray)
    return np.asarray(value, like.dtype) if is_on_host else value


def _as_jax_array(value: Any, like: Any) -> Any:
    """Return a result as the user's code expects it."""
    if isinstance(value, np.generic | np.ndarray) and value.dtype != jax.dtypes.float0:
        value = jax.device_put(value)
    if getattr(value, "weak_type", False) != getattr(like, "weak_type", False):
        # A weak type takes the dtype of whatever it next meets, so it must stay one.
        return jax._src.lax.lax._convert_element_type(value, like.dtype, like.weak_type)
    return value


_last_used = jax._src.util.weakref_lru_cache(core.last_used)
Evaluate = Callable[[Any, Values], Values]


def _scan(evaluate: Evaluate, args: Values, params: Any) -> Values:
    constants, carried, length = params["num_consts"], params["num_carry"], params["length"]
    carry, inputs = args[constants : constants + carried], args[constants + carried :]
    outputs = {}
    for turn in reversed(range(length)) if params["reverse"] else range(length):
        sliced = [each[turn] for each in inputs]
        results = evaluate(params["jaxpr"], [*args[:constants], *carry, *sliced])
        carry, outputs[turn] = results[:carried], results[carried:]
    in_order = zip(*(outputs[turn] for turn in range(length)), strict=True)
    return [*carry, *((jnp if isinstance(e[0], jax.Array) else np).stack(e) for e in in_order)]


def _while(evaluate: Evaluate, args: Values, params: Any) -> Values:
    first, last = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
    carry = args[last:]
    while (goes_on := np.asarray(evaluate(params["cond_jaxpr"], args[:first] + carry)[0])).any():
        results = evaluate(params["body_jaxpr"], args[first:last] + carry)
        if not goes_on.all():
            # Under `vmap` there is a condition for each element, and those that have stopped wait.
            results = [
                jnp.where(np.expand_dims(goes_on, tuple(range(goes_on.ndim, new.ndim))), new, old)
                for new, old in zip(results, carry, strict=True)
            ]
        carry = results
    return carry


# Primitives that hold other code, which is followed in Python.
_BODIES: dict[str, Callable[[Evaluate, Values, Any], Values]] = {
    **dict.fromkeys(
        ("jit", "pjit", "checkpoint", "remat2"),
        lambda evaluate, args, params: evaluate(params["jaxpr"], args),
    ),
    **dict.fromkeys(
        ("closed_call", "core_call", "custom_jvp_call", "custom_vjp_call"),
        lambda evaluate, args, params: evaluate(params["call_jaxpr"], args),
    ),
    "custom_vjp_call_jaxpr": lambda evaluate, args, params: evaluate(params["fun_jaxpr"], args),
    "cond": lambda evaluate, args, params: evaluate(params["branches"][int(args[0])], args[1:]),
    "scan": _scan,
    "while": _while,
}
