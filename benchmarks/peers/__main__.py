"""Time samefit and its peers in interleaved rounds, and print the ratios of their medians.

Every sample's answer is checked, a peer's too. It exits 1 if a target is missed.
"""

import argparse
import sys
from importlib import import_module

from benchmarks.peers import cells
from samefit.cli.terminal import show
from samefit.engine.machine import describe_machine
from samefit.errors import CellError, ExitStatus
from samefit.records.blocks import TextTable

# Each module is imported only if it is wanted, as a GPU host may lack its peers.
_FEATURES = {"fit": "first_fit", "bayes": "posteriors", "sweep": "sweeps"}


def main() -> int:
    names = *cells.STUDIES, *_FEATURES
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"of {', '.join(names)}")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    for option in ("--impl", "--method", "--seed", "--rows"):
        parser.add_argument(option, help="as for `samefit run`")
    parser.add_argument("--no-gate", action="store_true", help="exit 0 even if a target is missed")
    options = vars(parser.parse_args())
    named, no_gate = options.pop("workloads"), options.pop("no_gate")
    if set(named) - set(names):
        parser.error(f"choose workloads from: {', '.join(names)}")

    studies = [name for name in named if name in cells.STUDIES]
    rows = list(cells.compare(studies, **options)) if studies or not named else []
    seed, size = (options[it] and int(float(options[it])) for it in ("seed", "rows"))
    everything = not (named or options["impl"] or options["method"]) and options["device"] == "cpu"
    for name, module in _FEATURES.items():
        if everything or name in named:
            rows += import_module(f"benchmarks.peers.{module}").compare(seed, size)
    head = ["workload", "rows", "samefit", "time", "peer", "time", "ratio", "target", ""]
    table = TextTable([head, *rows], "words")
    machine = describe_machine()
    show(", ".join([machine.cpu, f"{machine.cores} cores", *machine.gpus]), table)
    return int(not no_gate and any("MISSED" in row for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except CellError as error:
        print(error, file=sys.stderr)
        sys.exit(ExitStatus.NO_VERDICT)
