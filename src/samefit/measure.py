"""Verify one cell, and only then time it."""

from samefit.cell import Cell
from samefit.diagnostics import describe_fit
from samefit.errors import CellError, NotApplicableError
from samefit.prepared import PreparedCell, Sample, WrongAnswerError
from samefit.results import CellResult, Timing
from samefit.session import Session

# Steady samples go on for this long, within these counts.
_SAMPLING_SECONDS = 0.3
_MIN_SAMPLES, _MAX_SAMPLES = 3, 25


def measure(session: Session, cell: Cell) -> CellResult:
    try:
        with session.prepare(cell) as prepared:
            first = prepared.fit()
            verdict = prepared.verify(first)
            samples = _steady_samples(prepared)
            # Afterwards, so that no check competes with a timed fit.
            for sample in samples:
                prepared.verify(sample)
            timing = Timing(
                imports=prepared.facts.import_seconds,
                load=prepared.load_seconds,
                first_fit=first.seconds,
                fits=tuple(sample.seconds for sample in samples),
                threads=first.outcome.threads or session.threads,
                compile_cache=first.outcome.compile_cache,
                peak_memory_bytes=prepared.peak_memory_bytes(),
            )
    except WrongAnswerError as error:
        diagnostics = describe_fit(session.judge(cell).problem, error.path)
        return CellResult(cell, "failed", str(error), error.verdict, diagnostics=diagnostics)
    except CellError as error:
        return CellResult(cell, "error", str(error))
    except NotApplicableError as error:
        return CellResult(cell, "skipped", str(error))
    diagnostics = describe_fit(session.judge(cell).problem, first.outcome.path)
    return CellResult(cell, "passed", verdict=verdict, timing=timing, diagnostics=diagnostics)


def _steady_samples(prepared: PreparedCell) -> list[Sample]:
    samples = [prepared.fit() for _ in range(_MIN_SAMPLES)]
    while len(samples) < _MAX_SAMPLES and sum(s.seconds for s in samples) < _SAMPLING_SECONDS:
        samples.append(prepared.fit())
    return samples
