"""Repeat a side's steps in the float64 twin, and measure how far the side is from it.

Training amplifies rounding, so each step starts from the side's own state before it. The limit for
each array comes from replays with errors of rounding's size (see `rounding`), never from the side.
"""

import hashlib
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from samefit.contract import Outcome
from samefit.errors import CellError
from samefit.hypothesis import Array
from samefit.quantities import format_bytes
from samefit.worker import probes, wire
from samefit.worker.models import LOSS, OUTPUT, Arrays, Model, Traits, place_of
from samefit.worker.rounding import MARGIN, Rounding
from samefit.worker.wire import Message

# A limit is `MARGIN` times the distance by which a replay drifts from the exact run, plus so many
# roundings of the stored array itself,
_ROUNDINGS = 1.5
# plus this share of the update, which stands in for the drift of code that is float64 already.
_LEAST_SLACK = 1e-9
# ReLU, max-pooling and top-k have ties. A replay breaks one as the side did about half the time.
_MOST_REPLAYS = 16
# The memory that the twin and the side's saved state take together, in copies of the weights.
_COPIES = {"training": 14, "forward": 3}
_CHUNK = 2**16
_LEAST_FLOAT32_SQUARE = 1e-28  # In a smaller sum of squares, terms that underflow could matter.


class _Exact(NamedTuple):
    """One array, as the exact run left it.

    Attributes:
        values: Perhaps the model's own memory, which its next run overwrites.
        update: The size of what the step did to it.
        size: Its norm. That takes a pass over it, so it is None if the step left it as it was.
        epsilon: The machine epsilon of its dtype.
    """

    values: Array
    update: float
    size: float | None
    epsilon: float


