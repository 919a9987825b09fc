"""Run one part of the GPU campaign in under eight minutes, and leave one archive of it.

A step that fails or overruns does not stop those after it. The archive has the stored runs, each
step's log, doctor's output, and a summary with the figures for the docs.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from statistics import median

from samefit.cell import DEFAULT_OUT, DEFAULT_STUDIES, Cell
from samefit.engine import registry
from samefit.engine.gpus import why_no_gpu
from samefit.engine.machine import describe_machine
from samefit.quantities import format_seconds
from samefit.records.evidence import Profile

_PART_SECONDS = 450
_SECONDS_KEPT_FOR_EACH_LATER_STEP = 30
_SECONDS_TO_STOP = 5
_SECONDS_TO_HANG = 120  # For one import or fit, so that a hang does not use up a part.
_FRAMEWORKS = "jax", "torch", "keras"
_IMPLEMENTATIONS = *_FRAMEWORKS, "keras-jax", "keras-torch"
PARTS = "main", "sgd-speed", "mle-speed", *_IMPLEMENTATIONS
# The real 1e7 rows would need most of a small machine's memory, and prove nothing more on a CPU.
_ROWS_TO_REHEARSE_MLE = "2e6"


@dataclass(frozen=True)
class Step:
    """`arguments` follow `python -m`."""

    name: str
    arguments: list[str]
    most_seconds: float = _PART_SECONDS


@dataclass(frozen=True)
class Outcome:
    step: Step
    verdict: str
    seconds: float


def steps_of(part: str, device: str, folder: Path) -> Iterator[Step]:
    """Yield a part's steps, the most valuable first. They store their runs in `folder`."""
    on_device = ["--device", device]
    run, peers = (
        ["samefit", "run", "--out", str(folder), f"--timeout={_SECONDS_TO_HANG}"],
        ["benchmarks.peers", *on_device],
    )
    if device == "cpu":
        peers.append("--no-gate")  # A rehearsal tries the steps. Its speeds say nothing of a GPU's.
    yield Step("doctor", ["samefit", "doctor"], _SECONDS_TO_HANG)
    if part == "main":
        yield Step("main-job", [*run, *on_device])
        yield Step("wide", [*run, "wide", *on_device])
        ladder = "logistic --impl jax --rows 1e3,1e5,1e6"
        yield Step("ladder", [*run, *ladder.split(), "--device", f"cpu,{device}"])
    elif part == "sgd-speed":
        for name in filter(_is_installed, _FRAMEWORKS):
            yield Step(f"speed-{name}", [*peers, *DEFAULT_STUDIES, "--method=sgd", "--impl", name])
    elif part == "mle-speed":
        rows = ["--rows", _ROWS_TO_REHEARSE_MLE] if device == "cpu" else []
        yield Step("speed-mle", [*peers, "logistic-50", "--method=mle", *rows])
    elif _is_installed(part):
        tests = "pytest tests/test_on_gpu.py -p no:benchmark -v -rsfE --durations=0"
        # One word each, or pytest would take the folder for a place to find tests in.
        options = f"--device={device}", f"--impl={part}", f"--runs={folder}"
        yield Step("tests", [*tests.split(), *options])


def run_steps(steps: list[Step], folder: Path, seconds: float) -> Iterator[Outcome]:
    """Run each step within what is left of `seconds`, with its output in a log in `folder`."""
    end = time.monotonic() + seconds
    for number, step in enumerate(steps, start=1):
        print(f"[{number}/{len(steps)}] {step.name}", file=sys.stderr, flush=True)
        began = time.monotonic()
        reserved = min(_SECONDS_KEPT_FOR_EACH_LATER_STEP, seconds / len(steps))
        limit = min(step.most_seconds, end - began - reserved * (len(steps) - number))
        verdict = _run(step, folder / f"{step.name}.log", limit)
        yield Outcome(step, verdict, time.monotonic() - began)


def summarise(part: str, device: str, outcomes: list[Outcome], folder: Path) -> str:
    """Write up a part in Markdown, with every cell that its runs stored."""
    machine = describe_machine()
    gpus = f"{', '.join(machine.gpus)}, driver {machine.gpu_driver}"
    where = (
        "A rehearsal on the CPU, with no GPU figure" if device == "cpu" else why_no_gpu() or gpus
    )
    lines = [f"# Campaign: {part}", "", f"{where}; {machine.cpu}, {machine.cores} cores.", ""]
    lines += [f"- {it.step.name}: {it.verdict}, in {it.seconds:.0f} s" for it in outcomes]
    if part in _IMPLEMENTATIONS and not _is_installed(part):
        lines.append(f"- tests: not run, as {part} is not installed")
    if cells := list(_cell_rows(folder)):
        headings = "cell", "status", "first fit", "steady fit", "device time", "remarks"
        rows = headings, ["---"] * len(headings), *cells
        lines += ["", *(f"| {' | '.join(row)} |" for row in rows)]
    for log in sorted(folder.glob("speed-*.log")):
        lines += ["", "```", log.read_text(encoding="utf-8", errors="replace").strip(), "```"]
    return "\n".join(lines) + "\n"


def _is_installed(name: str) -> bool:
    return not registry.not_installed(name, registry.load_implementation(name))


def _run(step: Step, log: Path, limit: float) -> str:
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-u", "-m", *step.arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        status = process.wait(limit)
    except subprocess.TimeoutExpired:
        # Interrupted, a run keeps the cells that have finished, and pytest reports so far.
        process.send_signal(signal.SIGINT)
        try:
            process.wait(_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
        return "ran out of time"
    return f"failed with status {status}" if status else "passed"


def _cell_rows(folder: Path) -> Iterator[list[str]]:
    """Read the JSON itself, as a GPU host need not have the packages that read a history."""
    for file in sorted(folder.glob("runs/*.json")):
        for stored in json.loads(file.read_bytes())["cells"]:
            name = Cell(*(stored[key.name] for key in fields(Cell))).name(with_rows=True)
            if stored["status"] == "passed":
                seconds, evidence = stored["seconds"], stored["evidence"]
                profile = evidence["gpu"] and evidence["profile"]
                times = map(format_seconds, (seconds["first_fit"], median(seconds["fit"])))
                device_time = str(Profile(**profile)) if profile else ""
                yield [name, "passed", *times, device_time, "; ".join(stored["warnings"])]
            elif stored["status"] != "skipped":
                yield [name, stored["status"], "", "", "", stored["reason"].splitlines()[0]]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.campaign", description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--device", default="gpu", help="gpu (the default), gpu:N, or cpu")
    parser.add_argument("--out", type=Path, default=Path(DEFAULT_OUT, "campaign"))
    options = parser.parse_args()
    # A shell starts a background job with interrupts ignored, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if options.device != "cpu":
        os.environ["SAMEFIT_REQUIRE_GPU"] = "1"  # So that a missing GPU fails, and skips nothing.
    folder = options.out.resolve() / f"{options.part}-{datetime.now(UTC):%Y%m%dT%H%M%S}"
    folder.mkdir(parents=True)
    steps, outcomes = list(steps_of(options.part, options.device, folder)), []
    try:
        for outcome in run_steps(steps, folder, _PART_SECONDS):
            outcomes.append(outcome)
    finally:
        summary = summarise(options.part, options.device, outcomes, folder)
        (folder / "summary.md").write_text(summary, encoding="utf-8")
        archive = shutil.make_archive(str(folder), "gztar", folder.parent, folder.name)
        shutil.rmtree(folder)
        print(f"{summary}\nArchive: {archive}")
    return int(any(outcome.verdict != "passed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
