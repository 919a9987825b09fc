"""Count the exit statuses of `samefit compare` on its default cells, by the command itself.

A changed side is an environment like this one, but for a few lines added to one installed file.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections import Counter
from pathlib import Path
from statistics import median

from benchmarks.calibration.load import LOADS, loaded

# Of PyTorch's cells, only `transformer` uses Adam. Its steps are made a tenth longer.
_SLOWER = """
import time
def zero_grad(self, right=Adam.zero_grad):
    self.began = time.perf_counter()
    right(self)
    if not self._optimizer_step_post_hooks:
        self.register_step_post_hook(linger)
def linger(self, *_):
    end = 1.1 * time.perf_counter() - 0.1 * self.began
    while time.perf_counter() < end:
        pass
Adam.zero_grad = zero_grad
"""
_SCALED = """
import functools
{0} = functools.wraps({0})((lambda right: lambda *a, **k: right(*a, **k) * 1.001)({0}))
"""
_FASTER_DECAY = """
def __init__(self, *args, right=Adam.__init__, **options):
    right(self, *args, **options)
    self.param_groups[0]["betas"] = 0.899, 0.999
Adam.__init__ = __init__
"""
_LAST_EPOCH_LOST = """
def fit(self, *args, right=Trainer.fit, epochs=1, **options):
    return right(self, *args, epochs=max(1, epochs - 1), **options)
Trainer.fit = fit
"""
# The file to change, and what to add to it.
CHANGES = {
    "slowdown": ("torch/optim/adam.py", _SLOWER),
    "convolution": ("jax/_src/lax/convolution.py", _SCALED.format("conv_general_dilated")),
    "attention": ("torch/nn/functional.py", _SCALED.format("scaled_dot_product_attention")),
    "normalisation": (
        "keras/src/layers/normalization/layer_normalization.py",
        _SCALED.format("LayerNormalization.call"),
    ),
    "adam": ("torch/optim/adam.py", _FASTER_DECAY),
    "fit": ("keras/src/backend/tensorflow/trainer.py", _LAST_EPOCH_LOST),
}


def changed_environment(folder: Path, file: str, addition: str) -> str:
    """Make an environment with one package changed, and return its interpreter."""
    venv.create(folder, symlinks=True)
    ours, [theirs] = Path(sysconfig.get_path("purelib")), folder.glob("lib/*/site-packages")
    (theirs / "rest.pth").write_text(str(ours))
    package = Path(file).parts[0]
    shutil.copytree(ours / package, theirs / package, copy_function=os.symlink)
    (theirs / file).unlink()
    (theirs / file).write_text(f"{(ours / file).read_text()}\n{addition}\n")
    return str(folder / "bin/python")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["unchanged", "slowdown"], help=str([*CHANGES]))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--load", choices=LOADS, default=LOADS[0])
    options, passed_on = parser.parse_known_args()
    for case in options.cases:
        with loaded(options.load), tempfile.TemporaryDirectory() as scratch:
            new = "current"
            if case != "unchanged":
                new = changed_environment(Path(scratch, "changed"), *CHANGES[case])
            command = [sys.executable, "-m", "samefit", "compare", "current", new, "--json"]
            statuses, seconds = Counter(), []
            for _ in range(options.trials):
                began = time.monotonic()
                done = subprocess.run([*command, *passed_on], cwd=scratch, capture_output=True)
                seconds.append(time.monotonic() - began)
                statuses[done.returncode] += 1
                rounds = max(cell["processes"] for cell in json.loads(done.stdout)["cells"])
                trial = f"{case}: exit {done.returncode} in {seconds[-1]:.0f} s, {rounds} rounds"
                print(done.stderr.decode(), trial, file=sys.stderr, flush=True)
        counts = ", ".join(f"{count} exit {status}" for status, count in sorted(statuses.items()))
        times = f"{median(seconds):.0f} s each, at most {max(seconds):.0f} s"
        print(f"{options.load}, {case}: {counts}; {times}", flush=True)


if __name__ == "__main__":
    main()
