"""Compute each of PyTorch's operations in float64, and round it to the dtype that was asked for.

This works below autograd and autocast, so it covers backward passes and optimisers too, and the
user's code sees its usual dtypes.
"""

import contextlib
import re
import sys
from collections.abc import Hashable, Iterator
from functools import cache
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from samefit.worker.rounding import TF32_EPSILON, Rounding

# These only make, move or choose values, so widening would change nothing.
_EXACT = re.compile(
    r"_?(to_copy|copy|clone|cat|stack|fill|zero|unsafe_view|local_scalar_dense|foreach_(copy|zero)"
    r"|new_.*|.*_like|relu|threshold(_backward)?|where|masked_fill|neg|abs|index|index_select|gather"
    r"|embedding|(select|slice)_backward|constant_pad_nd|max_pool.d_with_indices|set|resize|amp_.*)_?"
)
_SUMS = re.compile(
    r"mm|conv|sum|mean|norm|var|std|attention|softmax|rnn|lstm|loss|dot|mv|linear|linalg|prod"
    r"|avg_pool|upsample|transformer|embedding_(dense_backward|bag)"
)
_RUNNING_SUMS = re.compile(r"norm_backward|embedding_dense_backward")  # In their input's dtype.
_FUSED = re.compile(r"transformer|multi_head")  # These round many times inside.
_NARROW = torch.float32, torch.bfloat16, torch.float16
_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_CHUNK = 2**19  # So many elements stay in a CPU's cache while they are widened and rounded.
# The dtypes of an operation's results, by what it was called with.
_result_dtypes: dict[Hashable, list[torch.dtype | None]] = {}


@contextlib.contextmanager
def widened(rounding: Rounding) -> Iterator[None]:
    """Run eagerly and in float64 within the block, whatever the user's code has compiled."""
    to_numpy = Tensor.numpy

    def noting_numpy(tensor: Tensor, **options: Any) -> Any:
        if tensor.is_floating_point() and tensor.numel() > 1:  # A scalar is being logged.
            rounding.not_widened.add("what follows Tensor.numpy()")
        return to_numpy(tensor, **options)

    with contextlib.ExitStack() as stack:
        if "torch._dynamo" in sys.modules:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # oneDNN has no float64, and its fused LSTM would hide the operations inside it.
        stack.enter_context(torch.backends.mkldnn.flags(enabled=False, allow_tf32=None))
        stack.enter_context(mock.patch.object(Tensor, "numpy", noting_numpy))
        stack.enter_context(_Widening(rounding))
        yield


class _Operation(NamedTuple):
    """What the twin needs to know about an operation.

    Attributes:
        written: The positions and names of the arguments that it changes in place.
    """

    name: str
    is_exact: bool
    is_sum: bool
    written: list[tuple[int, str]]


@cache
def _describe(func: Any) -> _Operation:
    schema = func._schema
    name = schema.name.partition("::")[2]
    is_random = torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name
    is_view = func.is_view or torch.Tag.inplace_view in func.tags
    written = [
        (position, argument.name)
        for position, argument in enumerate(schema.arguments)
        # Batch normalisation updates its statistics without saying so.
        if (argument.alias_info and argument.alias_info.is_write)
        or (argument.name.startswith("running_") and "backward" not in name)
    ]
    is_exact = is_random or is_view or bool(_EXACT.fullmatch(name))
    return _Operation(name, is_exact, bool(_SUMS.search(name)), written)


