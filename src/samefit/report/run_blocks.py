"""Describe a run in blocks: a table of its cells, followed by notes on them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from samefit.quantities import format_bytes, format_seconds
from samefit.records.blocks import Block, Notes, Styled, Text, TextTable, Tone
from samefit.records.history import Step
from samefit.records.run import CellResult, Run, WorkloadRecord
from samefit.report.summary import Summary

TONES: dict[str, Tone] = {"passed": "good", "failed": "bad", "error": "warning", "skipped": "muted"}
# A study with more than four weights shows only its first three, so that it fits in 80 columns.
_MAX_WEIGHTS, _WEIGHTS_OF_MANY = 4, 3


def run_blocks(summary: Summary, *, with_estimates: bool = False) -> Iterator[Block]:
    """Describe the latest run. It opens with a grid of times, or with a table for each study."""
    run = summary.run
    yield from _workload_tables(run)
    if with_estimates:
        yield from _study_tables(run)
        yield ""
    elif not all(cell.is_workload for cell in run.cells):
        yield (
            "Every fit is checked against a float64 reference, and timed only if its answer is "
            "right. sgd follows a fixed recipe of small steps, and mle goes straight to the best "
            "weights. A time is the median of whole fits after compiling, with a clear winner in "
            "bold."
        )
        yield _grid(summary)
    yield Notes([*_reasons(run), *_findings(run)])
    costs = [
        f"{cell.name(with_rows=run.is_ladder)}: {cell.cost}" for cell in run.cells if cell.cost
    ]
    yield Notes(costs, "The cost of the chosen arithmetic")
    yield Notes([f"{each.cell}: {each.description}" for each in summary.crossovers], "CPU and GPU")
    yield Notes([step_in_words(step) for step in summary.recent_steps], "Changes in the history")


def step_in_words(step: Step) -> Styled:
    """Say which cell changed in the history, how, and what else changed at that run."""
    cell = step.series.cell.name(with_rows=True)
    change: tuple[str, Tone] = step.description, "good" if step.is_welcome else "bad"
    return Styled(f"run {step.point.number}, {cell}: ", change, f"\n  changed: {step.cause}")


def _grid(summary: Summary) -> TextTable:
    """Return a row for each study and kind of fit, with a column for each implementation."""
    rows: dict[tuple[str, str], dict[str, Text]] = defaultdict(dict)
    cells = [cell for cell in summary.run.cells if not cell.is_workload]
    for cell in cells:
        fit = summary.variant(cell) + summary.rung(cell)
        rows[cell.study, fit][cell.impl] = _outcome(summary, cell)
    names = list(dict.fromkeys(cell.impl for cell in cells))
    body = ([*key, *(row.get(name, "") for name in names)] for key, row in rows.items())
    return TextTable([["study", "fit", *names], *body], "words")


def _outcome(summary: Summary, cell: CellResult) -> Styled:
    """Return a cell's entry in the grid: its time if it passed, or else its status."""
    if cell.status != "passed":
        return Styled(("wrong" if cell.status == "failed" else cell.status, TONES[cell.status]))
    time: tuple[str, Tone] = (
        format_seconds(cell.steady),
        "strong" if summary.is_fastest(cell) else "good",
    )
    profile = cell.evidence.gpu_profile if cell.evidence else None
    disturbed = " (disturbed)" if cell.is_disturbed else ""
    return Styled(time, disturbed, f"; device time {profile}" if profile else "")


def _workload_tables(run: Run) -> Iterator[Block]:
    """Yield a heading and a table of times for each workload, and what a pass means."""
    cells = [result for result in run.cells if result.is_workload]
    for name, group in groupby(cells, lambda result: result.study):
        if not (name in run.studies and (workload := run.studies[name].workload)):
            continue
        work = "training steps" if workload.trains else "forward passes"
        heading = f"  {workload.steps:,} {work}, {workload.weights:,} weights"
        head = ["", "verdict", "step", "examples\na second", "compile", "peak\nmemory"]
        results = list(group)
        head += ["catches\na fault of", *(["accuracy"] if any(r.accuracy for r in results) else [])]
        yield from ("", Styled((name, "strong"), heading))
        yield TextTable([head, *(_workload_row(result, workload) for result in results)])
    if passed := [result for result in cells if result.status == "passed"]:
        meaning = "A pass shows that each step agrees with the same code in float64."
        if any(result.is_users_workload for result in passed):
            meaning += " It cannot show that the model is the one that you meant."
        if any(result.measured("same-losses") for result in passed):
            meaning += " The frameworks that passed also agree on the loss at each step."
        yield from ("", meaning)


def _workload_row(result: CellResult, workload: WorkloadRecord) -> list[Text]:
    is_partial = result.status == "passed" and any(c.status == "skipped" for c in result.checks)
    verdict = Styled(
        ("passed in part", "warning") if is_partial else (result.status, TONES[result.status])
    )
    impl = "" if result.is_users_workload else f"{result.impl} "
    row: list[Text] = [f"{impl}{result.mode} {result.device}", verdict]
    if not (timing := result.timing):
        return row
    gpu = result.evidence.gpu if result.evidence else None
    memory = gpu.peak_memory_bytes if gpu else timing.peak_memory_bytes
    fault = result.checks[0].measured.get("smallest_fault")
    disturbed = " (disturbed)" if result.is_disturbed else ""
    return [
        *row,
        format_seconds(timing.steady / workload.steps) + disturbed,
        f"{workload.examples / timing.steady:,.0f}",
        format_seconds(max(0, timing.first_fit - timing.steady)),
        format_bytes(memory) if memory else "",
        f"{np.format_float_positional(100 * fault, 2, fractional=False, trim='-')}%"
        if fault
        else "",
        *([f"{result.accuracy:.3f}"] if result.accuracy else []),
    ]