class Twin:
    """A user's workload, computed in float64. Its methods answer the oracle's requests."""

    def __init__(self, model: Model) -> None:
        self._model = model
        _require_memory(model)
        # By step: the state that is not arrays, and the arrays that a side does not have.
        self._rest = {0: model.remember_rest()}
        self._own_arrays: dict[int, Arrays] = {}
        # For each array, the least that a replay has drifted, as a share of the update.
        self._least_drift: dict[str, float] = {}
        # What the first step did to each array, when it was first run, and for which kind of side.
        self._first_sizes: dict[str, float] = {}
        self._first_traits = Traits()

    def __call__(self) -> Outcome:
        raise CellError("the twin is never timed")

    def describe(self, file: str) -> Message:
        """Save the starting state and batches in a file, and say what the workload is."""
        model = self._model
        start = model.arrays_on_host()
        weights = list(model.weights())
        names = {"names of weights": weights, "names of batches": list(model.batches)}
        wire.write_file(Path(file), start | model.batches | names)
        digest = hashlib.sha256()
        for array in (*(start[name] for name in weights), *model.batches.values()):
            digest.update(np.ascontiguousarray(array).data)
        return {
            "start_hash": digest.hexdigest(),
            "steps": model.steps,
            "examples": model.examples,
            "weights": sum(start[name].size for name in weights),
            "trains": model.workload.step is not None,
        }

    def judge(self, step: int, before: str, after: str, traits: list[Any]) -> Message:
        """Repeat a step, counted from 0, and report each array's error and limit.

        Args:
            before, after: The files in which the side's state is saved.
            traits: The side's `Traits`.

        Raises:
            CellError: If the workload has no right answer, such as when its loss is NaN.
        """
        self._model.imitates = Traits(*traits)
        start, found = (wire.read_file(Path(file)) for file in (before, after))
        while step not in self._rest:  # This process began late, and must catch up.
            self._exact_run(max(self._rest), start, Rounding())
        start = self._own_arrays.get(step, {}) | start
        rounding = Rounding()
        exact, results = self._exact_run(step, start, rounding)
        lacking = {name for name in exact if name.startswith("state") and name not in found}
        self._own_arrays.setdefault(step + 1, {}).update(
            {n: exact[n].values.copy() for n in lacking}
        )
        # An optimiser's state or a gradient may be kept in another way, but not a result.
        required = {*results, *self._model.weights()}
        errors = {
            name: norm(each.values, found[name]) if name in found else math.inf
            for name, each in exact.items()
            if name in found or name in required
        }
        limits = self._limits(step, start, exact, errors)
        if not rounding.widened:
            rounding.not_widened.add("the whole step")
        return {
            "arrays": {name: (errors[name], limits[name], exact[name].update) for name in errors},
            "result": results[0],
            "weights": [
                name for name, each in self._model.weights().items() if self._model.epsilon(each)
            ],
            "not_widened": sorted(rounding.not_widened),
        }

    def require_repeatable(self, start: str) -> Message:
        """Raise CellError if the first step now gives another result than it did at first."""
        arrays, self._model.imitates = wire.read_file(Path(start)), self._first_traits
        for _ in range(2):  # Twice, in case a hidden counter has come round to where it began.
            found = self._run(0, arrays, Rounding())
            for name, first in self._first_sizes.items():
                now = self._size_of_update(name, found, arrays) if name in found else 0.0
                if not math.isclose(now, first, rel_tol=1e-5):
                    raise self._unlisted(
                        f"something that changes {name}, as the first step gives another result "
                        "when it is repeated from the same state"
                    )
        return {}

    def _run(self, step: int, start: Arrays, rounding: Rounding) -> dict[str, Any]:
        """Take a step from some state. Return its results, and then the state after it."""
        model = self._model
        model.load(start)
        for restore in self._rest[step]:
            restore()
        args, kwargs = model.batch(step)
        with model.widened(rounding):
            returned = model.call(*args, **kwargs)
        return model.results(returned) | model.arrays()

    def _exact_run(
        self, step: int, start: Arrays, rounding: Rounding
    ) -> tuple[dict[str, _Exact], list[str]]:
        """Take a step with no added errors. Return every array, and the names of the results."""
        model, found = self._model, self._run(step, start, rounding)
        if step + 1 not in self._rest:
            self._rest[step + 1] = model.remember_rest()
        if step < 2 and (unlisted := model.unlisted_state()):
            raise self._unlisted(unlisted)
        state = model.arrays()
        results = [name for name in found if name not in state]
        exact = {}
        for name, array in found.items():
            values = model.to_host(array)
            update = _distance_from_start(values, start, name)
            size = norm(values) if update else None
            exact[name] = _Exact(values, min(update, size or 0), size, model.epsilon(array))
        self._require_finite(step, start, exact, results)
        if step == 0 and not self._first_sizes:
            self._first_traits = model.imitates
            self._first_sizes = {name: each.update for name, each in exact.items()}
        return exact, results

    def _limits(
        self, step: int, start: Arrays, exact: dict[str, _Exact], errors: dict[str, float]
    ) -> dict[str, float]:
        """Return each array's limit, replaying the step until they cover the errors, if they can.

        The drift of earlier steps is tried first, at its least, which mostly saves any replay.
        """
        least, model = self._least_drift, self._model
        drifts = {name: least.get(name, 0) * exact[name].update for name in errors}
        changed = [name for name in errors if exact[name].update or errors[name]]
        floors = dict.fromkeys(errors, 0.0)
        for name in changed:
            values, update, size, epsilon = exact[name]
            floors[name] = _ROUNDINGS * epsilon * (size or norm(values))
            floors[name] += max(model.imitates.slack, _LEAST_SLACK) * update

        def limit(name: str) -> float:
            return MARGIN * drifts[name] + floors[name]

        # The first step is always replayed, so that a pass can say what it is worth.
        beyond = [name for name in changed if not (least and errors[name] <= limit(name))]
        kept = {name: exact[name].values.copy() for name in changed if beyond}
        for replay in range(1, _MOST_REPLAYS + 1):
            if not beyond or (math.inf in (errors[name] for name in beyond) and replay > 2):
                break
            # Rounding can swallow a small error whole, and no margin makes up for a drift of 0. So
            # every other replay has the margin in its errors instead.
            is_amplified = replay % 2 == 0
            found = self._run(step, start, Rounding(step * _MOST_REPLAYS + replay, is_amplified))
            # Later replays widen only the limits that need it.
            for name in changed if replay == 1 else beyond:
                drift = norm(kept[name], model.to_host(found[name])) if name in found else math.inf
                drift /= MARGIN if is_amplified else 1
                # A replay that overflows can excuse an overflow, and nothing else.
                if math.isinf(drift) and not math.isinf(errors[name]):
                    continue
                if name in beyond:
                    drifts[name] = max(drifts[name], drift)
                if exact[name].update and 0 < drift < math.inf:
                    least[name] = min(least.get(name, 1), drift / exact[name].update)
            beyond = [name for name in beyond if not errors[name] <= limit(name)]
        return {name: limit(name) for name in errors}

    def _size_of_update(self, name: str, found: dict[str, Any], start: Arrays) -> float:
        values = self._model.to_host(found[name])
        return min(norm(values), _distance_from_start(values, start, name))

    def _require_finite(
        self, step: int, start: Arrays, exact: dict[str, _Exact], results: list[str]
    ) -> None:
        """Raise CellError, with the place that it comes from, if a result or a weight is NaN.

        Gradients may overflow, as a loss scaler makes them, and a mask may be infinite.
        """
        model = self._model
        for name in (*results, *model.weights()):
            values = exact[name].values
            if step and exact[name].size is None:  # It has been looked at already.
                continue
            total = values.sum(dtype=np.float64) if values.dtype.kind == "f" else 0
            is_loss = name.startswith(LOSS)
            if np.isfinite(total) or not (is_loss or np.isnan(values).any()):
                continue
            what = f"at step {step + 1}, {name} is {'NaN' if np.isnan(values).any() else total}"
            inputs = {key: start[key] for key in model.weights()}
            inputs |= {k: v for k, v in model.batches.items() if k.startswith(f"batches[{step}]")}
            for source, array in inputs.items():
                if len(places := np.argwhere(np.isnan(array))):
                    raise CellError(f"{what}, because {source} has NaN at {places[0].tolist()}")
            self._run(step, start, watching := Rounding(watches_for_nan=True))
            cause = watching.first_nan or "the training may have diverged"
            raise CellError(f"{what}, in the float64 twin too; {cause}")

    def _unlisted(self, what: str) -> CellError:
        return CellError(
            f"the step uses state that the workload does not list: {what}. Add each optimiser, "
            "scheduler, counter and random generator to `state=[...]`, so that it can be reset"
            + place_of(self._model.workload.step)
        )


