"""Turn a study and a seed into a problem: the data, starting weights and batch order of a fit.

All the randomness of a fit is drawn here.
"""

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
    """The workload of a dense study: all that a backend needs for one fit.

    Attributes:
        hypothesis: The model.
        recipe: How `sgd` trains it.
        x, y: The features and the response, as `samefit.study.Data` describes them.
        start: The packed starting weights.
        order: One line of row numbers for each epoch. Batches are consecutive slices of a line.
        penalty: A matrix P over the identified weights w. For `mle`, `w @ P @ w / 2` is added to
            the mean loss. For `bayes`, P times the number of rows is the prior's precision.
        trials: For `bayes`, each row's number of trials, if `y` counts the successes in several.
        draws: For `bayes`, how many draws each chain takes.
        seed: For `bayes`, the sampler's seed.
        in_stretches: Whether the path check has cut the fit into stretches, which are very many
            short epochs.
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

    @classmethod
    def without_batches(
        cls, hypothesis: Hypothesis, x: Array, y: Array, start: Array, **others: Any
    ) -> Self:
        """Return a problem for `mle` or `bayes`, which follow no recipe and no batch order."""
        no_order = np.empty((0, len(y)), np.int32)
        return cls(hypothesis, Recipe(0.0, len(y), 0), x, y, start, no_order, **others)

    @property
    def data(self) -> Data:
        """The features and the response together."""
        return Data(self.x, self.y)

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
        """One time-out, or one for each stretch, as a user's function is called anew for each."""
        return len(self.order) if self.in_stretches else 1

    def to_message(self) -> dict[str, Any]:
        return vars(self) | {"hypothesis": asdict(self.hypothesis), "recipe": asdict(self.recipe)}

    @classmethod
    def from_message(cls, message: dict[str, Any]) -> Self:
        hypothesis = Hypothesis.from_json(message.pop("hypothesis"))
        return cls(hypothesis, Recipe(**message.pop("recipe")), **message)

    def y_as(self, floats: DTypeLike, integers: DTypeLike) -> Array:
        """Return a copy of `y`, in the dtype `floats` if it is numeric and `integers` if not."""
        return self.y.astype(floats if self.y.dtype.kind == "f" else integers, order="C")

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch, counting a short last one."""
        return -(-int(self.order.shape[1]) // self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return len(self.order) * self.steps_per_epoch

    def first_steps(self, most: int) -> Self:
        """Return this problem cut to `most` steps: whole epochs, or else part of the first."""
        epochs = max(1, most // self.steps_per_epoch)
        return replace(self, order=self.order[:epochs, : most * self.recipe.batch_size])

    def rows_of(self, step: int) -> Array:
        """Return a view of the row numbers in a step's batch. Steps count from 1."""
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        size = self.recipe.batch_size
        return self.order[epoch, batch * size : (batch + 1) * size]

    @property
    def batch_blocks(self) -> list[Array]:
        """The batch order as arrays of shape (epochs, steps, batch size), for compiled loops.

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
    """Draw a study's problem, and test rows that no fit sees. Only `sgd` gets a batch order."""
    fitted, test_rows = study.draw(seed, (rows, TEST_ROWS))
    # NumPy promises the same stream in every release for RandomState, but not for Generator.
    random = np.random.RandomState([seed, rows])
    start = np.array(study.start) if study.start else starting_weights(study.hypothesis, random)
    order = np.empty((study.recipe.epochs if method == "sgd" else 0, rows), np.int32)
    for epoch in order:
        epoch[:] = random.permutation(rows)
    return Problem(study.hypothesis, study.recipe, fitted.x, fitted.y, start, order), test_rows


def starting_weights(hypothesis: Hypothesis, random: np.random.RandomState) -> Array:
    """Draw packed starting weights: Glorot-uniform, with zero biases."""
    return pack([_starting_array(random, shape) for shape in hypothesis.shapes])


def _starting_array(random: np.random.RandomState, shape: tuple[int, ...]) -> Array:
    """Draw one layer's weights or biases, exact in float32 so that every dtype starts alike."""
    if len(shape) == 1:
        return np.zeros(shape)
    limit = np.sqrt(6 / sum(shape))
    return random.uniform(-limit, limit, shape).astype(np.float32).astype(np.float64)
