"""Handle TensorFlow's arrays, for a Keras model on that back end."""

import traceback
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.polymorphic_function import tracing_compilation

from samefit.hypothesis import Array
from samefit.worker.models import Model, Traits
from samefit.worker.rounding import Rounding
from samefit_runtime.models import tensorflow_twin

_traces: list[None] = []
_trace = tracing_compilation._create_concrete_function


def _counted_trace(*args: Any, **kwargs: Any) -> Any:
    """Trace a `tf.function`, and count that, as TensorFlow has no count of its own."""
    # `model.fit` makes a new pipeline for its data in every call, which is part of its usual work.
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    if not any("/tensorflow/python/data/" in file for file in files):
        _traces.append(None)
    return _trace(*args, **kwargs)


tracing_compilation._create_concrete_function = _counted_trace


class TensorFlowArrays(Model):
    """What a model that computes with TensorFlow needs. The worker sees only the cell's device."""

    def is_array(self, value: Any) -> bool:
        return isinstance(value, tf.Tensor | np.ndarray)

    def to_host(self, array: Any) -> Array:
        values = np.asarray(array)
        return values.astype(np.float32) if values.dtype.name == "bfloat16" else values

    def to_device(self, values: Array, like: Any) -> Any:
        dtype = tf.as_dtype(like.dtype)
        # NumPy's floats are float64 by habit, which a model of any other dtype would refuse.
        is_too_wide = isinstance(like, np.ndarray) and dtype == tf.float64
        if is_too_wide and all(each.dtype != tf.float64 for each in self.weights().values()):
            dtype = tf.float32
        return tf.identity(np.array(values, dtype.as_numpy_dtype))

    def epsilon(self, array: Any) -> float:
        return tensorflow_twin.EPSILONS.get(tf.as_dtype(array.dtype).name, 0.0)

    def widened(self, rounding: Rounding) -> AbstractContextManager[object]:
        return tensorflow_twin.widened(rounding, draws_in_xla=self.imitates.draws_in_xla)

    def wait(self, result: Any) -> None:
        if self.device == "gpu":
            tf.test.experimental.sync_devices()

    def compilations(self) -> int:
        return len(_traces)

    def traits(self) -> Traits:
        step, model = self.workload.step, self.workload.model
        is_used = bool(model.train_function or model.predict_function)
        in_xla = getattr(step, "_jit_compile", False) or (is_used and model.jit_compile)
        return Traits(draws_in_xla=bool(in_xla))

    def device_memory(self) -> tuple[int, int] | None:
        if self.device != "gpu":
            return None
        used = tf.config.experimental.get_memory_info("GPU:0")
        return used["current"], used["peak"]
