"""What compilers and kernel registries can say of the GPU paths, with no GPU."""

import json
import os
import re
import subprocess
import sys

import pytest

import samefit
from samefit.cell import DEFAULT_STUDIES, Setup
from samefit.engine.sampler import Sampler
from samefit_runtime.on_jax import jax_switches
from tests.conftest import ROOT

pytestmark = pytest.mark.gpu_compile

PLUGIN = ROOT / ".venv/xla-gpu"  # `make test-gpu-compile` installs it.
LOOP_IN_A_COMMAND_BUFFER = re.compile(r"\n( +)\d+: kCommandBuffer.*\n(\1 .*\n)*?\1 +\d+: kWhile")


def compile_for_h100(cases, dump, **choices):
    """Returns the programs that XLA would run on the GPU, in the order of the cases."""
    switches = jax_switches(Setup("tuned", "gpu", **choices))
    switches["XLA_FLAGS"] += f" --xla_dump_to={dump} --xla_gpu_cuda_data_dir={PLUGIN}/nvidia/cu13"
    switches |= {"PYTHONPATH": str(PLUGIN), "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}
    command = [sys.executable, "-m", "tests.compile_for_h100", json.dumps(cases)]
    subprocess.run(command, cwd=ROOT, env=os.environ | switches, check=True)
    programs = [file.read_text() for file in sorted(dump.glob("*thunk_sequence_after*"))]
    assert len(programs) == len(cases)
    kernels = "".join(file.read_text() for file in dump.glob("*.ptx"))
    assert set(re.findall(r"^\.target (sm_\d+)", kernels, re.MULTILINE)) == {"sm_90"}
    return programs


def test_tuned_sgd_compiles_for_an_h100_with_its_steps_in_command_buffers(tmp_path):
    cases = [("fit_tuned", study) for study in (*DEFAULT_STUDIES, "wide")]
    cases += [("fit_tuned", "logistic", "adam"), ("fit_many", "logistic")]
    for case, program in zip(cases, compile_for_h100(cases, tmp_path), strict=True):
        assert LOOP_IN_A_COMMAND_BUFFER.search(program), case


def test_tuned_mle_compiles_for_an_h100(tmp_path):
    cases = [(program, study) for study in DEFAULT_STUDIES for program in ("gradient", "expansion")]
    assert all(compile_for_h100(cases, tmp_path))


def test_tf32_and_determinism_compile_for_an_h100(tmp_path):
    assert all(
        compile_for_h100([("fit_tuned", "wide")], tmp_path, precision="tf32", deterministic=True)
    )


def test_no_tensorflow_graph_has_an_operation_without_a_gpu_kernel(install, nvml, monkeypatch):
    """Every likelihood in float64, where kernels are scarcest, and the main ones in float32."""
    install(keras="toys:KERAS_ON_STAND_IN")
    monkeypatch.setattr(Sampler, "_profile", lambda _: None)  # So that workers are kept.
    options = {"device": "gpu", "mode": "stock,tuned", "rows": 2000, "epochs": 1, "out": None}
    others = "linear,one-vs-rest,squared-error,svm"
    runs = [
        samefit.run(dtype="float32,float64", **options),
        samefit.run(others, method="sgd", dtype="float64", optimizer="adam", l2=0.1, **options),
        samefit.run("softmax", dtype="float32,float64", deterministic=True, **options),
    ]
    results = [result for run in runs for result in run.cells]
    assert [(result.status, result.reason) for result in results] == [("passed", None)] * 40


def test_a_graph_that_would_run_on_the_cpu_gets_no_gpu_time(install, nvml):
    install(sparse="toys:KERAS_ON_STAND_IN")
    options = {"mode": "stock", "dtype": "float64", "method": "mle", "rows": 2000}
    [result] = samefit.run("softmax", device="gpu", out=None, **options).cells
    assert result.status == "error"
    assert "no GPU kernel for SparseSoftmaxCrossEntropyWithLogits (float64" in result.reason
