"""Places a problem on a TensorFlow device and picks the fit for a cell."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Outcome
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_keras.mle import Differentiator
from samefit_keras.sgd import StockTrainer, TunedTrainer


@dataclass(frozen=True)
class KerasBackend(Backend):
    def __post_init__(self) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(self.threads)
        tf.config.threading.set_inter_op_parallelism_threads(self.threads)
        tf.config.experimental.enable_tensor_float_32_execution(False)

    def devices(self) -> list[str]:
        return sorted({device.device_type.lower() for device in tf.config.get_visible_devices()})

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        with _scope(cell):
            train = (_prepare_sgd if cell.method == "sgd" else _prepare_mle)(problem, cell)
            tf.test.experimental.sync_devices()
        return _scope(cell)(train)


def _prepare_sgd(problem: Problem, cell: Cell) -> Fit:
    tuned = cell.mode == "tuned"
    trainer_type = TunedTrainer if tuned else StockTrainer
    # Keras's own default would use XLA on the CPU too, whenever it sees a GPU.
    options = {} if tuned else {"jit_compile": cell.device == "gpu"}
    trainer = _kept(
        cell.device, cell.dtype, trainer_type, problem.hypothesis, problem.recipe, **options
    )
    weights = [_load(array, cell.dtype) for array in problem.weights]
    data = _load(problem.x, cell.dtype), _load(problem.y, "int32")
    order = [_load(block, "int32") for block in problem.batch_blocks] if tuned else problem.order

    def fit() -> Outcome:
        path = np.asarray(trainer.fit(weights, *data, order))
        return Outcome(path, _device_of(trainer.model.weights[0].value))

    return fit


def _prepare_mle(problem: Problem, cell: Cell) -> Fit:
    graphs = _kept(
        cell.device, cell.dtype, Differentiator, problem.hypothesis, tuned=cell.mode == "tuned"
    )
    data = _load(problem.x.T, cell.dtype), _load(problem.y, "int32")
    derivatives = Derivatives(partial(graphs.gradient, *data), partial(graphs.expansion, *data))
    return lambda: Outcome(
        find_optimum(problem, derivatives, cell.dtype)[None], _device_of(data[0])
    )


@contextmanager
def _scope(cell: Cell) -> Iterator[None]:
    """Keras takes its dtype from global state, when it builds and again when it traces."""
    keras.config.set_floatx(cell.dtype)
    keras.config.set_dtype_policy(cell.dtype)
    with tf.device(f"/{cell.device}:0"):
        yield


@cache
def _kept(device: str, dtype: str, build: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """Models hold their traced graphs, so keeping them makes a new seed cost no compile."""
    return build(*args, **options)


def _load(array: Any, dtype: str) -> tf.Tensor:
    # A constant is made on the host; identity copies it to the device in scope.
    return tf.identity(tf.constant(np.ascontiguousarray(array, dtype)))


def _device_of(tensor: tf.Tensor) -> str:
    return str(tf.DeviceSpec.from_string(tensor.device).device_type).lower()
