"""Places a problem on a TensorFlow device and picks the fit for a cell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from samefit.cell import Cell
from samefit.contract import Backend, Fit, Kernels, Outcome
from samefit.hypothesis import Array
from samefit.problem import Problem
from samefit.solver import Derivatives, find_optimum
from samefit_keras import stock
from samefit_keras.model import Network, build_loss, build_model, in_dtype, use_dtype
from samefit_keras.on_tensorflow.mle import Differentiator
from samefit_keras.on_tensorflow.placement import has_sparse_loss, require_gpu_kernels
from samefit_keras.on_tensorflow.sgd import TunedTrainer
from samefit_runtime.profilers import kernels_of

# TensorFlow keeps int32 tensors on the host, so on a GPU they would be copied for every fit.
_INTEGERS = {"cpu": "int32", "gpu": "int64"}


@dataclass(frozen=True)
class KerasBackend(Backend):
    def __post_init__(self) -> None:
        tf.config.threading.set_intra_op_parallelism_threads(self.threads)
        tf.config.threading.set_inter_op_parallelism_threads(self.threads)
        tf.config.experimental.enable_tensor_float_32_execution(self.precision == "tf32")
        if self.deterministic:
            keras.utils.set_random_seed(0)
            tf.config.experimental.enable_op_determinism()

    def prepare(self, problem: Problem, cell: Cell) -> Fit:
        if self.device == "gpu":
            tf.config.experimental.reset_memory_stats("GPU:0")
        use_dtype(cell.dtype)
        if cell.method == "mle":
            fit = self._prepare_mle(problem, cell)
        elif cell.mode == "tuned":
            fit = self._prepare_tuned_sgd(problem, cell)
        else:
            fit = self.prepare_stock_sgd(problem, cell)
        return in_dtype(cell.dtype, fit)

    def prepare_stock_sgd(self, problem: Problem, cell: Cell, **options: object) -> Fit:
        # Left to itself, Keras chooses XLA on a GPU alone.
        options = options or {"jit_compile": self.device == "gpu" or cell.mode == "compiled"}
        sparse = has_sparse_loss(self.device, cell.dtype)
        model = stock.compiled_model(
            problem.hypothesis, problem.recipe, cell.dtype, sparse=sparse, **options
        )
        with tf.device("/cpu:0"):
            x, y = (
                tf.constant(problem.x, cell.dtype),
                tf.constant(problem.y_as(cell.dtype, "int32")),
            )

            def batches(rows: tf.Tensor) -> tf.data.Dataset:
                shuffled = tf.gather(x, rows), tf.gather(y, rows)
                return tf.data.Dataset.from_tensors(shuffled).rebatch(problem.recipe.batch_size)

            epochs = tf.data.Dataset.from_tensor_slices(problem.order)
            pipeline = epochs.flat_map(batches).prefetch(tf.data.AUTOTUNE)
        if self.device == "gpu" and self.deterministic:  # Keras then drops XLA.
            step = tf.function(model.train_step).get_concrete_function(pipeline.element_spec)
            require_gpu_kernels(step.graph)
        return lambda: Outcome(
            stock.fit_model(model, problem, pipeline), _device_of(model.weights[0].value)
        )

    def mean_loss(self, problem: Problem, weights: Array) -> float:
        use_dtype(weights.dtype.name)
        model = build_model(problem.hypothesis, tuned=False)
        model.set_weights(problem.hypothesis.unpack(weights))
        logits = model(problem.x.astype(weights.dtype))
        return float(build_loss(problem.hypothesis)(problem.y_as(weights.dtype, "int32"), logits))

    def devices(self) -> list[str]:
        return sorted({device.device_type.lower() for device in tf.config.get_visible_devices()})

    def to_device(self, array: Array) -> tf.Tensor:
        # A constant is made on the host; identity copies it to the device in scope.
        with tf.device(f"/{self.device}:0"):
            arrived = tf.identity(tf.constant(array))
        self.wait_for_device()
        return arrived

    def wait_for_device(self) -> None:
        tf.test.experimental.sync_devices()

    def compilations(self) -> int:
        return Network.calls

    def matrix_product(self, left: Array, right: Array) -> Array:
        return tf.matmul(self.to_device(left), self.to_device(right)).numpy()

    def kernels(self, work: Callable[[], object]) -> Kernels:
        return kernels_of(work, self.device, "tensorflow")

    def peak_device_memory(self) -> int:
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]

    def _prepare_tuned_sgd(self, problem: Problem, cell: Cell) -> Fit:
        sparse = has_sparse_loss(self.device, cell.dtype)
        trainer = _kept(cell.dtype, TunedTrainer, problem.hypothesis, problem.recipe, sparse=sparse)
        *weights, x = (self._load(array, cell.dtype) for array in (*problem.weights, problem.x))
        y = self.transfer(problem.y_as(cell.dtype, _INTEGERS[self.device]))
        blocks = [self._load(block, _INTEGERS[self.device]) for block in problem.batch_blocks]

        def fit() -> Outcome:
            path = trainer.fit(weights, x, y, blocks)
            return Outcome(np.asarray(path), _device_of(path))

        return fit

    def _prepare_mle(self, problem: Problem, cell: Cell) -> Fit:
        mode, sparse = cell.mode, has_sparse_loss(self.device, cell.dtype)
        graphs = _kept(cell.dtype, Differentiator, problem.hypothesis, mode=mode, sparse=sparse)
        data = (
            self._load(problem.x.T, cell.dtype),
            self.transfer(problem.y_as(cell.dtype, _INTEGERS[self.device])),
        )
        if self.device == "gpu" and mode == "stock":
            # A copy, so that the first fit still pays for its own tracing.
            copy = Differentiator(problem.hypothesis, mode=mode, sparse=sparse)
            arguments = *data, problem.start.astype(cell.dtype), np.zeros(1, np.int64)
            require_gpu_kernels(copy.expansion.get_concrete_function(*arguments).graph)
        derivatives = Derivatives(partial(graphs.gradient, *data), partial(graphs.expansion, *data))
        return lambda: Outcome(
            find_optimum(problem, derivatives, cell.dtype)[None], _device_of(data[0])
        )

    def _load(self, array: Array, dtype: str) -> tf.Tensor:
        return self.transfer(np.ascontiguousarray(array, dtype))


@cache
def _kept(dtype: str, build: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Models hold their traced graphs, so keeping them makes a new seed cost no compile."""
    return build(*arguments, **options)


def _device_of(tensor: tf.Tensor) -> str:
    return str(tf.DeviceSpec.from_string(tensor.device).device_type).lower()
