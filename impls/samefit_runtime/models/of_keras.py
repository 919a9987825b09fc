"""Adapt a `keras.Model`, on whichever back end Keras is using."""

import pkgutil
import re
from collections.abc import Callable
from typing import Any

import keras

from samefit.worker.models import Arrays, Model, Restore, listed, remember_object
from samefit.workload import Workload

_ARRAYS = {
    "jax": "samefit_runtime.models.of_jax:JaxArrays",
    "torch": "samefit_runtime.models.of_torch:TorchArrays",
    "tensorflow": "samefit_runtime.models.of_tensorflow:TensorFlowArrays",
}


def adapt(workload: Workload, batches: list[Any], device: str) -> Model:
    """Return a `KerasModel` that handles arrays as its back end does."""
    of_back_end = pkgutil.resolve_name(_ARRAYS[keras.backend.backend()])
    return type("KerasModel", (KerasModel, of_back_end), {})(workload, batches, device)


class KerasModel(Model):
    """A Keras model. The optimiser that it was compiled with need not be listed in `state`."""

    def __init__(self, workload: Workload, batches: list[Any], device: str) -> None:
        self._weights: dict[str, Any] = {}
        super().__init__(workload, batches, device)
        model, state = workload.model, listed(workload.state)
        self._work: Callable[..., Any] = workload.step or model
        if not model.built:
            args, kwargs = self.batch(0)
            model(*args[:1], **({} if args else kwargs))
        # `model.variables` has its metrics too, some of which exist only after the first step.
        of_metrics = {id(each) for each in model.metrics_variables}
        own = [each for each in model.variables if id(each) not in of_metrics]
        self._weights = {_name_of(each, place): each for place, each in enumerate(own)}
        self._variables = dict(self._weights)
        self._others = [item for item in state if not hasattr(item, "variables")]
        given: list[Any] = [getattr(model, "optimizer", None), *state] if workload.step else state
        holders = {id(each): each for each in given if hasattr(each, "variables")}
        for index, holder in enumerate(holders.values()):
            if isinstance(holder, keras.optimizers.Optimizer) and not holder.built:
                holder.build(model.trainable_variables)
            for place, each in enumerate(holder.variables):
                self._variables[f"state[{index}].{_name_of(each, place)}"] = each

    def weights(self) -> dict[str, Any]:
        return {name: each.value for name, each in self._weights.items()}

    def arrays(self) -> dict[str, Any]:
        return {name: each.value for name, each in (self._variables | self._metrics()).items()}

    def load(self, arrays: Arrays) -> None:
        self.workload.model.reset_metrics()  # They may not have existed when `arrays` were saved.
        for name, variable in (self._variables | self._metrics()).items():
            if name in arrays:
                variable.assign(arrays[name].copy())

    def call(self, *args: Any, **kwargs: Any) -> Any:
        return self._work(*args, **kwargs)

    def compile(self) -> None:
        """Turn on `jit_compile`, which `train_on_batch` and `predict_on_batch` follow."""
        model = self.workload.model
        model.jit_compile = True
        model.train_function = model.predict_function = None
        if not self.workload.step:
            self._work = model.predict_on_batch

    def remember_rest(self) -> list[Restore]:
        return [*super().remember_rest(), *map(remember_object, self._others)]

    def _metrics(self) -> dict[str, Any]:
        """Return the metrics' totals, which older releases of `train_on_batch` do not reset."""
        variables = self.workload.model.metrics_variables
        return {f"state.{_name_of(each, place)}": each for place, each in enumerate(variables)}


def _name_of(variable: Any, place: int) -> str:
    """Name a variable by its place, as Keras numbers layers by how many the process has made."""
    path = re.sub(r"_\d+", "", variable.path)
    return f"{path} (variable {place})"
