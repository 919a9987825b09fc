"""A problem: a study made concrete by a seed. All randomness of a fit is drawn here."""

import hashlib
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from samefit.hypothesis import Array, Hypothesis, pack
from samefit.posterior import CHAINS
from samefit.recipe import Recipe
from samefit.study import Data, Study
from samefit.workload import BaseWorkload

TEST_ROWS = 10_000


@dataclass(frozen=True, eq=False)
class Problem(BaseWorkload):
    """`start` is the packed starting weights. `order` has one line of row numbers per epoch.

    For `mle`, a `penalty` P adds `w @ P @ w / 2` to the mean loss, over the identified weights.
    For `bayes`, P times the rows is the prior's precision; `y` counts successes in `trials`, if
    there are any; and each chain takes `draws` from the sampler's `seed`. The path check may cut
    a problem `in_stretches`, which are very many short epochs.
    """

    hypothesis: Hypothesis
    recipe: Recipe
    x: Array
    y: Array
    start: Array
    order: Array
    penalty: Array | None = None
    trials: Array | None = None
    draws: int = 0
    seed: int = 0
    in_stretches: bool = False

    @property
    def weights(self) -> list[Array]:
        """The starting weights, unpacked."""
        return self.hypothesis.unpack(self.start)

    @property
    def state(self) -> dict[str, Array]:
        return dict(zip(self.hypothesis.array_names, self.weights, strict=True))

    @property
    def size(self) -> int:
        return self.hypothesis.size

    @property
    def checkpoints(self) -> list[int]:
        """The last step of each epoch."""
        return [epoch * self.steps_per_epoch for epoch in range(1, len(self.order) + 1)]

    def path_shape(self, method: str) -> tuple[int, int]:
        lines = {"sgd": len(self.order), "mle": 1, "bayes": CHAINS * self.draws}
        return lines[method], self.size

    @property
    def timeouts_per_fit(self) -> int:
        """A user's function is called anew for each stretch."""
        return len(self.order) if self.in_stretches else 1

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"hypothesis": asdict(self.hypothesis), "recipe": asdict(self.recipe)}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        hypothesis = Hypothesis.from_json(message.pop("hypothesis"))
        return cls(hypothesis, Recipe(**message.pop("recipe")), **message)

    def y_as(self, floats: DTypeLike, integers: DTypeLike) -> Array:
        """A copy of the response, in the dtype for its kind."""
        return self.y.astype(floats if self.y.dtype.kind == "f" else integers, order="C")

    @property
    def steps_per_epoch(self) -> int:
        return -(-int(self.order.shape[1]) // self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return len(self.order) * self.steps_per_epoch

    def first_steps(self, most: int) -> Self:
        """Return the start of this problem: as many whole epochs as fit, or part of the first."""
        epochs = max(1, most // self.steps_per_epoch)
        return replace(self, order=self.order[:epochs, : most * self.recipe.batch_size])

    def rows_of(self, step: int) -> Array:
        """A view of the row numbers of a step's batch. Steps count from 1."""
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        size = self.recipe.batch_size
        return self.order[epoch, batch * size : (batch + 1) * size]

    @property
    def batch_blocks(self) -> list[Array]:
        """`order` as arrays of (epochs, steps, batch size), which compiled loops need.

        The first holds the full batches. If each epoch ends in a short batch, a second holds that.
        """
        epochs, rows = self.order.shape
        size = self.recipe.batch_size
        steps = rows // size
        full = self.order[:, : steps * size].reshape(epochs, steps, size)
        short = self.order[:, None, steps * size :]
        return [block for block in (full, short) if block.size]

    @property
    def data_hash(self) -> str:
        digest = hashlib.sha256(np.ascontiguousarray(self.x, "<f8").data)
        digest.update(self.y_as("<f8", "<i8").data)
        return digest.hexdigest()


def draw_problem(study: Study, method: str, *, seed: int, rows: int) -> tuple[Problem, Data]:
    """The problem, and test rows that no fit sees. Only `sgd` gets a batch order."""
    fitted, further = study.draw(seed, (rows, TEST_ROWS))
    # NumPy promises the same stream in every release for RandomState, but not for Generator.
    random = np.random.RandomState([seed, rows])
    start = np.array(study.start) if study.start else starting_weights(study.hypothesis, random)
    order = np.empty((study.recipe.epochs if method == "sgd" else 0, rows), np.int32)
    for epoch in order:
        epoch[:] = random.permutation(rows)
    return Problem(study.hypothesis, study.recipe, fitted.x, fitted.y, start, order), further


def starting_weights(hypothesis: Hypothesis, random: np.random.RandomState) -> Array:
    return pack([_starting_array(random, shape) for shape in hypothesis.shapes])


def _starting_array(random: np.random.RandomState, shape: tuple[int, ...]) -> Array:
    """Glorot-uniform weights or zero biases, exact in float32 so that every dtype starts alike."""
    if len(shape) == 1:
        return np.zeros(shape)
    limit = np.sqrt(6 / sum(shape))
    return random.uniform(-limit, limit, shape).astype(np.float32).astype(np.float64)
