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
from statistics import median

from benchmarks.peers import classical
from benchmarks.peers.many_features import LOGISTIC_50
from samefit import registry
from samefit.cell import DEFAULT_STUDIES, Cell
from samefit.checks.judge import Judge
from samefit.commands.terminal import plain_table, show
from samefit.contract import Implementation
from samefit.errors import CellError, ExitStatus
from samefit.machine import describe_machine
from samefit.plan import Selection, select
from samefit.prepared import PreparedCell
from samefit.session import Session
from samefit.study import Study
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
_GPU_TARGET, _GPU_MLE_TARGET = 10, 20
_PILOT_ROWS = 100_000
_FIFTY = "logistic-50"
_STUDIES = (*DEFAULT_STUDIES, "wide", _FIFTY)


def _peer(backend: str, *packages: str) -> Implementation:
    switches = {"KERAS_BACKEND": "tensorflow"}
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
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(_STUDIES)}")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    for option in ("--impl", "--method", "--seed", "--rows"):
        parser.add_argument(option, help="as for `samefit run`")
    options = vars(parser.parse_args())
    if set(options["studies"]) - set(_STUDIES):
        parser.error(f"choose studies from: {', '.join(_STUDIES)}")
    selection = _select(**options)

    table = plain_table(
        "study", "rows", "samefit", "steady", "peer", "steady", "ratio", "target", ""
    )
    with Session(selection) as session:
        groups = defaultdict(dict)
        for cell in session.cells():
            if _is_compared(cell):
                groups[cell.study, cell.rows, cell.method][_name(cell)] = cell
        for (study, rows, method), cells in groups.items():
            print(study, rows, method, file=sys.stderr)
            for row in _compare(session, selection.studies[study], cells):
                table.add_row(study, f"{rows:,}", *row)
    machine = describe_machine()
    show(", ".join([machine["cpu"], f"{machine['cores']} cores", *machine["gpus"]]), table)


def _select(studies: list[str], device: str, impl: str | None, **options: str | None) -> Selection:
    installed = [
        name
        for name in _NEURAL
        if not registry.not_installed(name, registry.load_implementation(name))
    ]
    selection = select(impl=impl or installed, mode="stock,tuned", device=device, **options)
    names = studies or (DEFAULT_STUDIES if device == "cpu" else _STUDIES)
    return replace(
        selection,
        studies={it: LOGISTIC_50 if it == _FIFTY else registry.load_study(it) for it in names},
        implementations=selection.implementations | (_PEERS if device == "cpu" else {}),
    )


def _is_compared(cell: Cell) -> bool:
    if cell.method == "sgd":
        return cell.study != _FIFTY
    # No classical library fits hidden layers.
    return cell.mode == "tuned" and cell.study not in ("tanh", "wide")


def _name(cell: Cell) -> str:
    if cell.impl in _PEERS:
        return cell.impl
    if (cell.method, cell.mode) == ("sgd", "stock"):
        return {"keras": "model.fit", "torch": "eager loop"}.get(cell.impl, f"{cell.impl} stock")
    return f"{cell.impl} {cell.mode} {cell.method}"


def _sgd_comparisons(cells: dict[str, Cell]) -> Iterator[Comparison]:
    stock = {cell.impl: name for name, cell in cells.items() if cell.mode == "stock"}
    for name, cell in cells.items():
        if cell.mode != "tuned":
            continue
        if cell.setup.on_gpu:
            # `wide` is bound by arithmetic, which is the same in both modes.
            yield [name], [stock[cell.impl]], None if cell.study == "wide" else _GPU_TARGET
            continue
        peers = list(_SCANS) if cell.impl == "jax" else [stock[cell.impl]]
        yield [name], peers, _TARGETS.get(cell.impl, {}).get(cell.study)
        if cell.impl == "keras":
            yield [name], [_COMPILED_FIT], None


def _compare(session: Session, study: Study, cells: dict[str, Cell]) -> Iterator[list[str]]:
    cell, samplers = next(iter(cells.values())), {}
    if cell.method == "sgd":
        comparisons = list(_sgd_comparisons(cells))
    else:
        pilot = judge = session.judge(cell)
        if cell.rows > 2 * _PILOT_ROWS:
            pilot = Judge(study, "mle", seed=cell.seed, rows=_PILOT_ROWS)
        samplers = dict(classical.contenders(judge, pilot, session.threads))
        gpu_target = _GPU_MLE_TARGET if cell.study == _FIFTY else None
        target = gpu_target if cell.setup.on_gpu else _MLE_TARGET
        comparisons = [(list(cells), list(samplers), target)]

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
    try:
        main()
    except CellError as error:
        print(error, file=sys.stderr)
        sys.exit(ExitStatus.NO_VERDICT)
