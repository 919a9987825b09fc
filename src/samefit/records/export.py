"""Export stored runs and predictions: as a pandas frame, and as CSV for spreadsheets."""

import codecs
import io
import warnings

import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv

from samefit.cell import DEFAULT_OUT
from samefit.records import store
from samefit.records.run import Run
from samefit.records.store import Location

_NUMERIC_COLUMNS = [
    "accuracy", "deviance", "import_seconds", "load_seconds", "first_fit_seconds", "fit_seconds",
    "fit_min_seconds", "fit_max_seconds", "threads", "peak_memory_bytes",
    "peak_device_memory_bytes", "transfer_seconds", "device_seconds", "kernel_launches",
]  # fmt: skip


def load_runs(*sources: Location) -> pd.DataFrame:
    """Return stored runs as a table, with a row for each cell of each run, oldest first.

    Args:
        *sources: Stored runs, or folders of them. The default is `reports`. A file that cannot be
            read is left out with a warning.

    Raises:
        UsageError: If there is no run at all.
    """
    archive = store.read_archive(sources or [DEFAULT_OUT])
    for reason in archive.left_out:
        warnings.warn(f"left out {reason}", stacklevel=2)
    return to_frame(archive.runs)


def to_frame(runs: list[Run]) -> pd.DataFrame:
    """Return a table with a row for each cell of each run."""
    rows = []
    for run in runs:
        machine = run.environment.machine
        about_run = {
            "run": run.name,
            "started": run.start_time,
            "host": machine.name,
            "hardware": machine.hardware,
        }
        for result in run.cells:
            times, worker = result.seconds, run.worker_of(result)
            versions = worker.versions.items() if worker else ()
            evidence = result.evidence
            gpu = evidence.gpu if evidence else None
            profile = evidence.gpu_profile if evidence else None
            rows.append(
                {
                    **about_run,
                    **vars(result.cell),
                    "status": result.status,
                    "reason": result.reason,
                    "accuracy": result.accuracy,
                    "deviance": result.deviance,
                    "import_seconds": times["import"],
                    "load_seconds": times["load"],
                    "first_fit_seconds": times["first_fit"],
                    "fit_seconds": result.steady if times["fit"] else None,
                    "fit_min_seconds": min(times["fit"], default=None),
                    "fit_max_seconds": max(times["fit"], default=None),
                    "samples": len(times["fit"]),
                    "compile_cache": result.compile_cache,
                    "threads": result.threads,
                    "peak_memory_bytes": result.peak_memory_bytes,
                    "bit_identical": evidence and evidence.bit_identical,
                    "gpu": gpu and gpu.model,
                    "peak_device_memory_bytes": gpu and gpu.peak_memory_bytes,
                    "transfer_seconds": gpu and gpu.transfer_seconds,
                    "device_seconds": profile and profile.device_seconds,
                    "kernel_launches": profile and profile.kernel_launches,
                    "warnings": "; ".join(result.warnings),
                    "versions": ", ".join(f"{name} {number}" for name, number in versions),
                    "samefit": run.environment.samefit,
                }
            )
    for row in rows:
        for name, value in row.items():
            # An error can quote bytes that are not UTF-8, which no table can hold.
            if isinstance(value, str) and not value.isascii():
                row[name] = value.encode(errors="replace").decode()
    return pd.DataFrame(rows).astype(dict.fromkeys(_NUMERIC_COLUMNS, float))


# Spreadsheets run a cell that begins with one of these, even after white space.
_FORMULA_START = r"^([\pZ\pC]*[=+\-@]|[\t\r\n])"


def to_csv(frame: pd.DataFrame) -> bytes:
    """Return a table as UTF-8 CSV that is safe to open in a spreadsheet.

    Text that looks like a formula gets a leading apostrophe, which keeps it text.
    """
    text = frame.select_dtypes(exclude="number").astype("string")
    columns = {
        name: pyarrow.compute.replace_substring_regex(pa.array(text[name]), _FORMULA_START, r"'\1")
        if name in text
        else pa.array(frame[name])
        for name in frame
    }
    file = io.BytesIO()
    file.write(codecs.BOM_UTF8)  # Without it, Excel takes UTF-8 for a legacy encoding.
    pyarrow.csv.write_csv(pa.table(columns), file)
    return file.getvalue()
