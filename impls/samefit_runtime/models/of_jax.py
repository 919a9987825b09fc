"""Adapt a JAX model: `(apply, params)`, or a `flax.nnx.Module`."""

import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.worker.models import Arrays, Model, Restore, listed, place_of, remember_object
from samefit.worker.rounding import Rounding
from samefit.workload import Workload
from samefit_runtime.models import jax_twin
from samefit_runtime.on_jax import compile_events


class JaxArrays(Model):
    """What every model that computes with JAX shares, Keras's included."""

    def is_array(self, value: Any) -> bool:
        return isinstance(value, jax.Array | np.ndarray)

    def to_host(self, array: Any) -> Array:
        if _is_key(array):
            array = jax.random.key_data(array)
        values = np.asarray(array)
        return values.astype(np.float32) if values.dtype == jnp.bfloat16 else values

    def to_device(self, values: Array, like: Any) -> Any:
        if _is_key(like):
            return jax.random.wrap_key_data(jnp.array(values), impl=jax.random.key_impl(like))
        if not hasattr(like, "dtype"):  # Such as a count of steps that is still a Python number.
            return type(like)(values)
        if getattr(like, "weak_type", False) and not values.shape:
            return jnp.asarray(values.item())
        # A copy, as JAX may otherwise share the host's memory, and a step may donate it.
        return jax.device_put(np.array(values, like.dtype))

    def epsilon(self, array: Any) -> float:
        dtype = array.dtype if hasattr(array, "dtype") else jnp.result_type(array)
        return float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.floating) else 0.0

    def widened(self, rounding: Rounding) -> AbstractContextManager[object]:
        return jax_twin.widened(rounding)

    def wait(self, result: Any) -> None:
        jax.block_until_ready((result, self.held()))

    def held(self) -> Any:
        """Return a pytree of every array, at less cost than `arrays` has."""
        return self.arrays()

    def compilations(self) -> int:
        return compile_events.count()

    def device_memory(self) -> tuple[int, int] | None:
        used = jax.devices()[0].memory_stats()
        return (used["bytes_in_use"], used["peak_bytes_in_use"]) if used else None


class FunctionalModel(JaxArrays):
    """A pair `(apply, params)`, whose step returns the new weights and state."""

    def __init__(self, workload: Workload, batches: list[Any], device: str) -> None:
        super().__init__(workload, batches, device)
        apply, self._params = workload.model
        self._state = workload.state
        self._work = workload.step or apply

    def held(self) -> Any:
        return self._params, self._state

    def weights(self) -> dict[str, Any]:
        return _named(self._params, "params")

    def arrays(self) -> dict[str, Any]:
        return self.weights() | _named(self._state, "state")

    def load(self, arrays: Arrays) -> None:
        loaded = [
            self.to_device(arrays[name], leaf) if name in arrays else leaf
            for name, leaf in self.arrays().items()
        ]
        self._params, self._state = jax.tree.unflatten(jax.tree.structure(self.held()), loaded)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if not self.workload.step:
            return self._work(self._params, *args, **kwargs)
        returned = self._work(self._params, self._state, *args, **kwargs)
        if not (isinstance(returned, tuple | list) and len(returned) == 3):
            place = place_of(self.workload.step)
            raise CellError(f"the step must return `params, state, loss`{place}")
        self._params, self._state, loss = returned
        return loss

    def compile(self) -> None:
        self._work = jax.jit(self._work)


class NnxModel(JaxArrays):
    """A `flax.nnx.Module`, with its optimisers, metrics and `Rngs`."""

    def __init__(self, workload: Workload, batches: list[Any], device: str) -> None:
        from flax import nnx

        super().__init__(workload, batches, device)
        self._nodes = {"": workload.model}
        self._others = []
        for index, item in enumerate(listed(workload.state)):
            if isinstance(item, nnx.Pytree | nnx.Variable):
                self._nodes[f"state[{index}]"] = item
            else:
                self._others.append(item)
        self._variables: dict[str, Any] = {}
        for prefix, node in self._nodes.items():
            for path, each in nnx.iter_graph(node):
                is_new = isinstance(each, nnx.Variable) and not any(
                    each is known for known in self._variables.values()
                )
                if is_new and each.get_value() is not None:
                    self._variables[".".join(map(str, filter("".__ne__, [prefix, *path])))] = each
        self._work = workload.step or workload.model

    def weights(self) -> dict[str, Any]:
        return {name: each for name, each in self.arrays().items() if not name.startswith("state[")}

    def arrays(self) -> dict[str, Any]:
        return {name: each.get_value() for name, each in self._variables.items()}

    def load(self, arrays: Arrays) -> None:
        for name, variable in self._variables.items():
            if name in arrays:
                variable.set_value(self.to_device(arrays[name], variable.get_value()))

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self._work(*args, **kwargs)

    def compile(self) -> None:
        """Compile the step with `nnx.jit`, which lets it change only what is passed to it.

        So the model and the optimisers that it closes over are passed, and take their places.
        """
        from flax import nnx

        nodes, work = list(self._nodes.values()), self._work

        def with_nodes(traced: list[Any], *args: Any, **kwargs: Any) -> Any:
            replacements = dict(zip(map(id, nodes), traced, strict=True))
            return _with_replaced(work, replacements)(*args, **kwargs)

        self._work = partial(nnx.jit(with_nodes), nodes)

    @contextmanager
    def widened(self, rounding: Rounding) -> Iterator[None]:
        from flax.nnx.tracers import TraceState

        # nnx would take the twin for a transformation, inside which outer variables are locked.
        with (
            mock.patch.object(TraceState, "is_valid", return_value=True),
            super().widened(rounding),
        ):
            yield

    def remember_rest(self) -> list[Restore]:
        return [*super().remember_rest(), *map(remember_object, self._others)]


def _is_key(array: Any) -> bool:
    return isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _named(tree: Any, prefix: str) -> dict[str, Any]:
    """Return a pytree's leaves by name, as in `params.dense.kernel`."""
    paths = jax.tree_util.tree_leaves_with_path(tree)
    return {
        ".".join([prefix, *(str(key).strip("[].'") for key in path)]): leaf for path, leaf in paths
    }


def _with_replaced(value: Any, replacements: dict[int, Any]) -> Any:
    """Return a value, or a copy of a function, with some objects replaced, by their ids."""
    if id(value) in replacements:
        return replacements[id(value)]
    swap: Callable[[Any], Any] = partial(_with_replaced, replacements=replacements)
    if isinstance(value, partial):
        keywords = {key: swap(each) for key, each in value.keywords.items()}
        return partial(value.func, *map(swap, value.args), **keywords)
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, swap(value.__self__))
    if not isinstance(value, types.FunctionType) or "-packages/" in value.__code__.co_filename:
        return value
    cells = tuple(types.CellType() for _ in value.__closure__ or ())
    variables = {name: replacements.get(id(each), each) for name, each in value.__globals__.items()}
    copied = types.FunctionType(value.__code__, variables, None, value.__defaults__, cells)
    copied.__kwdefaults__ = value.__kwdefaults__
    replacements[id(value)] = copied  # First, as it may refer to itself.
    for cell, original in zip(cells, value.__closure__ or (), strict=True):
        cell.cell_contents = swap(original.cell_contents)
    return copied
