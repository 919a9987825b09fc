"""Quick stand-ins for a framework. A cell's implementation name says how this one misbehaves."""

import itertools
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

import samefit_jax
import samefit_keras
import samefit_torch
from samefit.cell import CHOICES, OPTIMIZERS
from samefit.contract import Backend, Implementation, Outcome
from samefit.hypothesis import EVERY_PART
from samefit.oracles.dense.reference.descent import replay
from samefit.oracles.dense.reference.network import deviance
from samefit.oracles.dense.reference.optimum import fisher_scoring
from samefit.study import Data


class ToyBackend(Backend):
    def prepare(self, problem, cell):
        if cell.method == "sgd":
            path = replay(problem)
        else:
            path = fisher_scoring(problem.hypothesis, problem.start, Data(problem.x, problem.y))
        right = Outcome(np.atleast_2d(path).astype(cell.dtype), "cpu")
        calls = itertools.count(1)
        return lambda: self.misbehave(cell, right, next(calls))

    def misbehave(self, cell, right, call):
        match cell.impl, cell.study:
            case "crashes", "logistic":
                print("my last words", file=sys.stderr, flush=True)
                os.kill(os.getpid(), signal.SIGSEGV)
            case "forks", "logistic":
                if not (child := os.fork()):
                    time.sleep(600)
                Path("child.pid").write_text(str(child))
                os.abort()
            case "flagged", "logistic" if os.environ["TUNING_FLAG"] == "True" and _is_old():
                print("LLVM ERROR: no such function", file=sys.stderr, flush=True)
                os.abort()
            case "bare", "logistic":
                return right.path
            case "exits", "logistic":
                sys.exit(7)
            case "hangs", "logistic":
                Path("hanging.pid").write_text(f"{os.getpid()} {os.environ['TMPDIR']}\n")
                time.sleep(600)
            case "raises", "logistic":
                raise NotImplementedError("no such [bold]kernel \x1b[0m<&>")
            case "chatty", _:
                print("Epoch 1/20")
                os.write(1, b"from C\n" + sys.stdin.buffer.read())
            case "wrong" | "keras", _:
                return replace(right, path=right.path * 1.1)
            case "wild", _:
                return replace(right, path=right.path + np.finfo(cell.dtype).max / 2)
            case "late", _ if call == 3:
                return replace(right, path=right.path + 0.1)
            case "torch", study if study.endswith("asv.toml"):  # Wrong from its second worker on.
                Path(f"{study}.{os.getpid()}").touch()
                if call > 1 and len(list(Path(study).parent.glob("asv.toml.*"))) > 1:
                    return replace(right, path=right.path + 0.1)
            case "dies", _ if Path("fatal").exists() and right.path.sum() > float(
                Path("fatal").read_text()
            ):
                os.abort()
            case "elsewhere", _:
                return replace(right, device="gpu")
            case "narrower", _:
                return replace(right, path=right.path.astype("float32"))
            case "short", _:
                return replace(right, path=right.path[:, :-1])
        return right


def _is_old():
    """The interpreter in a folder named `new` plays a release that accepts the tuning flag."""
    return Path(sys.prefix).name != "new"


class SumsItsLoss(ToyBackend):
    def mean_loss(self, problem, weights):
        return deviance(problem.hypothesis, weights, Data(problem.x, problem.y)) / 2


PLAIN_SGD = Implementation("tests.toys:ToyBackend", ("numpy",), modes=("stock", "tuned"))
TOY = replace(PLAIN_SGD, optimizers=OPTIMIZERS, has_l2=True, parts=EVERY_PART)
MLE_ONLY = replace(TOY, methods=("mle",), modes=("stock",), devices=("cpu",), dtypes=("float64",))
OTHER_EPSILON = replace(TOY, epsilon_places={"adam": "inside"})
SUMS_ITS_LOSS = replace(TOY, backend="tests.toys:SumsItsLoss")
ABSENT = replace(TOY, packages=("numpy", "no_such_framework"))
BROKEN = replace(TOY, backend="no_such_module:Backend")
PLANTED = replace(samefit_jax.IMPLEMENTATION, backend="tests.planted:PlantedBackend")


def _stand_in(backend, like=TOY):
    return replace(like, backend=f"tests.{backend}", choices=CHOICES, runs_by_default=True)


GPU_TOY = _stand_in("stand_in_device:StandInDevice")
SLOW_BATCHES = replace(GPU_TOY, batches_seeds=lambda cell: True)
LIKE_JAX_ON_GPU = replace(TOY, gpu_requirement=samefit_jax.IMPLEMENTATION.gpu_requirement)
KERAS_ON_STAND_IN = _stand_in("stand_in_tensorflow:Keras", samefit_keras.IMPLEMENTATION)
FLAGGED = replace(TOY, switches=lambda setup: {"TUNING_FLAG": str(setup.mode == "tuned")})
TORCH_GRAPHS = _stand_in("stand_in_cuda:Torch", samefit_torch.IMPLEMENTATION)
KERAS_GRAPHS = _stand_in("stand_in_cuda:Keras", samefit_keras.ON_TORCH)
JAX_RECOMPILES = _stand_in("recompiling:in_jax", samefit_jax.IMPLEMENTATION)
KERAS_RECOMPILES = _stand_in("recompiling:in_keras", samefit_keras.IMPLEMENTATION)
OLD_KERAS = replace(
    samefit_keras.ON_JAX,
    switches=lambda setup: samefit_keras.ON_JAX.switches(setup) | {"KERAS_X64_MODE": "off"},
)
