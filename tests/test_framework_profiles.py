"""The frameworks' own profilers on the CPU, and the reading of traces as a GPU gives them."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import samefit
from samefit.errors import NotProfiledError
from samefit.records.evidence import Profile
from samefit.worker import probes
from samefit_runtime import profilers

# The planes, lines and stats that XLA's CUPTI collector writes. Times are in picoseconds.
READ_A_GPU_TRACE = '''
import json, sys
from samefit_runtime import profilers

TRACE = """
planes {
  name: "/host:CPU"
  lines { name: "python" events { metadata_id: 1 duration_ps: 9000000 stats { metadata_id: 1 } } }
  event_metadata { key: 1 value { id: 1 name: "cuLaunchKernel" display_name: "MatMul" } }
  stat_metadata { key: 1 value { id: 1 name: "hlo_op" } }
}
planes {
  name: "/device:GPU:0"
  lines {
    name: "Stream #13(Compute,MemcpyD2H)"
    timestamp_ns: 100
    events { metadata_id: 1 duration_ps: 2000000 stats { metadata_id: 1 str_value: "regs:16" } }
    events { metadata_id: 2 offset_ps: 3000000 duration_ps: 5000 stats { metadata_id: 2 str_value: "" }
             stats { metadata_id: 3 uint64_value: 7 } }
    events { metadata_id: 1 offset_ps: 4000000 duration_ps: 1000000 stats { metadata_id: 3 uint64_value: 7 } }
  }
  event_metadata { key: 1 value { id: 1 name: "fusion" } }
  event_metadata { key: 2 value { id: 2 name: "MemcpyD2H" } }
  stat_metadata { key: 1 value { id: 1 name: "kernel_details" } }
  stat_metadata { key: 2 value { id: 2 name: "memcpy_details" } }
  stat_metadata { key: 3 value { id: 3 name: "cuda_graph_id" } }
}
"""
if sys.argv[1] == "jax":
    from jax.profiler import ProfileData
    kernels = profilers.kernels_in_jax_trace(ProfileData.from_text_proto(TRACE), "gpu")
else:
    from google.protobuf.text_format import Parse
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace
    kernels = profilers.kernels_in_tensorflow_trace(Parse(TRACE, XSpace()), "gpu")
print(json.dumps(kernels))
'''  # noqa: E501


@pytest.mark.parametrize("impl", ["jax", "keras", "torch"])
def test_a_profile_counts_the_kernels_of_every_step(impl, monkeypatch):
    monkeypatch.setattr("samefit.engine.sampler._LONGEST_CPU_FIT_TO_PROFILE", np.inf)
    options = {"method": "sgd", "mode": "stock", "device": "cpu", "epochs": 1, "out": None}
    cells = samefit.run("logistic", impl=impl, rows=[20_000, 60_000], **options).cells
    short, long = (result.evidence.profile for result in cells)
    assert long.kernel_launches - short.kernel_launches >= 40  # One or more for each further step.
    assert 0 < long.device_seconds < 60


@pytest.mark.parametrize("framework", ["jax", "tensorflow"])
def test_only_kernels_are_read_from_xla_s_trace_of_a_gpu(framework):
    printed = subprocess.check_output([sys.executable, "-c", READ_A_GPU_TRACE, framework])
    assert json.loads(printed) == [[100, 2000], [4100, 1000]]


def test_only_kernels_are_read_from_pytorch_s_trace_of_a_gpu():
    def event(name, kind, start, annotation=False):
        return SimpleNamespace(
            name=lambda: name,
            device_type=lambda: SimpleNamespace(name=kind),
            is_user_annotation=lambda: annotation,
            start_ns=lambda: start,
            duration_ns=lambda: 5,
        )

    events = [
        event("cudaGraphLaunch", "CPU", 1),
        event("Memcpy HtoD (Pageable -> Device)", "CUDA", 2),
        event("Optimizer.step#SGD.step", "CUDA", 3, annotation=True),
        event("triton_poi_fused_add_0", "CUDA", 4),
    ]
    assert profilers.kernels_in_torch_trace(events, "gpu") == [(4, 5)]


def test_an_empty_trace_is_proof_only_if_the_profiler_can_see_a_kernel(monkeypatch):
    def profile_with(profiler):
        monkeypatch.setattr(profilers, "_FRAMEWORKS", {"numpy": (profiler, lambda _: [(0, 1)])})
        return profilers.kernels_of(list, "gpu")

    assert profile_with(lambda work, _: work()) == []
    with pytest.raises(NotProfiledError, match="lets the profiler see no kernel"):
        profile_with(lambda work, _: [])
    with pytest.raises(NotProfiledError, match="raised ZeroDivisionError"):
        profile_with(lambda work, _: 1 / 0)


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 20))))
def test_overlapping_kernels_are_timed_once(kernels):
    busy = {tick for start, duration in kernels for tick in range(start, start + duration)}
    assert Profile(**probes.summarise(kernels)) == Profile(len(kernels), len(busy) / 1e9)


def test_a_trace_that_may_have_been_cut_short_gives_no_figure():
    assert Profile(**probes.summarise([(0, 1)] * 400_000)) == Profile(None, None)
