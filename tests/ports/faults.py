"""Faults at random sizes, and what `diff` should say of each."""

from dataclasses import dataclass, field, replace

import numpy as np

from samefit.oracles.dense.reference.descent import Descent
from samefit.problem import Problem


@dataclass(frozen=True)
class Fault:
    """A port has the fault `kind` from step `onset`. `step` is where that first shows."""

    kind: str = "none"
    size: float = 0.0
    cause: str | None = None
    step: int | None = 1
    onset: int = 1
    options: dict = field(default_factory=dict)

    def at(self, step):
        return self.kind if step >= self.onset else "none"

    def rate(self, step, right):
        match self.at(step):
            case "scaled":
                return right * self.size
            case "exponential":
                return right * (1 - self.size) ** (step - 1)
            case "inverse-time":
                return right / (1 + self.size * (step - 1))
        return right

    def batches(self, problem):
        batches, rows, size = list(problem.batches), len(problem.y), problem.recipe.batch_size
        match self.kind:
            case "skipped":
                del batches[self.onset - 1 : self.onset]
            case "drop-last":
                batches = [batch for batch in batches if len(batch) == size]
            case "reversed":
                batches.reverse()
            case "shifted":
                batches[self.onset - 1 :] = batches[self.onset - 2 : -1]
            case "own-shuffle" | "unseeded" | "unshuffled":
                random = np.random.default_rng(None if self.kind == "unseeded" else 5)
                order = np.arange if self.kind == "unshuffled" else random.permutation
                own = []
                while len(own) < len(batches):
                    own += np.split(order(rows), range(size, rows, size))
                batches = own[: len(batches)]
        return batches

    def start(self, problem):
        if self.kind != "own-start":
            return problem.weights
        random = np.random.default_rng(1)
        return [
            w + (self.size * random.normal(size=w.shape)).astype(w.dtype) for w in problem.weights
        ]


def draw_faults(random, problem: Problem):
    """One of each kind. The problem's last batch must be short."""

    def between(low, high):
        return float(np.exp(random.uniform(np.log(low), np.log(high))))

    late = int(random.integers(3, problem.steps))
    rows = problem.rows_of(1)
    gradient = Descent(problem).gradient(problem.x[rows], problem.y[rows])
    adam, rmsprop = ({"optimizer": name} for name in ("adam", "rmsprop"))
    scaled = Fault("scaled", random.choice([between(0.1, 0.99), between(1.01, 3)]), "learning-rate")
    return [
        scaled,
        replace(scaled, size=between(0.2, 0.8), step=late, onset=late),
        replace(scaled, options=adam),
        Fault("exponential", between(2e-3, 0.1), "learning-rate", 2),
        Fault("inverse-time", between(2e-3, 0.5), "learning-rate", 2),
        Fault("summed", cause="sum-not-mean"),
        Fault("unshuffled", cause="batch-order"),
        Fault("own-shuffle", cause="batch-order"),
        Fault("reversed", cause="batch-order", step=2),
        Fault("shifted", cause="batch-order", step=late, onset=late),
        Fault("skipped", cause="dropped-batch", step=late, onset=late),
        Fault("drop-last", cause="dropped-batch", step=problem.steps_per_epoch),
        Fault("own-start", between(1e-3, 1), "initial-weights"),
        Fault("stale", cause="stale-gradient", step=2),
        Fault("activated", cause="double-activation"),
        Fault("broadcast", cause="broadcast"),
        Fault("frozen", cause="frozen-weights"),
        Fault("decay", between(1e-3, 0.3), "weight-decay"),
        Fault(
            "clip-norm", between(0.05, 0.9) * float(np.linalg.norm(gradient)), "gradient-clipping"
        ),
        Fault(
            "clip-value", between(0.05, 0.9) * float(np.abs(gradient).max()), "gradient-clipping"
        ),
        Fault("momentum", between(0.05, 0.95), "momentum", 2),
        Fault("momentum", between(0.3, 0.85), "momentum", 2, options={"optimizer": "momentum"}),
        Fault("epsilon", between(1e-3, 1e-1), "epsilon", options=adam),
        Fault("epsilon", between(1e-3, 1e-1), "epsilon", options=rmsprop),
        Fault("bfloat16", cause="precision"),
        Fault("float16", cause="precision"),
        Fault("unseeded", cause="nondeterministic"),
        Fault("smoothed", between(0.01, 0.3)),
        Fault("smoothed", between(0.01, 0.3), step=late, onset=late),
        Fault("half-batch"),
        Fault("bias-doubled"),
    ]
