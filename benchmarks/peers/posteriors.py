"""Time for 1,000 effective draws of the worst weight, warm-up counted, against NumPyro's NUTS."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from benchmarks.peers.rounds import interleave, ratio_rows
from samefit.contract import Implementation
from samefit.plan import select
from samefit.posterior import CHAINS
from samefit.prepared import PreparedCell, WrongAnswerError
from samefit.session import Session
from samefit.units import format_seconds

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
        selection = select(study, impl="jax", method="bayes", device="cpu", seed=seed, rows=size)
        selection = replace(selection, implementations=selection.implementations | _PEERS)
        samplers, compiling = {}, {}
        with Session(selection) as session, ExitStack() as stack:
            for cell in session.cells():
                print(cell, file=sys.stderr)
                prepared = stack.enter_context(session.prepare(cell))
                try:
                    first, _ = prepared.first_fit()
                except WrongAnswerError as error:
                    if cell.impl not in _PEERS:
                        raise
                    print(f"left out, as {error}", file=sys.stderr)
                    continue
                compiling[cell.impl] = first.seconds - prepared.fit().seconds
                samplers[cell.impl] = partial(_sample, prepared)
            seconds = interleave(samplers, rounds=3)
        named = {
            f"{name}, compiled in {format_seconds(max(compiling[name], 0.01))}": it
            for name, it in seconds.items()
        }
        ours, *theirs = named
        for row in ratio_rows(named, [ours], theirs, _TARGET):
            yield [f"bayes on {study}", f"{cell.rows:,}", *row]


def _sample(prepared: PreparedCell) -> float:
    sample = prepared.fit()
    return 1000 * sample.seconds / min(prepared.verify(sample).ess)
