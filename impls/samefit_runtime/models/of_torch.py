"""Adapt a `torch.nn.Module`, with its optimisers and schedulers."""

import copy
import gc
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib import import_module
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.worker.models import Arrays, Model, Restore, Traits, listed, remember_object
from samefit.worker.rounding import Rounding
from samefit.workload import Workload
from samefit_runtime.models import torch_twin
from samefit_runtime.on_torch import dynamo_graphs

# A compiled optimiser works out 1 - beta ** step in float32, and an eager one in float64.
_COMPILED_SLACK = 1e-4


class TorchArrays(Model):
    """What every model that computes with PyTorch shares, Keras's included."""

    _lookups = 0, 0  # Inductor's hits and misses in its cache, when they were last read.

    @property
    def torch_device(self) -> str:
        """PyTorch's name for the device."""
        return "cuda" if self.device == "gpu" else "cpu"

    def is_array(self, value: Any) -> bool:
        return isinstance(value, Tensor | np.ndarray)

    def to_host(self, array: Any) -> Array:
        if not isinstance(array, Tensor):
            return np.asarray(array)
        dense = array.detach().to_dense().cpu()
        return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()

    def to_device(self, values: Array, like: Any) -> Tensor:
        tensor = torch.from_numpy(values.copy())
        if isinstance(like, Tensor):  # This keeps its dtype and memory format.
            placed = torch.empty_like(like, device=self.torch_device).copy_(tensor)
            return placed.requires_grad_(like.requires_grad)
        # NumPy's floats are float64 by habit, which a model of any other dtype would refuse.
        dtypes = {getattr(weight, "dtype", None) for weight in self.weights().values()}
        is_too_wide = tensor.dtype == torch.float64 and torch.float64 not in dtypes
        return (tensor.float() if is_too_wide else tensor).to(self.torch_device)

    def epsilon(self, array: Any) -> float:
        tensor = torch.as_tensor(array)
        return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0

    def widened(self, rounding: Rounding) -> AbstractContextManager[object]:
        return torch_twin.widened(rounding)

    def wait(self, result: Any) -> None:
        if self.device == "gpu":
            torch.cuda.synchronize()

    def compilations(self) -> int:
        return dynamo_graphs()

    def compile_cache(self) -> Literal["cold", "warm"] | None:
        dynamo = sys.modules.get("torch._dynamo.utils")
        lookups = dynamo.counters["inductor"] if dynamo else Counter()
        hits, misses = (lookups[f"fxgraph_cache_{each}"] for each in ("hit", "miss"))
        earlier, self._lookups = self._lookups, (hits, misses)
        return "cold" if misses > earlier[1] else "warm" if hits > earlier[0] else None

    def device_memory(self) -> tuple[int, int] | None:
        if self.device != "gpu":
            return None
        return torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()

    def traits(self) -> Traits:
        return Traits(slack=_COMPILED_SLACK if self.compilations() else 0.0)

    def draw_as_eager(self) -> None:
        # Only random operations are affected. Inductor's own generator draws other dropout masks.
        import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]

    def remember_rest(self) -> list[Restore]:
        restores = super().remember_rest()
        restores.append(partial(torch.set_rng_state, torch.get_rng_state()))
        if self.device == "gpu":
            restores.append(partial(torch.cuda.set_rng_state, torch.cuda.get_rng_state()))
        return restores


