"""Define a workload: named starting state, batches, and the work to do on them.

`BaseWorkload` is all that the engine knows of what it times. A dense study's
`samefit.problem.Problem` is one kind. `Workload` is how a user describes a model of their own.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from samefit.cell import AS_WRITTEN
from samefit.hypothesis import Array

# The fields of an `Implementation` that runs a `Workload`.
RUNS_WORKLOADS: dict[str, Any] = {
    "backend": "samefit.worker.stepping:start_backend",
    "workloads": ("model",),
    "methods": ("sgd",),
    "modes": ("stock", "compiled"),
    "dtypes": (AS_WRITTEN,),
}
# A user's arithmetic is left as it is written, but no worker may take a whole GPU's memory.
SHARING_THE_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
COMPILE_CACHE_VARIABLE = "TORCHINDUCTOR_CACHE_DIR"  # Only PyTorch has such a cache by default.
NETWORKS_VARIABLE = "SAMEFIT_NETWORKS"  # Tells a worker which module holds the built-in networks.


@dataclass(frozen=True, eq=False)
class Workload:
    """Your own model and training step. Return one from a function that takes no argument.

    Args:
        model: A `torch.nn.Module`, a `flax.nnx.Module`, a `keras.Model`, or `(apply, params)` for
            `apply(params, *inputs)` in JAX.
        batches: Any iterable, such as a DataLoader. A batch is an array, a tuple or list of
            positional arguments, or a dict of keywords. NumPy arrays are converted.
        step: Takes a batch, updates the model, and returns the loss. With `(apply, params)` it is
            `step(params, state, *batch)`, and returns `params, state, loss`. Without it, the work
            is the model's forward pass.
        state: Whatever else a step changes: a list of optimisers and schedulers, or for
            `(apply, params)` a pytree.
    """

    model: Any
    batches: Iterable[Any]
    _: KW_ONLY
    step: Callable[..., Any] | None = None
    state: Any = None


class BaseWorkload:
    """The base class of every kind of workload. A worker imports it, so it may need only NumPy.

    A subclass defines `state`, `steps` and `first_steps`. The other members suit a dataclass whose
    fields are NumPy arrays and JSON values.

    A fit answers with a *path*: an array with one line for each of `checkpoints`. A line is the
    state at that point, with its arrays flattened and joined in the order of `state`.
    """

    @property
    def state(self) -> dict[str, Array]:
        """The arrays that a fit starts from and changes, by name."""
        raise NotImplementedError

    @property
    def steps(self) -> int:
        """How many training steps a fit takes."""
        raise NotImplementedError

    def first_steps(self, most: int) -> Self:
        """Return the same workload, cut short after at most so many steps."""
        raise NotImplementedError

    @property
    def checkpoints(self) -> Sequence[int]:
        """The steps after which a fit reports its state."""
        return range(1, self.steps + 1)

    @property
    def size(self) -> int:
        """The length of a line of the path."""
        return sum(array.size for array in self.state.values())

    def path_shape(self, method: str) -> tuple[int, int]:
        """Return the shape that the path of a fit by this method must have."""
        return len(self.checkpoints), self.size

    def name_of(self, position: int) -> str:
        """Name a position in a line of the path, as in `W2[0, 3]`."""
        for name, array in self.state.items():
            if position < array.size:
                return f"{name}[{', '.join(map(str, np.unravel_index(position, array.shape)))}]"
            position -= array.size
        raise IndexError(position)

    @property
    def timeouts_per_fit(self) -> int:
        """How many times the user's `--timeout` one fit may take."""
        return 1

    @property
    def nbytes(self) -> int:
        """The memory that its arrays take."""
        return sum(array.nbytes for array in self._arrays())

    @property
    def data_hash(self) -> str:
        """A SHA-256 that tells whether two runs fitted the same data."""
        return hashlib.sha256(b"".join(array.tobytes() for array in self._arrays())).hexdigest()

    def to_message(self) -> dict[str, Any]:
        """Return it as NumPy arrays and JSON values, for sending to a worker."""
        return dict(vars(self))

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        """Rebuild it in a worker, from what `to_message` returned."""
        return cls(**message)

    def _arrays(self) -> list[Array]:
        return [value for value in vars(self).values() if isinstance(value, np.ndarray)]


@dataclass(eq=False)
class WorkloadRequest(BaseWorkload):
    """Asks a worker to build a user's `Workload`, whose arrays the harness never holds.

    Attributes:
        most_steps: How many batches to take.
        network, scale: The function to call and its argument, for a built-in network.
        is_twin: Whether it is to be the float64 twin, rather than be timed.
        start_hash: A SHA-256 of its starting state and batches, once the twin has built them.
    """

    most_steps: int
    network: str = ""
    scale: int = 1
    is_twin: bool = False
    start_hash: str = ""

    @property
    def state(self) -> dict[str, Array]:
        return {}

    @property
    def steps(self) -> int:
        return self.most_steps

    @property
    def data_hash(self) -> str:
        return self.start_hash
