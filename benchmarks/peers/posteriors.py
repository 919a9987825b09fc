"""Time for 1,000 effective draws of the worst weight, warm-up counted, against NumPyro's NUTS."""

import math
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.peers.rounds import interleave, ratio_rows
from samefit.contract import Implementation
from samefit.engine import registry
from samefit.engine.runner import Runner
from samefit.engine.selection import select
from samefit.engine.session import Session
from samefit.oracles.protocol import Checker
from samefit.posterior import CHAINS
from samefit.quantities import format_seconds

_TARGET = 2


_NUTS = Implementation(
    "benchmarks.peers.nuts:Nuts",
    ("numpyro",),
    methods=("bayes",),
    switches=lambda _: {"XLA_FLAGS": f"--xla_force_host_platform_device_count={CHAINS}"},
)
# float64 and shorter warm-ups are slower for each effective draw.
_PEERS = {f"NumPyro NUTS ({it} warm-up, float32)": _NUTS for it in (400, 700, 1000)}


def compare(seed: int | None, rows: int | None) -> Iterator[list[str]]:
    for study in ("biopsy", "logistic"):
        size = rows if study == "logistic" else None
        implementations = {"jax": registry.load_implementation("jax"), **_PEERS}
        options = {"method": "bayes", "device": "cpu", "seed": seed, "rows": size}
        samplers, compiling = {}, {}
        with Session() as session:
            for task in select(study, impl=implementations, **options).tasks:
                print(cell := task.cell, file=sys.stderr)
                runner, oracle = Runner(session, task), session.oracle(task)
                checker = oracle.checker(runner, runner.load(oracle.workload))
                first = checker.fit()
                if failure := checker.verify(first).failure:
                    if cell.impl not in _PEERS:
                        raise SystemExit(f"{cell} is wrong: {failure}")
                    print(f"left out, as {failure}", file=sys.stderr)
                    continue
                compiling[cell.impl] = first.seconds - checker.fit().seconds
                samplers[cell.impl] = partial(_sample, checker)
            seconds = interleave(samplers, rounds=3)
        named = {
            f"{name}, compiled in {format_seconds(max(compiling[name], 0.01))}": it
            for name, it in seconds.items()
        }
        ours, *theirs = named
        for row in ratio_rows(named, [ours], theirs, _TARGET):
            yield [f"bayes on {study}", f"{cell.rows:,}", *row]


def _sample(checker: Checker) -> float:
    sample = checker.fit()
    verdict = checker.verify(sample)
    return math.inf if verdict.failure else 1000 * sample.seconds / min(verdict.ess)