class TorchModel(TorchArrays):
    """A `torch.nn.Module`. Its arrays include gradients, which may be summed over several steps."""

    def __init__(self, workload: Workload, batches: list[Any], device: str) -> None:
        super().__init__(workload, batches, device)
        self._state = {f"state[{i}]": item for i, item in enumerate(listed(workload.state))}
        for module in (workload.model, *self._listed(nn.Module).values()):
            module.to(self.torch_device)
        for optimiser in self._listed(Optimizer).values():
            _make_state(optimiser)
        self._work: Callable[..., Any] = workload.step or self._forward
        # An optimiser may make arrays at any step, so `load` must be able to make them too.
        self._seen: dict[str, tuple[dict[str, Any], str, torch.dtype, torch.device]] = {}
        self._stepped: dict[int, Optimizer] = {}

    def weights(self) -> dict[str, Tensor]:
        return _tensors_of(self.workload.model)

    def arrays(self) -> dict[str, Tensor]:
        lasting = self._lasting_tensors()
        gradients = {
            f"{name}.grad": tensor.grad
            for name, tensor in lasting.items()
            if tensor.is_leaf and tensor.grad is not None
        }
        moments = {}
        for name, entries, key in self._optimiser_entries(lasting):
            if isinstance(tensor := entries[key], Tensor):
                moments[name] = tensor
                self._seen[name] = entries, key, tensor.dtype, tensor.device
        return lasting | gradients | moments

    @torch.no_grad()
    def load(self, arrays: Arrays) -> None:
        def tensor_of(name: str) -> Tensor:
            with warnings.catch_warnings(action="ignore"):  # It is read-only, and is only read.
                return torch.from_numpy(arrays[name])

        for name, tensor in self._lasting_tensors().items():
            if name in arrays:
                tensor.copy_(tensor_of(name))
            if tensor.is_leaf:
                gradient = f"{name}.grad"
                has_one = gradient in arrays and tensor.requires_grad
                is_sparse = tensor.grad is not None and tensor.grad.is_sparse
                tensor.grad = (
                    torch.empty_like(tensor).copy_(tensor_of(gradient)) if has_one else None
                )
                if is_sparse and tensor.grad is not None:
                    tensor.grad = tensor.grad.to_sparse(1)
        self.arrays()
        for name, (entries, key, dtype, device) in self._seen.items():
            if name not in arrays:
                entries.pop(key, None)
            elif key in entries:
                entries[key].copy_(tensor_of(name))
            else:
                entries[key] = tensor_of(name).to(device, dtype, copy=True)

    def call(self, *args: Any, **kwargs: Any) -> Any:
        returned = self._work(*args, **kwargs)
        return returned.detach() if isinstance(returned, Tensor) else returned

    def compile(self) -> None:
        self._work = torch.compile(self._work)

    @contextmanager
    def widened(self, rounding: Rounding) -> Iterator[None]:
        def note(optimiser: Optimizer, *_: object) -> None:
            self._stepped[id(optimiser)] = optimiser

        with register_optimizer_step_pre_hook(note), super().widened(rounding):
            yield

    def unlisted_state(self) -> str | None:
        optimisers = self._listed(Optimizer).values()
        for optimiser in self._stepped.values():
            if optimiser not in optimisers and optimiser.state:
                return f"its {type(optimiser).__name__} optimiser"
        known = [*self._listed(LRScheduler).values()]
        known += [inner for outer in known for inner in getattr(outer, "_schedulers", ())]
        for each in gc.get_objects():
            # Not `isinstance`, which would ask lazy proxies for their class.
            is_scheduler = issubclass(type(each), LRScheduler) and each not in known
            if is_scheduler and id(each.optimizer) in self._stepped and each.last_epoch > 0:
                return f"its {type(each).__name__} scheduler"
        return None

    def remember_rest(self) -> list[Restore]:
        restores = super().remember_rest()
        for item in self._state.values():
            if isinstance(item, Optimizer):
                restores.append(_remember_settings(item))
            elif isinstance(item, torch.Generator):
                restores.append(partial(item.set_state, item.get_state()))
            elif not isinstance(item, nn.Module | Tensor):
                restores.append(remember_object(item))
        return restores

    def _forward(self, *args: Any, **kwargs: Any) -> Any:
        with torch.no_grad():
            return self.workload.model(*args, **kwargs)

    def _listed(self, kind: type) -> dict[str, Any]:
        """Return the items of `state` that are of some class, by name."""
        return {name: item for name, item in self._state.items() if isinstance(item, kind)}

    def _lasting_tensors(self) -> dict[str, Tensor]:
        """Return the tensors that exist from the start: the model's, and any others in `state`."""
        tensors = self.weights() | self._listed(Tensor)
        for prefix, module in self._listed(nn.Module).items():
            tensors |= {f"{prefix}.{name}": each for name, each in _tensors_of(module).items()}
        return tensors

    def _optimiser_entries(
        self, lasting: dict[str, Tensor]
    ) -> Iterator[tuple[str, dict[str, Any], str]]:
        """Yield the name of each entry in an optimiser's state, its dict, and its key there."""
        names = {id(tensor): name for name, tensor in lasting.items()}
        for prefix, optimiser in self._listed(Optimizer).items():
            for weight, entries in optimiser.state.items():
                if id(weight) not in names:
                    raise CellError(
                        f"{prefix} trains a tensor of shape {tuple(weight.shape)} that is not the "
                        "model's; add it, or its module, to `state`"
                    )
                for key in entries:
                    yield f"{prefix}.{names[id(weight)]}.{key}", entries, key


def _tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's weights and buffers, named as they are when it is not compiled."""
    named = *module.named_parameters(), *module.named_buffers()
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in named}


def _make_state(optimiser: Optimizer) -> None:
    """Have one of PyTorch's optimisers make its arrays now, as it would at its first step.

    They can then be reset in place. A compiled optimiser compiles again whenever they are missing.
    """
    initialise: Any = getattr(optimiser, "_init_group", None)
    if not getattr(initialise, "__module__", "").startswith("torch.optim"):
        return
    for group in optimiser.param_groups:
        weights = [each for each in group["params"] if each.requires_grad and each.grad is None]
        for weight in weights:
            weight.grad = torch.empty_like(weight)
        # Its other arguments are lists for it to fill.
        initialise(group, *([] for _ in list(inspect.signature(initialise).parameters)[1:]))
        # SGD would copy the first gradient, which adding it to zeros does too, without dampening.
        has_buffer = type(optimiser) is torch.optim.SGD and group["momentum"]
        for weight in weights:
            weight.grad = None
            if has_buffer and not group["dampening"]:
                optimiser.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))


def _remember_settings(optimiser: Optimizer) -> Restore:
    """Return a function that puts back an optimiser's rates, and whatever else is not a tensor."""
    groups = [
        copy.deepcopy({key: value for key, value in group.items() if key != "params"})
        for group in optimiser.param_groups
    ]
    counters = {
        weight: {key: value for key, value in entries.items() if not isinstance(value, Tensor)}
        for weight, entries in optimiser.state.items()
    }

    def restore() -> None:
        for group, settings in zip(optimiser.param_groups, groups, strict=True):
            for key, value in settings.items():
                if isinstance(value, Tensor):
                    group[key].copy_(value)
                else:
                    group[key] = value
        for weight, entries in optimiser.state.items():
            for key in [key for key, value in entries.items() if not isinstance(value, Tensor)]:
                del entries[key]
            entries.update(copy.deepcopy(counters.get(weight, {})))

    return restore
