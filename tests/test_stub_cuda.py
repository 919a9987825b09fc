"""PyTorch's real GPU path, with Inductor, Triton and CUDA graphs, on a stub CUDA library."""

import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from samefit.cell import Setup
from samefit.engine.registry import load_implementation
from tests.conftest import ROOT

pytestmark = pytest.mark.stub_cuda

SITE = Path(sysconfig.get_path("purelib"))
# Two full batches and a short one, so that each epoch replays two graphs.
SGD = {"method": "sgd", "rows": 2500, "batch_size": 1000, "epochs": 3}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The stub, with a function that does nothing for each one that it lacks."""
    folder, headers = tmp_path_factory.mktemp("cuda"), SITE / "nvidia/cu13/include"
    assert headers.exists(), "this needs a CUDA 13 build of PyTorch; run `make test-stub-cuda`"

    def symbols(*arguments):
        listed = subprocess.check_output(["nm", *arguments], cwd=folder, text=True)
        return set(re.findall(r" (cu(?:da|blas)?[A-Z]\w+)", listed))

    compiler = ["gcc", "-fPIC", f"-I{headers}"]
    subprocess.run([*compiler, "-c", ROOT / "tests/stubs/cuda.c"], cwd=folder, check=True)
    needed = symbols("--dynamic", "--undefined-only", *SITE.glob("torch/lib/*.so"))
    needed |= set(re.findall(r"\bcu[A-Z]\w+", (headers / "cuda.h").read_text()))
    missing = sorted(needed - symbols("--defined-only", "cuda.o"))
    (folder / "rest.c").write_text("".join(f"int {name}() {{ return 0; }}\n" for name in missing))
    link = "-shared", "-Wl,-soname,libcuda.so.1", "cuda.o", "rest.c", "-o", "libcuda.so.1"
    subprocess.run([*compiler, *link], cwd=folder, check=True)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")
    return folder / "libcuda.so.1"


@pytest.fixture
def fit(library, tmp_path):
    def fit(impl, cases, **choices):
        implementation = load_implementation(impl)
        environment = os.environ | implementation.switches(Setup("tuned", "gpu", **choices))
        environment |= dict.fromkeys(["LD_LIBRARY_PATH", "TRITON_LIBCUDA_PATH"], library.parent)
        environment |= {
            "LD_PRELOAD": library,
            "CUDA_VISIBLE_DEVICES": "0",
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "SAMEFIT_CACHE_DIR": tmp_path,
        }
        arguments = json.dumps([impl, implementation.backend, choices, cases])
        command = [sys.executable, "-m", "tests.stub_cuda_fits", arguments]
        printed = subprocess.check_output(command, cwd=ROOT, env=environment)
        found = json.loads(printed.splitlines()[-1])
        assert found["broken_rules"] > 0
        # CUPTI cannot attach to the stub, so this is also a host that forbids profiling.
        assert "lets the profiler see no kernel" in found["why_not_profiled"]
        for case, cell in zip(cases, found["cells"], strict=True):
            assert (cell["device"], cell["lines"]) == ("gpu", case.get("epochs", 1)), case
            assert cell["first"]["violations"] == cell["steady"]["violations"] == 0, case
            assert cell["steady"]["compilations"] == 0, case
            assert cell["steady"]["launches"] > 0, case
        return found["cells"]

    return fit


@pytest.mark.parametrize("impl", ["torch", "keras-torch"])
def test_tuned_sgd_is_captured_once_and_then_only_replayed(fit, impl):
    cases = [SGD | {"studies": study} for study in ("logistic", "tanh", "softmax")]
    cases.append(SGD | {"studies": "logistic", "optimizer": "adam", "dtype": "float64"})
    cells = fit(impl, cases)
    for cell in cells:
        assert cell["first"]["captured_launches"] > 0
        assert (cell["steady"]["captured_launches"], cell["steady"]["graph_launches"]) == (0, 6)
    assert [cell["dtype"] for cell in cells] == ["float32"] * 3 + ["float64"]


@pytest.mark.parametrize("impl", ["torch", "keras-torch"])
def test_stock_sgd_and_mle_run(fit, impl):
    mle = {"studies": "logistic", "method": "mle", "rows": 2500}
    cases = [SGD | {"studies": "softmax", "mode": "stock"}, mle, mle | {"mode": "stock"}]
    assert [cell["steady"]["graph_launches"] for cell in fit(impl, cases)] == [0, 0, 0]


def test_a_new_worker_finds_the_compiled_code(fit):
    case = SGD | {"studies": "logistic"}
    assert [fit("torch", [case])[0]["cache"] for _ in range(2)] == ["cold", "warm"]


def test_tf32_and_determinism_can_be_captured(fit):
    [cell] = fit("torch", [SGD | {"studies": "wide"}], precision="tf32", deterministic=True)
    assert cell["steady"]["graph_launches"] == 6
