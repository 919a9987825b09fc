"""Count each tool's verdicts on identical sides and on real slowdowns of one JAX fit."""

import argparse
import sys
import tempfile
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import median

from benchmarks.calibration import with_peers, with_samefit
from benchmarks.calibration.load import LOADS, loaded

# The new side's function, and the threshold.
_CASES = {
    "identical": ("fit", "5%"),
    "10%": ("slower_by_10", "5%"),
    "3%": ("slower_by_3", "2%"),
}
_TOOLS = {
    "samefit": with_samefit.live,
    "samefit-stored": with_samefit.stored,
    "asv": with_peers.asv,
    "pytest-benchmark": with_peers.pytest_benchmark,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.calibration", description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    for option, choices in {"load": LOADS, "tool": _TOOLS, "case": _CASES}.items():
        parser.add_argument(f"--{option}", nargs="+", choices=list(choices), default=list(choices))
    options = parser.parse_args()
    for load in options.load:
        with loaded(load), tempfile.TemporaryDirectory() as scratch:
            for tool, case in product(options.tool, options.case):
                if tool == "samefit-stored" and case != "identical":
                    continue  # Changes this small cannot show against a stored run.
                trials = []
                for trial in _TOOLS[tool](*_CASES[case], options.trials, Path(scratch)):
                    trials.append(trial)
                    print(load, tool, case, *trial, file=sys.stderr, flush=True)
                print(f"{load}, {tool}, {case}: {_summary(trials)}", flush=True)


def _summary(trials: list[with_samefit.Trial]) -> str:
    verdicts, seconds, ratios = zip(*trials, strict=True)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(verdicts).most_common())
    ratio = f"; median ratio {median(ratios):.3f}" if all(ratios) else ""
    return f"{counts}; {median(seconds):.1f} s each, at most {max(seconds):.1f} s{ratio}"


if __name__ == "__main__":
    main()