def norm(values: Array, other: Array | None = None) -> float:
    """Return the Euclidean norm of an array, or of its difference from another, in float64.

    Elements that are not finite count as 0 if the other array's are not finite either, and
    otherwise make the result infinite, as does a difference in shape.
    """
    if other is not None and values.shape != other.shape:
        return math.inf
    ours, total = values.reshape(-1), 0.0
    theirs = None if other is None else other.reshape(-1)
    wide = np.complex128 if np.iscomplexobj(values) else np.float64
    is_float32_pair = other is not None and values.dtype == other.dtype == np.float32
    # In chunks that stay in the cache, as a float64 copy of a large array costs more than its norm.
    with np.errstate(all="ignore"):
        for first in range(0, len(ours), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            if is_float32_pair:
                gaps = ours[chunk] - theirs[chunk]  # type: ignore[index]
                if _LEAST_FLOAT32_SQUARE < (square := float(gaps @ gaps)) < math.inf:
                    total += square
                    continue
                if not gaps.any():
                    continue
            gaps = ours[chunk].astype(wide)
            if theirs is not None:
                gaps -= theirs[chunk]
            square = np.vdot(gaps, gaps).real
            if not np.isfinite(square):
                finite = np.isfinite(ours[chunk])
                if theirs is not None and (finite != np.isfinite(theirs[chunk])).any():
                    return math.inf
                square = np.vdot(gaps[finite], gaps[finite]).real
            total += square
    return math.sqrt(total)


def _distance_from_start(values: Array, start: Arrays, name: str) -> float:
    """Return how far a step moved an array. It is infinite for a result, or a new array."""
    is_result = name.startswith((LOSS, OUTPUT))
    return math.inf if is_result or name not in start else norm(values, start[name])


def _require_memory(model: Model) -> None:
    """Raise CellError if the host lacks the memory to check this model."""
    copies = _COPIES["forward" if model.workload.step is None else "training"]
    needed = copies * sum(model.to_host(array).nbytes for array in model.weights().values())
    if needed > (available := probes.available_memory()):
        raise CellError(
            f"checking this model needs about {format_bytes(needed)}, and only "
            f"{format_bytes(available)} is free. Build it with fewer layers, which runs the same "
            "kernels, or leave out `step` to check its forward pass alone"
        )
