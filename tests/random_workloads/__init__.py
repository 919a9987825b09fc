"""Random workloads, right and faulty, for measuring how well the float64 twin tells them apart.

samefit seeds `random` before it calls a workload's function, so `--seed` chooses the workload.
"""

import random
import re
from dataclasses import dataclass

import numpy as np

CLASSES, SIDE, LENGTH, WORDS = 5, 8, 6, 30


@dataclass(frozen=True)
class Plan:
    """What to build. `fault` is None, "value" or "update": which part of an array is wrong."""

    architecture: str
    width: int
    activation: str
    normalised: bool
    dropout: float
    optimiser: str | None
    dtype: str
    clips: bool
    batch: int
    victim: int
    fault: str | None

    @staticmethod
    def draw(fault=None):
        return Plan(
            architecture=random.choice(["mlp", "conv", "attention", "lstm"]),
            width=random.choice([8, 16, 32]),
            activation=random.choice(["relu", "gelu", "tanh", "silu"]),
            normalised=random.random() < 0.6,
            dropout=random.choice([0, 0, 0.1, 0.3]),
            optimiser=random.choice([None, "sgd", "momentum", "adam", "adamw", "rmsprop"]),
            dtype=random.choice(["float32"] * 4 + ["bfloat16", "bfloat16", "float16"]),
            clips=random.random() < 0.3,
            batch=random.choice([4, 16, 48]),
            victim=random.randrange(1000),
            fault=fault,
        )

    @property
    def error(self):
        return 1e-3 if self.dtype == "float32" else 0.1

    @property
    def rate(self):
        return 0.05 if self.optimiser in ("sgd", "momentum") else 0.003

    @property
    def shape(self):
        return {"mlp": (12,), "conv": (SIDE, SIDE, 3)}.get(self.architecture, (LENGTH,))

    @property
    def takes_words(self):
        return self.architecture in ("attention", "lstm")

    def batches(self):
        random_numbers = np.random.default_rng(self.victim)
        for _ in range(100):
            size = self.batch, *self.shape
            x = (
                random_numbers.integers(WORDS, size=size)
                if self.takes_words
                else random_numbers.normal(size=size)
            )
            yield (x, random_numbers.integers(CLASSES, size=self.batch)) if self.optimiser else x

    def choose_victim(self, weights):
        """Return the name of the array to spoil, of those that have a right value to depart from.

        A bias before batch normalisation, or of attention's keys, has a gradient of exactly 0. What
        a step adds to it is pure rounding, so a slightly different amount is just as right.
        """
        is_cancelled = self.architecture == "conv" and self.normalised
        idle = r"key.*bias" + (r"|(conv|body\.0).*bias" if is_cancelled else "")
        names = [name for name in weights if not re.search(idle, name)]
        return names[self.victim % len(names)]

    def spoiled(self, before, after):
        """Return an array's value after a step, with the fault in it."""
        return after + self.error * (after if self.fault == "value" else after - before)
