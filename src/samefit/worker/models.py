"""Build a user's `Workload`, and give every framework's model one interface.

The subclasses of `Model` are in `samefit_runtime.models`, as they are particular to a framework.
"""

import copy
import pkgutil
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import fields, is_dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple

import numpy as np

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.worker.rounding import Rounding
from samefit.workload import Workload

Arrays = dict[str, Array]
Restore = Callable[[], object]

# How the names of results begin. The space keeps them apart from the names of weights.
LOSS, OUTPUT = "the loss", "the output"

# By the package that defines the model's class. Keras is first, as its models may be PyTorch's too.
_ADAPTERS = {
    "keras": "samefit_runtime.models.of_keras:adapt",
    "torch": "samefit_runtime.models.of_torch:TorchModel",
    "flax": "samefit_runtime.models.of_jax:NnxModel",
}
_FUNCTIONAL_ADAPTER = "samefit_runtime.models.of_jax:FunctionalModel"


class Traits(NamedTuple):
    """How a side's compiler rightly departs from eager code.

    Attributes:
        slack: The share of an update by which it may move that.
        draws_in_xla: Whether TensorFlow's random numbers come from XLA, whose generator is its own.
    """

    slack: float = 0.0
    draws_in_xla: bool = False


class Model:
    """A user's workload on one device, with its state laid open.

    Its state has two parts. The *arrays* have names, and can be copied to another process. The
    *rest* is counters, schedules and random generators, which each process keeps for itself.

    Attributes:
        batches: The arrays of the batches, on the host, by name.
        imitates: In the twin, the traits of the side that is being judged.
    """

    def __init__(self, workload: Workload, batches: list[Any], device: str) -> None:
        self.imitates = Traits()
        self.workload, self.device, self._nests = workload, device, batches
        self.batches: Arrays = {
            name: self.to_host(leaf)
            for name, leaf in leaves(batches, "batches")
            if self.is_array(leaf)
        }

    # What each framework supplies.

    def is_array(self, value: Any) -> bool:
        """Return whether a value is an array, of NumPy or of this framework."""
        raise NotImplementedError

    def to_host(self, array: Any) -> Array:
        """Return an array's values in NumPy, perhaps without copying. bfloat16 becomes float32."""
        raise NotImplementedError

    def to_device(self, values: Array, like: Any) -> Any:
        """Return a new array on the device, in place of `like`, which is part of a batch."""
        raise NotImplementedError

    def epsilon(self, array: Any) -> float:
        """Return the machine epsilon of an array's dtype, or 0 if it is not a float."""
        raise NotImplementedError

    def weights(self) -> dict[str, Any]:
        """Return the model's own arrays by name: its weights and buffers."""
        raise NotImplementedError

    def arrays(self) -> dict[str, Any]:
        """Return every array that a step may change. Those of `Workload.state` begin "state"."""
        raise NotImplementedError

    def load(self, arrays: Arrays) -> None:
        """Copy values into the arrays of these names. Unknown names are ignored."""
        raise NotImplementedError

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Do the work on one batch, and return the loss or the model's output."""
        raise NotImplementedError

    def compile(self) -> None:
        """Put later calls under the framework's own compiler, with its default settings."""
        raise NotImplementedError

    def widened(self, rounding: Rounding) -> AbstractContextManager[object]:
        """Return a context in which `call` computes each operation in float64."""
        raise NotImplementedError

    def wait(self, result: Any) -> None:
        """Return once the device has finished a result, and every update of the state."""

    def compilations(self) -> int:
        """Return a count that rises whenever the framework traces or compiles."""
        raise NotImplementedError

    def compile_cache(self) -> Literal["cold", "warm"] | None:
        """Return whether the code compiled since the last call was on disk, if it is kept there."""
        return None

    def device_memory(self) -> tuple[int, int] | None:
        """Return the bytes in use on the GPU, now and at their peak, if that is known."""
        return None

    def traits(self) -> Traits:
        """Return what the twin must know about the way in which this side has run."""
        return Traits()

    def draw_as_eager(self) -> None:
        """Make compiled code draw the same random numbers as the twin, if it would not."""

    def unlisted_state(self) -> str | None:
        """Name an object that the steps so far have changed, and that `state` lacks, if known."""
        return None

    def remember_rest(self) -> list[Restore]:
        """Return functions that put back all the state that is not in `arrays`."""
        generators = random.getstate(), np.random.get_state()
        return [
            lambda: random.setstate(generators[0]),
            lambda: np.random.set_state(generators[1]),
            *_remember_counters(self.workload.step),
        ]

    # What is the same for all of them.

    @property
    def steps(self) -> int:
        """How many batches there are."""
        return len(self._nests)

    @property
    def examples(self) -> int:
        """How many examples the batches hold, going by the first axis of each one's first array."""
        firsts = (next(iter(self.named_arrays(nest, "").values()), None) for nest in self._nests)
        return sum(first.shape[0] for first in firsts if first is not None and first.shape)

    def arrays_on_host(self) -> Arrays:
        """Return the values of `arrays` in NumPy, perhaps without copying."""
        return {name: self.to_host(array) for name, array in self.arrays().items()}

    def named_arrays(self, nest: Any, prefix: str) -> dict[str, Any]:
        """Return the arrays in a nest, by name."""
        return {name: leaf for name, leaf in leaves(nest, prefix) if self.is_array(leaf)}

    def batch(self, step: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Copy a batch to the device, and return it as positional arguments and keywords."""

        def on_device(name: str, leaf: Any) -> Any:
            return self.to_device(self.batches[name], leaf) if self.is_array(leaf) else leaf

        nest = _map_leaves(on_device, self._nests[step], f"batches[{step}]")
        if isinstance(nest, Mapping):
            return (), dict(nest)
        return (tuple(nest) if isinstance(nest, tuple | list) else (nest,)), {}

    def results(self, returned: Any) -> dict[str, Any]:
        """Return the arrays that a call returned, by name. Raises CellError if there are none."""
        name = OUTPUT if self.workload.step is None else LOSS
        found = {
            # A Python float has most likely been through float32, as `loss.item()` has.
            key: np.asarray(leaf, np.float32) if isinstance(leaf, float) else leaf
            for key, leaf in leaves(returned, name)
            if isinstance(leaf, float) or self.is_array(leaf)
        }
        if found:
            return found
        if self.workload.step is None:
            raise CellError(f"the model returned {_describe(returned)}, which holds no array")
        raise CellError(
            f"the step must return the loss, but returned {_describe(returned)}"
            + place_of(self.workload.step)
        )


def build(function: Callable[[], Any], *, steps: int, seed: int, device: str) -> Model:
    """Call a user's function, with every generator seeded, and adapt the workload that it returns.

    Raises CellError if that is not a workload of a known framework, or has no batches.
    """
    _seed_generators(seed)
    workload = function()
    if not isinstance(workload, Workload):
        raise CellError(
            f"the function must return a samefit.Workload, but returned {_describe(workload)}"
            + place_of(function)
        )
    if not (workload.step is None or callable(workload.step)):
        raise CellError(f"`step` must be a function, not {_describe(workload.step)}")
    adapter = pkgutil.resolve_name(_adapter_of(workload.model))
    try:
        stream = iter(workload.batches)
    except TypeError:
        raise CellError(f"`batches` must be iterable, not {_describe(workload.batches)}") from None
    # Copied one by one, as a generator may fill the same buffer for every batch.
    batches = [copy.deepcopy(batch) for batch in islice(stream, steps)]
    if not batches:
        raise CellError("`batches` yielded no batch" + place_of(function))
    model = adapter(workload, batches, device)
    # Again, so that what the steps draw does not depend on how much building the model drew.
    _seed_generators(seed + 1)
    return model


def leaves(nest: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield each value in a nest of tuples, lists, dicts and dataclasses, with its name."""
    if isinstance(nest, Mapping):
        for key, value in nest.items():
            yield from leaves(value, f"{name}.{key}")
    elif isinstance(nest, tuple | list):
        for index, value in enumerate(nest):
            yield from leaves(value, f"{name}[{index}]")
    elif is_dataclass(nest):
        yield from leaves({each.name: getattr(nest, each.name) for each in fields(nest)}, name)
    else:
        yield name, nest


def listed(state: Any) -> list[Any]:
    """Return `Workload.state` as a list. A user may give a lone optimiser without one."""
    return [] if state is None else list(state) if isinstance(state, list | tuple) else [state]


def remember_object(item: Any) -> Restore:
    """Return a function that puts a plain Python object in `state` back as it is now."""
    if isinstance(item, np.random.Generator):
        drawn = item.bit_generator.state
        return lambda: setattr(item.bit_generator, "state", drawn)
    if hasattr(item, "state_dict"):
        state = copy.deepcopy(item.state_dict())
        return lambda: item.load_state_dict(copy.deepcopy(state))
    if not (isinstance(item, list | dict) or hasattr(item, "__dict__")):
        raise CellError(f"`state` holds {_describe(item)}, which samefit cannot reset")
    held = item if isinstance(item, list | dict) else vars(item)
    contents = copy.copy(held)

    def restore() -> None:
        held.clear()
        (held.extend if isinstance(held, list) else held.update)(contents)

    return restore


def place_of(function: Any) -> str:
    """Return a line for an error message that says where a function is defined, if known."""
    code = getattr(function, "__code__", None)
    return f"\n  at {code.co_filename}:{code.co_firstlineno}" if code else ""


def _map_leaves(change: Callable[[str, Any], Any], nest: Any, name: str) -> Any:
    """Return a copy of a nest with each value changed. The names are those of `leaves`."""
    if isinstance(nest, Mapping):
        return {key: _map_leaves(change, value, f"{name}.{key}") for key, value in nest.items()}
    if isinstance(nest, tuple | list):
        items = [_map_leaves(change, value, f"{name}[{i}]") for i, value in enumerate(nest)]
        return getattr(nest, "_make", type(nest))(items)
    if is_dataclass(nest):
        changed = copy.copy(nest)
        for each in fields(nest):
            value = _map_leaves(change, getattr(nest, each.name), f"{name}.{each.name}")
            object.__setattr__(changed, each.name, value)
        return changed
    return change(name, nest)


def _remember_counters(step: Any) -> Iterator[Restore]:
    """Remember the numbers that a step keeps in `nonlocal` or `global` variables.

    A user could not list such a number in `state`, since that would pass only its value.
    """
    if not hasattr(step, "__code__"):
        return
    for cell in step.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
        if isinstance(value, int | float):
            yield partial(setattr, cell, "cell_contents", value)
    for name in step.__code__.co_names:
        if isinstance(value := step.__globals__.get(name), int | float):
            yield partial(step.__globals__.__setitem__, name, value)


def _seed_generators(seed: int) -> None:
    """Seed the global generators. Keras takes its seeds from Python's, and JAX has none."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
    if "tensorflow" in sys.modules:
        sys.modules["tensorflow"].random.set_seed(seed)


def _adapter_of(model: Any) -> str:
    if isinstance(model, tuple) and len(model) == 2 and callable(model[0]):
        return _FUNCTIONAL_ADAPTER
    modules = {kind.__module__ for kind in type(model).__mro__}
    if "flax.linen.module" in modules:
        raise CellError("a flax.linen module holds no weights; pass (module.apply, params)")
    packages = {module.partition(".")[0] for module in modules}
    for package, adapter in _ADAPTERS.items():
        if package in packages:
            return adapter
    raise CellError(
        "`model` must be a torch.nn.Module, a flax.nnx.Module, a keras.Model or (apply, params), "
        f"not {_describe(model)}"
    )


def _describe(value: Any) -> str:
    if isinstance(value, type):
        return f"the class {value.__name__} itself"
    return "None" if value is None else f"a value of type {type(value).__name__}"
