"""Time each tuned fit and its peers in interleaved rounds, and print the ratios of their medians.

Every sample's answer is checked, a peer's too.
"""

import argparse
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.peers import classical
from samefit.cell import Cell
from samefit.commands.terminal import plain_table, show
from samefit.contract import Implementation
from samefit.machine import describe_machine
from samefit.plan import select
from samefit.prepared import PreparedCell
from samefit.session import Session
from samefit.units import format_seconds

_ROUNDS = 5
_SECONDS_PER_TURN = 0.25
_NEURAL = ("jax", "keras", "torch")
_TARGETS = {
    "jax": {"logistic": 2, "tanh": 1.5, "softmax": 1.5},
    "keras": {"logistic": 150, "tanh": 150, "softmax": 150},
    "torch": {"logistic": 10, "tanh": 25, "softmax": 5},
}
_MLE_TARGET = 5


def _peer(backend: str, *packages: str) -> Implementation:
    switches = {"PYTHONPATH": str(Path(__file__).parents[2]), "KERAS_BACKEND": "tensorflow"}
    return Implementation(f"benchmarks.peers.{backend}", packages, switches=lambda _: switches)


_SCANS = {
    "lax.scan, gather each step": _peer("plain_scan:GatherEachStep", "jax"),
    "lax.scan, gather each epoch": _peer("plain_scan:GatherEachEpoch", "jax"),
}
_COMPILED_FIT = "model.fit, XLA, an epoch per call"
_PEERS = _SCANS | {_COMPILED_FIT: _peer("compiled_fit:CompiledFit", "keras")}

# Our contenders, theirs, and the target ratio.
Comparison = tuple[list[str], list[str], float | None]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("studies", nargs="*", help="of logistic, tanh and softmax (default: all)")
    for option in ("--method", "--seed", "--rows"):
        parser.add_argument(option, help="as for `samefit run`")
    options = vars(parser.parse_args())
    if set(options["studies"]) - set(_TARGETS["jax"]):
        parser.error(f"only these studies have targets: {', '.join(_TARGETS['jax'])}")
    selection = select(
        options.pop("studies") or None, impl=_NEURAL, mode="stock,tuned", device="cpu", **options
    )
    selection = replace(selection, implementations=selection.implementations | _PEERS)

    table = plain_table("study", "samefit", "steady", "peer", "steady", "ratio", "target", "")
    with Session(selection) as session:
        groups = defaultdict(dict)
        for cell in session.cells():
            groups[cell.study, cell.method][_name(cell)] = cell
        for (study, method), cells in groups.items():
            if (study, method) == ("tanh", "mle"):
                continue  # No classical library fits it.
            print(study, method, file=sys.stderr)
            for row in _compare(session, study, method, cells):
                table.add_row(study, *row)
    machine = describe_machine()
    show(f"{machine['cpu']}, {machine['cores']} cores, {cell.rows:,} rows", table)


def _name(cell: Cell) -> str:
    if cell.impl in _PEERS:
        return cell.impl
    if (cell.method, cell.mode) == ("sgd", "stock"):
        return {"keras": "model.fit", "torch": "eager loop"}.get(cell.impl, cell.impl)
    return f"{cell.impl} {cell.mode} {cell.method}"


def _compare(
    session: Session, study: str, method: str, cells: dict[str, Cell]
) -> Iterator[list[str]]:
    samplers = {}
    comparisons: list[Comparison]
    if method == "sgd":
        comparisons = [
            (["jax tuned sgd"], list(_SCANS), _TARGETS["jax"][study]),
            (["keras tuned sgd"], ["model.fit"], _TARGETS["keras"][study]),
            (["keras tuned sgd"], [_COMPILED_FIT], None),
            (["torch tuned sgd"], ["eager loop"], _TARGETS["torch"][study]),
        ]
    else:
        judge = session.judge(cells["jax tuned mle"])
        samplers = dict(classical.contenders(judge, session.threads))
        comparisons = [([f"{impl} tuned mle" for impl in _NEURAL], list(samplers), _MLE_TARGET)]

    with ExitStack() as stack:
        for name in dict.fromkeys(
            name for ours, theirs, _ in comparisons for name in ours + theirs
        ):
            if name in cells:
                prepared = stack.enter_context(session.prepare(cells[name]))
                samplers[name] = partial(_sample, prepared)
                samplers[name]()  # Compiles.
        seconds = _interleave(samplers)

    for ours, theirs, target in comparisons:
        ours, theirs = sorted(ours, key=seconds.get), sorted(theirs, key=seconds.get)
        # The fastest of each side is judged, and the rest are shown beside them.
        pairs = [(our, theirs[0]) for our in ours] + [(ours[0], their) for their in theirs[1:]]
        for our, their in pairs:
            ratio = seconds[their] / seconds[our]
            row = [
                our,
                format_seconds(seconds[our]),
                their,
                format_seconds(seconds[their]),
                f"{ratio:.1f}×",
            ]
            if target and (our, their) == pairs[0]:
                row += [f"{target:g}×", "met" if ratio >= target else "MISSED"]
            yield row


def _sample(prepared: PreparedCell) -> float:
    sample = prepared.fit()
    prepared.verify(sample)
    return sample.seconds


def _interleave(samplers: dict[str, classical.Sampler]) -> dict[str, float]:
    samples = defaultdict(list)
    for _ in range(_ROUNDS):
        for name, sampler in samplers.items():
            time.sleep(0.2)  # Until the last contender's threads stop spinning.
            spent = 0.0
            while spent < _SECONDS_PER_TURN:
                samples[name].append(sampler())
                spent += samples[name][-1]
            if spent == float("inf"):
                raise SystemExit(f"{name} gave a wrong answer")
    return {name: median(seconds) for name, seconds in samples.items()}


if __name__ == "__main__":
    main()
