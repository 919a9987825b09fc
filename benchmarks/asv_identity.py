"""An asv plugin that makes framework versions and the GPU model part of a series' identity.

asv knows neither, and has no hook for them, so this wraps two of its functions. The test of the
asv suite guards both.
"""

import hashlib
import json
import subprocess
from functools import cache

from asv.commands import run as run_command
from asv.environment import ExistingEnvironment

_LIST = """
import json, sys
from importlib.metadata import distributions

found = {name: next(iter(distributions(name=name)), None) for name in sys.argv[1:]}
print(json.dumps({name: each.version if each else "none" for name, each in found.items()}))
"""
# Runs in the environment under test.
_PROBE = """
import json, os, subprocess, sys
from samefit.engine.machine import describe_machine

owners = {"jax": "jax flax optax", "keras": "keras tensorflow", "torch": "torch"}
owners["statsmodels"] = "statsmodels"
versions = {}
for impl, names in owners.items():
    python = os.environ.get("SAMEFIT_PYTHON_" + impl.upper()) or sys.executable
    command = [os.path.expanduser(python), "-c", sys.argv[1], *names.split()]
    versions |= json.loads(subprocess.check_output(command))
gpu = " + ".join(describe_machine().gpus) or "none"
others = {"gpu": gpu, "python": "%d.%d" % sys.version_info[:2]}
print(json.dumps(versions | others))
"""


@cache
def _digest(python: str) -> str:
    identity = subprocess.run(
        [python, "-c", _PROBE, _LIST], stdout=subprocess.PIPE, check=True
    ).stdout
    return hashlib.sha256(identity).hexdigest()[:8]


def setup() -> None:
    run_benchmarks = run_command.run_benchmarks

    def run_identified(benchmarks, environment, *, results, **options):
        results.params.update(json.loads(environment.run(["-c", _PROBE, _LIST])))
        return run_benchmarks(benchmarks, environment, results=results, **options)

    run_command.run_benchmarks = run_identified
    # Results are filed by this name. asv's own is the interpreter's path, so a run after an
    # upgrade would overwrite the one before it.
    ExistingEnvironment.name = property(
        lambda environment: f"existing-{_digest(environment._executable)}"
    )
