"""Each tuned cell against its peers."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks.peers.many_features import LOGISTIC_50
from benchmarks.peers.rounds import interleave, ratio_rows
from samefit.cell import DEFAULT_STUDIES, Cell
from samefit.contract import Implementation
from samefit.engine import registry
from samefit.engine.measure import start_workers
from samefit.engine.sampler import Sampler
from samefit.engine.selection import Selection, select
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.study import Study

_NEURAL = ("jax", "keras", "torch")
_TARGETS = {
    "jax": {"logistic": 2, "tanh": 1.5, "softmax": 1.5},
    "keras": {"logistic": 150, "tanh": 150, "softmax": 150},
    "torch": {"logistic": 10, "tanh": 25, "softmax": 5},
}
_MLE_TARGET = 5
_GPU_TARGET, _GPU_MLE_TARGET = 10, 20
_FIFTY = "logistic-50"
_MANY_ROWS = 1_000_000  # Beyond these, a classical fit takes many seconds.
STUDIES = (*DEFAULT_STUDIES, "wide", _FIFTY)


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


def compare(studies: list[str], **options: str | None) -> Iterator[list[str]]:
    selection = _select(studies, **options)
    with Session() as session:
        start_workers(session, selection.tasks)
        groups = defaultdict(dict)
        for task in selection.tasks:
            if _is_compared(cell := task.cell):
                groups[cell.study, cell.rows, cell.method][_name(cell)] = task
        for (study, rows, method), tasks in groups.items():
            print(study, rows, method, file=sys.stderr)
            for row in _compare(session, selection.sources[study].study, tasks):
                print(" ", *row, sep="  ", file=sys.stderr)  # In case the rest is cut short.
                yield [study, f"{rows:,}", *row]


def _select(studies: list[str], device: str, impl: str | None, **options: str | None) -> Selection:
    installed = [
        name
        for name in _NEURAL
        if not registry.not_installed(name, registry.load_implementation(name))
    ]
    implementations = select(impl=impl or installed).implementations
    names = studies or (DEFAULT_STUDIES if device == "cpu" else STUDIES)
    return select(
        {name: LOGISTIC_50 if name == _FIFTY else name for name in names},
        impl=implementations | (_PEERS if device == "cpu" else {}),
        mode="stock,tuned",
        device=device,
        **options,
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


def _compare(session: Session, study: Study, tasks: dict[str, Task]) -> Iterator[list[str]]:
    cells = {name: task.cell for name, task in tasks.items()}
    task, samplers = next(iter(tasks.values())), {}
    cell = task.cell
    if cell.method == "sgd":
        comparisons = list(_sgd_comparisons(cells))
    else:
        from benchmarks.peers import classical  # It needs scikit-learn and statsmodels.

        samplers = dict(
            classical.contenders(study, session.oracle(task), cell.seed, session.threads)
        )
        gpu_target = _GPU_MLE_TARGET if cell.study == _FIFTY else None
        target = gpu_target if cell.setup.on_gpu else _MLE_TARGET
        comparisons = [(list(cells), list(samplers), target)]

    names = dict.fromkeys(name for ours, theirs, _ in comparisons for name in ours + theirs)
    with ExitStack() as loaded:
        fits = {
            name: loaded.enter_context(Sampler(session, tasks[name]))
            for name in names
            if name in cells
        }
        with ExitStack() as watched:
            for name, fit in fits.items():
                watched.enter_context(fit.watching())
                samplers[name] = fit.sample
            seconds = interleave(samplers, rounds=3 if cell.rows > _MANY_ROWS else 5)
        for name, fit in fits.items():
            evidence = fit.finish().evidence
            profile = [f"device time {evidence.profile}"] if evidence.gpu_profile else []
            for remark in [*profile, *evidence.warnings]:
                print(f"  {name}: {remark}", file=sys.stderr)

    for ours, theirs, target in comparisons:
        yield from ratio_rows(seconds, ours, theirs, target)