class _Widening(TorchDispatchMode):
    """Intercepts every operation, for one run of the twin."""

    def __init__(self, rounding: Rounding) -> None:
        super().__init__()
        self._rounding = rounding
        self._unwritten: set[StorageWeakRef] = set()  # Storages from `torch.empty`.

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        operation, kwargs = _describe(func), kwargs or {}
        given = (args[i] if i < len(args) else kwargs.get(name) for i, name in operation.written)
        written = [each for each in tree_leaves(list(given)) if isinstance(each, Tensor)]
        if operation.is_exact:
            result = func(*args, **kwargs)
        else:
            result = self._compute(func, operation, args, kwargs, written)
        if self._unwritten or "empty" in operation.name:
            self._follow_unwritten(func, operation, result, written)
        if self._rounding.watches_for_nan and "empty" not in operation.name:
            made = [each for each in tree_leaves([result, written]) if _is_float(each)]
            if not func.is_view and any(each.isnan().any() for each in made):
                self._rounding.found_nan(operation.name)
        return result

    def _compute(
        self, func: Any, operation: _Operation, args: Any, kwargs: Any, written: list[Tensor]
    ) -> Any:
        """Return an operation's result, computed in float64 if that is possible."""
        flat, structure = tree_flatten((args, kwargs))
        floats = {id(each): each for each in flat if _is_float(each)}
        if not floats:
            return func(*args, **kwargs)
        changed = {id(each) for each in written}
        read = (floats[key] for key in floats.keys() - changed)
        if self._unwritten and not self._unwritten.isdisjoint(map(_storage, read)):
            self._rounding.not_widened.add("a kernel from outside PyTorch")
        if func.namespace not in ("aten", "prims") or _draws_inside(func, args, kwargs):
            self._rounding.not_widened.add(func._schema.name)
            return self._disturb_unwidened(func(*args, **kwargs), written)
        dtypes = _dtypes_of_results(func, args, kwargs, flat, has_side_effects=bool(written))
        if dtypes and not written and not any(each and each.is_floating_point for each in dtypes):
            return func(*args, **kwargs)  # A comparison, or the like.
        if shape := _shape_to_split(func, flat, dtypes):
            result = written[0] if written else torch.empty(shape, dtype=dtypes[0], device="cpu")
            for first in range(0, shape.numel(), _CHUNK):
                parts = {id(each): _part_of(each, first) for each in (*flat, result)}
                arguments = structure.unflatten(parts[id(each)] for each in flat)
                targets = [parts[id(each)] for each in written]
                piece = self._compute(func, operation, arguments[0], arguments[1], targets)
                if not written:
                    parts[id(result)].copy_(piece)
            return result

        terms = max(each.numel() for each in floats.values()) if operation.is_sum else 1
        wide = {key: each.to(torch.float64) for key, each in floats.items()}
        if operation.is_sum and self._rounding.replay:
            for key in (key for key in floats if key not in changed):  # In order, as each draws.
                wide[key] = self._disturb_terms(wide[key], floats[key], operation, terms)
        wide_args, wide_kwargs = structure.unflatten(
            torch.float64 if isinstance(each, torch.dtype) and each in _NARROW
            else wide.get(id(each), each)
            for each in flat
        )  # fmt: skip
        try:
            result = func(*wide_args, **wide_kwargs)
        except (RuntimeError, NotImplementedError):
            # If the user's own call is at fault, this raises the error that they would see.
            result = func(*args, **kwargs)
            self._rounding.not_widened.add(func._schema.name)
            return self._disturb_unwidened(result, written)
        self._rounding.widened += 1

        originals = {id(each): each for each in written}
        for key in (key for key in floats if key in changed):
            originals[id(wide[key])] = floats[key]
            floats[key].copy_(self._round(wide[key], floats[key].dtype, terms))
        results, result_structure = tree_flatten(result)
        if self._rounding.replay and _FUSED.search(operation.name):
            for each, dtype in zip(results, dtypes, strict=True):
                if dtype in _NARROW:
                    error = self._rounding.gain() * torch.finfo(dtype).eps
                    each.copy_(_with_error(each, self._signs(each), error))
        if self._rounding.replay and _RUNNING_SUMS.search(operation.name):
            self._disturb_running_sums(results, next(iter(floats.values())))
        return result_structure.unflatten(
            originals[id(each)] if id(each) in originals
            else self._round(each, dtype, terms) if dtype
            else each
            for each, dtype in zip(results, dtypes, strict=True)
        )  # fmt: skip

    def _round(self, wide: Tensor, dtype: torch.dtype, terms: int) -> Tensor:
        """Round a result. In a replay, add an error wherever it was not exact."""
        nearest = wide.to(dtype)
        if not (self._rounding.replay and dtype in _NARROW):
            return nearest
        missed = (wide - nearest).nan_to_num_(0, 0, 0)
        if dtype != torch.float32:
            return torch.add(wide, missed, alpha=self._rounding.overshoot()).to(dtype)
        error = self._rounding.gain(terms) * torch.finfo(dtype).eps
        return nearest.mul_(missed.sign_().to(dtype).mul_(error).add_(1))

    def _disturb_terms(
        self, wide: Tensor, given: Tensor, operation: _Operation, terms: int
    ) -> Tensor:
        """Return a float64 copy of an input to a sum, with an error in each term."""
        epsilon = torch.finfo(torch.promote_types(given.dtype, torch.float32)).eps
        error = self._rounding.gain(terms) * epsilon
        if _uses_tf32(given, operation.name):
            error = self._rounding.gain() * TF32_EPSILON
        return _with_error(wide, self._signs(given), error)

    def _disturb_running_sums(self, results: list[Any], given: Tensor) -> None:
        """Add the errors of a sum in 16 bits to those results that `given` was summed into."""
        for each in filter(_is_float, results if given.element_size() == 2 else []):
            if each.numel() != given.numel():
                gain = self._rounding.gain(given.numel() // max(1, each.numel()))
                signs = self._signs(each.float(), shift=14)
                each.copy_(_with_error(each, signs, gain * torch.finfo(given.dtype).eps))

    def _disturb_unwidened(self, result: Any, written: list[Tensor]) -> Any:
        """Add errors to the results of an operation that ran in its own dtype, in a replay."""
        if self._rounding.replay:
            for each in {id(each): each for each in tree_leaves([result, written])}.values():
                if _is_float(each):
                    error = self._rounding.gain(each.numel()) * torch.finfo(each.dtype).eps
                    each.copy_(_with_error(each, self._signs(each), error))
        return result

    def _signs(self, tensor: Tensor, shift: int = 0) -> Tensor:
        """Return -1, 0 or 1 for each element, from two of its low bits. Round numbers get 0."""
        bits = tensor.view(_BITS[tensor.element_size()]) >> (shift + self._rounding.bit())
        return (bits & 1).sub_(bits.bitwise_right_shift_(1).bitwise_and_(1))

    def _follow_unwritten(
        self, func: Any, operation: _Operation, result: Any, written: list[Tensor]
    ) -> None:
        """Track empty tensors. If one is read before an operation fills it, other code has."""
        made = [] if func.is_view else tree_leaves([result, written])
        storages = {_storage(each) for each in made if _is_float(each) and each.numel()}
        if "empty" in operation.name:
            self._unwritten |= storages
        else:
            self._unwritten -= storages


def _is_float(value: Any) -> bool:
    """Return whether a value is a dense tensor of floats, with data rather than only a shape."""
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided and not value.is_meta
    return is_dense and value.is_floating_point()


def _shape_to_split(func: Any, flat: list[Any], dtypes: list[Any]) -> torch.Size | None:
    """Return the shape of a large pointwise operation that can be done a chunk at a time."""
    arrays = [each for each in flat if isinstance(each, Tensor) and each.dim()]
    if not (arrays and arrays[0].numel() > _CHUNK and len(dtypes) == 1):
        return None
    shape = arrays[0].shape
    are_alike = all(each.is_cpu and each.is_contiguous() and each.shape == shape for each in arrays)
    return shape if are_alike and torch.Tag.pointwise in func.tags else None


def _part_of(value: Any, first: int) -> Any:
    """Return the chunk of a tensor that starts at this element. A scalar serves every chunk."""
    is_array = isinstance(value, Tensor) and value.dim()
    return value.view(-1)[first : first + _CHUNK] if is_array else value


def _with_error(tensor: Tensor, signs: Tensor, error: float) -> Tensor:
    """Return a tensor with a relative error. It is a product, so that a mask's -inf stays -inf."""
    return signs.to(tensor.dtype).mul_(error).add_(1).mul_(tensor)


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _uses_tf32(given: Tensor, name: str) -> bool:
    """Return whether PyTorch's settings let this operation round its float32 inputs to TF32."""
    if not (given.is_cuda and given.dtype == torch.float32):
        return False
    if re.search("conv|rnn", name):
        return torch.backends.cudnn.allow_tf32
    return bool(re.search("mm|attention", name)) and torch.backends.cuda.matmul.allow_tf32


def _draws_inside(func: Any, args: Any, kwargs: Any) -> bool:
    """Return whether a fused kernel draws a dropout mask, which in float64 would be another."""
    names = (argument.name for argument in func._schema.arguments)
    return bool((dict(zip(names, args, strict=False)) | kwargs).get("dropout_p"))


def _dtypes_of_results(
    func: Any, args: Any, kwargs: Any, flat: list[Any], *, has_side_effects: bool
) -> list[torch.dtype | None]:
    """Return the dtypes of an operation's results, running it as it is the first time."""

    def signature(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.dtype, value.dim() == 0
        return value if isinstance(value, bool | torch.dtype) else type(value)

    key = func, *map(signature, flat)
    if key not in _result_dtypes:
        if has_side_effects:
            args, kwargs = tree_map_only(Tensor, torch.clone, (args, kwargs))
        results = tree_leaves(func(*args, **kwargs))
        _result_dtypes[key] = [each.dtype if isinstance(each, Tensor) else None for each in results]
    return _result_dtypes[key]
