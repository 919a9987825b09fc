"""A chain of one-unit sigmoid layers, in which the gradient vanishes toward the input."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from samefit.claim import Answer, Claim, Figure, Line
from samefit.hypothesis import Array, Hypothesis, Layer
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.descent import replay
from samefit.study import Data, Recipe, Study
from samefit_data.binary import LOGISTIC

_USUAL_DEPTH = 6
_SHARE = 0.001


class _TakesTheSamePath(Claim):
    statement = (
        "Every layer moves as the reference's does, by however little, down to its weights' "
        "rounding."
    )

    def _by_layer(self, packed: Array) -> Array:
        return np.linalg.norm(packed.reshape(-1, 2), axis=1)

    @cached_property
    def _expected(self) -> Array:
        return replay(self.problem)[-1]

    def measure(self, answer: Answer) -> dict[str, tuple[float, float]]:
        """The path check's tolerance can be more than an early layer moves in all."""
        end, start = answer.path[-1], self.problem.start
        # A step of under half a rounding is lost, and that can happen at every step.
        lost = self.problem.steps * np.finfo(end.dtype).eps / 2 * self._by_layer(start)
        allowed = _SHARE * self._by_layer(self._expected - start) + lost
        return {
            "layer_gap_over_its_allowance": (
                (self._by_layer(end - self._expected) / allowed).max(),
                1,
            )
        }

    def figures(self, answer: Answer) -> list[Figure]:
        problem = self.problem
        gradient = network.gradient(problem.hypothesis, problem.start, Data(problem.x, problem.y))
        sizes = self._by_layer(gradient / len(problem.y))
        layers = np.arange(1, len(sizes) + 1)
        lines = [
            Line.of("gradient at the start", layers, sizes),
            Line.of(
                "the reference moved",
                layers,
                self._by_layer(self._expected - problem.start),
                "dashes",
            ),
            Line.of(
                "this fit moved", layers, self._by_layer(answer.path[-1] - problem.start), "points"
            ),
        ]
        caption = (
            "Each layer multiplies the gradient by its weight and by a slope of a quarter at most. "
            f"The first layer's is {sizes[0] / sizes[-1]:.2g} times the last's."
        )
        return [
            Figure("Gradient size by layer", "layer, from the input", "size", lines, True, caption)
        ]


def at_depth(depth: int) -> Study:
    return replace(
        LOGISTIC,
        summary=f"A chain of {depth} one-unit sigmoid layers, on logistic's rows",
        hypothesis=Hypothesis(1, (*[Layer(1, "sigmoid")] * (depth - 1), Layer(1)), "bernoulli"),
        recipe=Recipe(learning_rate=1.0, batch_size=1000, epochs=3),
        terms=(),
        truth=None,
        published=(),
        methods=("sgd",),
        claim=_TakesTheSamePath,
        at_depth=at_depth,
    )


STUDY = at_depth(_USUAL_DEPTH)