def _study_tables(run: Run) -> Iterator[Block]:
    """Yield a heading and a table of estimates for each study and size, and any posteriors."""
    tried = [
        result for result in run.cells if result.status != "skipped" and not result.is_workload
    ]
    for (name, rows), group in groupby(tried, lambda result: (result.study, result.rows)):
        if not (study := run.studies.get(name)):
            continue
        results, terms, heading = list(group), study.terms, f"{rows:,} rows, seed {study.seed}"
        if any(result.recipe_changes for result in results):
            heading += f"; {study.recipe}"
        if len(terms) > _MAX_WEIGHTS:
            heading += f"; the first {_WEIGHTS_OF_MANY} of {len(terms)} weights"
            terms = terms[:_WEIGHTS_OF_MANY]
        yield from ("", Styled((name, "strong"), f"  {heading}"))
        yield _estimates(terms, study.truth, results)
        for result in results:
            if posterior := result.posterior:
                yield from ("", f"{result}: {posterior.heading}")
                yield TextTable(posterior.table(study.terms))


def _estimates(
    terms: Sequence[str], truth: Sequence[float] | None, results: list[CellResult]
) -> TextTable:
    """Return one study's estimates beside the truth, with their verdicts and times."""

    def weights(values: Sequence[float]) -> list[str]:
        shown = [f"{value:.3f}" if abs(value) < 1000 else f"{value:.0e}" for value in values]
        return shown[: len(terms)] or [""] * len(terms)

    head = ["", *("\n".join(term.rsplit(" ", 1)) for term in terms), "accuracy", "verdict"]
    head += ["first\nfit", "steady\nfit"]
    if any(result.evidence and result.evidence.gpu_profile for result in results):
        head += ["device\ntime", "kernel\nlaunches"]
    groups: dict[str, list[Sequence[Text]]] = defaultdict(list)
    for result in results:
        row: list[Text] = [f" {result.impl} {result.mode}", *weights(result.weights)]
        row.append("" if result.accuracy is None else f"{result.accuracy:.5f}")
        row.append(Styled((result.status, TONES[result.status])))
        if timing := result.timing:
            row += map(format_seconds, [timing.first_fit, timing.steady])
        if profile := result.evidence and result.evidence.gpu_profile:
            row += [profile.time_in_words, profile.launches_in_words]
        precision = " tf32" if result.precision == "tf32" else ""
        groups[f"{result.method} {result.dtype} {result.device}{precision}"].append(row)
    rows: list[Sequence[Text]] = [head, ["truth", *weights(truth)]] if truth else [head]
    for name, members in groups.items():
        rows += [[Styled((name, "strong"))], *members]
    return TextTable(rows)


def _findings(run: Run) -> Iterator[str]:
    """Yield the GPUs that were used, the claims that were verified, and the run's own notes."""
    evidence = {result.device: result.evidence for result in run.cells if result.evidence}
    for device, gpu in ((device, each.gpu) for device, each in evidence.items()):
        if gpu:
            yield f"{device} is {gpu.model}, with driver {gpu.driver} for CUDA {gpu.driver_cuda}"
    failed = {result.study for result in run.cells if result.status == "failed"}
    for name, study in run.studies.items():
        if study.claim and name not in failed:
            yield f"{name}, verified: {study.claim.statement}"
    yield from run.notes


def _reasons(run: Run) -> Iterator[Styled]:
    """Yield each distinct reason once, the worst first, after the words that its cells share."""
    tone_by_kind: dict[str, Tone] = {"failed": "bad", "error": "warning", "warning": "warning"}
    tone_by_kind |= {"skipped": "muted", "note": "muted"}
    cells_by_reason: dict[tuple[str, str], list[list[str]]] = defaultdict(list)
    for result in run.cells:
        reasons = [(str(result.status), result.reason)] if result.reason else []
        reasons += [("warning", warning) for warning in result.warnings]
        reasons += [("note", note) for note in result.notes]
        skipped = (check for check in result.checks if check.status == "skipped")
        reasons += [("note", f"no {check.name} check: {check.detail}") for check in skipped]
        rung = [f"on {result.rows:,} rows"] if run.is_ladder else []
        for key in reasons:
            cells_by_reason[key].append([*str(result).split(), *rung])
    for kind, tone in tone_by_kind.items():
        for (reason_kind, reason), cells in cells_by_reason.items():
            if reason_kind == kind:
                words = [word for word in cells[0] if all(word in cell for cell in cells)]
                if len(cells) > 1:
                    words.append(f"({len(cells)} cells)")
                yield Styled((kind, tone), f" {' '.join(words)}: {reason}")
