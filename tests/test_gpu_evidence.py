"""Each way in which a GPU benchmark goes quietly wrong, on a stand-in device and NVML."""

import json
import os
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
import pynvml
import pytest

import samefit
from samefit.engine.gpus import find_gpu
from samefit.engine.registry import load_study
from samefit.engine.sampler import Sampler
from samefit.errors import CellError, ExitStatus
from samefit.oracles.dense.oracle import DenseOracle
from samefit.records import store
from samefit.records.evidence import Process
from tests.stand_in_device import DEVICE_LAG_SECONDS, tf32_path
from tests.stand_in_nvml import UUIDS, Stranger


@pytest.fixture
def fit(install, nvml):
    def fit(*faults, studies="logistic", **options):
        install(**dict.fromkeys(faults, "toys:GPU_TOY"))
        defaults = {"method": "sgd", "device": "gpu", "rows": 2000, "out": None}
        return samefit.run(studies, **defaults | options).cells

    return fit


def test_a_gpu_cell_carries_its_evidence(install, nvml, samefit_command):
    install(right="toys:GPU_TOY", other="toys:GPU_TOY", classic="toys:MLE_ONLY")
    status, out, err = samefit_command("run logistic --method mle --rows 2000 --json")
    run = json.loads(out)
    assert (status, run["notes"]) == (ExitStatus.OK, [])
    assert [cell["device"] for cell in run["cells"]] == ["cpu", "cpu", "gpu", "cpu", "gpu"]
    assert "gpu is Stand-in A, with driver 580.1 for CUDA 13.1" in err
    evidence = run["cells"][-1]["evidence"]
    assert evidence["gpu"].pop("transfer_seconds") > 0
    assert len(evidence.pop("answer_hash")) == 64
    assert evidence == {
        "weights_on": "gpu",
        "matmul": "full",
        "steady_compiles": 0,
        "bit_identical": True,
        "had_company": False,
        "profile": {"kernel_launches": 1, "device_seconds": 2e-6, "share": 1},
        "why_not_profiled": None,
        "why_flags_dropped": None,
        "gpu": {
            "model": "Stand-in A",
            "uuid": UUIDS[0],
            "driver": "580.1",
            "driver_cuda": "13.1",
            "framework_cuda": None,
            "sm_clock_mhz": [1500, 1500],
            "memory_clock_mhz": [900, 900],
            "utilisation": 60,
            "throttle_reasons": [],
            "other_processes": [],
            "other_utilisation": 0,
            "peak_memory_bytes": 12345,
            "transfer_bytes": 2000 * 8,
        },
    }
    assert samefit.load_runs().iloc[-1].peak_device_memory_bytes == 12345


@pytest.mark.parametrize(
    ("fault", "status", "reason"),
    [
        ("falls-back", "error", "should have device gpu, but have cpu"),
        ("computes-on-cpu", "error", "a profiled fit ran no kernel on Stand-in A"),
        ("never-connects-unprofiled", "error", "it claims the GPU, but has no process on"),
        ("never-waits", "failed", "same-path: epoch 1 ends"),
        ("leaks-tf32", "error", "should have full precision, but have tf32"),
        ("recompiles", "error", "compiled again during a steady fit"),
    ],
)
def test_a_quiet_failure_gets_no_time(fit, fault, status, reason):
    [result] = fit(fault)
    assert (result.status, result.timing) == (status, None)
    assert reason in result.reason


@pytest.mark.parametrize("pid_offset", [0, 10**7])
@pytest.mark.parametrize("fault", ["never-connects", "never-connects-unprofiled"])
def test_a_later_process_s_work_is_not_taken_for_a_worker_s(fit, nvml, fault, pid_offset):
    def arrive(step):
        nvml.set(strangers=[Stranger(10**8)] if step.startswith("[1/") else [])

    nvml.set(pid_offset=pid_offset)
    [absent] = fit(fault, progress=arrive)
    assert (absent.status, absent.reason[:17]) == ("error", "it claims the GPU")


def test_a_fit_too_light_for_nvml_to_see_is_proved_by_its_profile(fit):
    [result] = fit("light", rows=20_000)
    assert (result.status, result.evidence.gpu.utilisation, result.warnings) == ("passed", 0, [])


@pytest.mark.parametrize("pid_offset", [0, 10**7])
@pytest.mark.parametrize(
    ("fault", "why", "also"),
    [
        ("right-unprofiled", "the host forbids it", []),
        ("crashes-the-profiler", "the worker crashed (Aborted)", []),
        ("light-unprofiled", "forbids", ["NVML could not say whether the GPU was at work"]),
    ],
)
def test_without_a_profile_nvml_is_the_evidence(fit, nvml, fault, why, also, pid_offset):
    nvml.set(pid_offset=pid_offset)
    [result] = fit(fault)
    assert (result.status, result.evidence.profile) == ("passed", None)
    assert "could not be profiled" in result.warnings[0]
    assert why in result.warnings[0]
    assert result.warnings[1:] == also
    assert not result.evidence.is_disturbed


def test_device_time_stands_beside_wall_time_everywhere(install, nvml, samefit_command):
    install(right="toys:GPU_TOY")
    status, out, _ = samefit_command("run logistic --method sgd --rows 50000 --epochs 30")
    assert status == ExitStatus.OK
    assert re.search(r"right tuned .* passed .* 3.00 ms +1,500\n", out)
    assert "device time 3.00 ms in 1,500 kernels" in samefit_command("report --markdown")[1]
    assert "<td>3.00 ms<td>1,500" in Path("reports/report.html").read_text()
    figures = samefit.load_runs().set_index("device")[["device_seconds", "kernel_launches"]]
    assert list(figures.loc["gpu"]) == [0.003, 1500]
    assert figures.loc["cpu"].isna().all()


@pytest.mark.parametrize(("rows", "epochs", "share"), [(900, 5, 2 / 5), (2500, 2, 2 / 5)])
def test_only_the_start_of_a_long_fit_is_profiled(fit, rows, epochs, share):
    [result] = fit("right", mode="stock", rows=rows, epochs=epochs, batch_size=1)
    profile, steps = result.evidence.profile, rows * epochs
    assert (profile.kernel_launches, profile.share) == (steps, share)
    assert profile.device_seconds == pytest.approx(steps * 2e-6)
    assert profile.launches_in_words == f"~{steps:,}"


def test_a_profile_that_overflows_is_taken_again_on_fewer_steps(fit):
    [result] = fit("many-kernels", mode="stock", rows=1000, epochs=2, batch_size=1)
    profile = result.evidence.profile
    assert (profile.kernel_launches, profile.share) == (400_000, 0.1)


def test_a_profile_with_fewer_kernels_than_steps_gives_no_figure(fit):
    [result] = fit("hides-its-loop")
    assert (result.status, result.evidence.profile.device_seconds) == ("passed", None)
    assert result.warnings == ["the profiler missed some kernels, so there is no device time"]


def test_no_fit_is_timed_in_a_worker_that_has_been_profiled(fit):
    fit("right", studies="logistic,tanh")
    assert len(set(np.loadtxt(Path(os.environ["STAND_IN_CARDS"], "fits"))[:, 2])) == 2


def test_a_recompile_is_caught_on_the_cpu_too(fit):
    [result] = fit("recompiles", device="cpu")
    assert "compiled again during a steady fit" in result.reason


def test_the_clock_waits_for_the_device(fit):
    [result] = fit("asynchronous")
    assert min(result.timing.fits) >= DEVICE_LAG_SECONDS


def test_workers_never_fit_at_once(fit):
    cells = fit("right", device="cpu,gpu,gpu:1")
    spans = np.loadtxt(Path(os.environ["STAND_IN_CARDS"], "fits"))
    assert len(spans) >= sum(1 + len(result.timing.fits) for result in cells)
    assert all(end <= start for (_, end, _), (start, *_) in pairwise(sorted(spans.tolist())))


# NVML can say which process worked; it cannot; and it knows none of them by our numbers.
HOSTS = [{}, {"unsupported": ["ProcessUtilization"]}, {"pid_offset": 10**7}]


@pytest.mark.parametrize("host", HOSTS)
def test_a_shared_card_is_reported_and_our_own_workers_are_not(fit, nvml, host):
    nvml.set(strangers=[Stranger(1), Stranger(2, 2**22, 0, only_draws=True)], **host)
    [result] = fit("right", deterministic=True)  # Two workers.
    assert result.evidence.gpu.other_processes == (Process(1, 2**30), Process(2, 2**22))
    assert (result.evidence.gpu.other_utilisation, result.evidence.is_disturbed) == (40, True)
    assert result.warnings == ["the GPU was shared with other processes (1, 2)"]


@pytest.mark.parametrize("host", HOSTS)
def test_an_idle_display_server_disturbs_nothing(fit, nvml, host):
    nvml.set(strangers=[Stranger(1, 2**22, utilisation=1, only_draws=True)], **host)
    [result] = fit("right")
    assert result.evidence.gpu.other_processes == (Process(1, 2**22),)
    assert (result.warnings, result.evidence.is_disturbed) == ([], False)


def test_work_that_nvml_does_not_list_is_still_seen(fit, nvml):
    nvml.set(strangers=[Stranger(1)], unsupported=["RunningProcesses"])
    assert fit("right")[0].warnings == ["the GPU was shared with other processes (not listed)"]


@pytest.mark.parametrize("host", HOSTS)
def test_a_process_that_arrives_during_the_run_is_reported(fit, nvml, host):
    def arrive(step):
        if step.startswith("[2/"):
            nvml.set(strangers=[Stranger(10**8, memory_bytes=-1)])

    nvml.set(**host)
    before, after = fit("right", studies="logistic,tanh", progress=arrive)
    assert (before.warnings, after.evidence.is_disturbed) == ([], True)
    assert after.evidence.gpu.other_processes == (Process(10**8, None),)


def test_a_gpu_run_stored_before_there_were_profiles_still_opens(install, nvml, samefit_command):
    install(right="toys:GPU_TOY")
    run = json.loads(samefit_command("run logistic --method sgd --device gpu --rows 500 --json")[1])
    evidence = run["cells"][0]["evidence"]
    for key in "profile", "why_not_profiled", "why_flags_dropped":
        del evidence[key]
    del evidence["gpu"]["other_utilisation"]
    evidence["gpu"]["other_processes"] = [{"pid": 7, "memory_bytes": 5}]
    Path("old.json").write_text(json.dumps(run))
    assert store.read(Path("old.json")).cells[0].is_disturbed
    assert samefit_command("report old.json")[0] == ExitStatus.OK


def test_throttling_is_reported_everywhere(install, nvml, samefit_command):
    install(right="toys:GPU_TOY")
    nvml.set(throttle_mask=pynvml.nvmlClocksEventReasonSwThermalSlowdown)
    status, out, _ = samefit_command("run logistic --rows 2000 --junit junit.xml")
    assert status == ExitStatus.OK
    for text in out, samefit_command("report --markdown")[1], Path("junit.xml").read_text():
        assert "the GPU was throttled (heat)" in text
    assert list(samefit.load_runs().warnings) == ["", "the GPU was throttled (heat)"] * 2


@pytest.mark.parametrize(("throttled", "steps"), [(False, ["slower"]), (True, [])])
def test_a_disturbed_time_makes_no_step(install, nvml, samefit_command, throttled, steps):
    install(right="toys:GPU_TOY")
    run = json.loads(samefit_command("run logistic --method sgd --device gpu --rows 500 --json")[1])
    Path("history").mkdir()
    for day in range(10, 22):
        [cell], late = run["cells"], day > 15
        run["started"], cell["seconds"]["fit"] = f"2020-01-{day}T00:00:00Z", [1.0 + late]
        cell["evidence"]["gpu"]["throttle_reasons"] = ["heat"] * (late and throttled)
        Path(f"history/{day}.json").write_text(json.dumps(run))
    found = json.loads(samefit_command("history history --json")[1])["steps"]
    assert [step["kind"] for step in found] == steps


def test_what_a_card_will_not_say_is_unknown(fit, nvml):
    nvml.set(unsupported=["UtilizationRates", "RunningProcesses", "ClocksEventReasons"])
    [result] = fit("right")
    assert result.warnings == ["NVML could not say whether the GPU was throttled or shared"]


def test_out_of_memory_costs_one_cell(fit, nvml):
    nvml.set(strangers=[Stranger(1, 6 * 2**30)])
    full, following = fit("too-big", studies="logistic,tanh")
    cause = "out of memory on Stand-in A with 8.0 GiB, of which other processes hold 6.0 GiB"
    assert full.reason.startswith(cause)
    assert "trying to allocate 9GiB" in full.reason
    assert (full.status, following.status) == ("error", "passed")


def test_memory_kept_from_an_earlier_cell_does_not_count(fit, monkeypatch):
    monkeypatch.setattr(Sampler, "_profile", lambda _: None)  # So that the worker is kept.
    assert [result.status for result in fit("hoards", studies="logistic,tanh")] == ["passed"] * 2


def test_a_worker_killed_for_memory_says_so(fit):
    assert "the host is out of memory" in fit("killed")[0].reason


def test_tf32_applies_to_float32_sgd_on_a_gpu_and_shows_its_cost(fit):
    cells = fit("right", method="sgd,mle", device="cpu,gpu", precision="tf32")
    assert [result.cell.precision for result in cells] == ["full", "tf32", "full", "full"]
    assert [result.evidence.matmul for result in cells] == ["full", "tf32", "full", "full"]
    assert [bool(result.cost) for result in cells] == [False, True, False, False]
    assert cells[1].cost.gap > 100 * cells[1].cost.plain_gap


def test_tf32_s_tolerance_hides_no_fault(fit):
    [result] = fit("slightly-wrong", precision="tf32")
    assert (result.status, result.timing) == ("failed", None)
    assert result.reason.startswith("without tf32: same-path")


def test_a_card_without_tf32_is_an_error(fit):
    assert (
        "should have tf32 precision, but have full" in fit("lacks-tf32", precision="tf32")[0].reason
    )


@pytest.mark.parametrize("study", ["logistic", "tanh", "softmax"])
def test_the_tolerance_for_tf32_fits_its_worst_rounding(study):
    oracle = DenseOracle(load_study(study), "sgd", seed=11, rows=50_000)
    path = tf32_path(oracle.problem).astype(np.float32)
    assert oracle.check(path, refit=None).failure
    assert not oracle.check(path, refit=None, tf32=True).failure
    assert oracle.check(
        path * np.float32(1.01), refit=lambda p: 1.01 * tf32_path(p), tf32=True
    ).failure


def test_repeats_that_differ_are_reported(fit):
    [result] = fit("jitters")
    assert (result.status, result.evidence.bit_identical) == ("passed", False)


def test_determinism_is_a_promise_that_is_checked(fit):
    broken, kept = fit("jitters", "tamed", deterministic=True)
    assert broken.reason == "determinism: repeated fits are not bit-identical"
    assert (broken.status, kept.status, kept.evidence.bit_identical) == ("failed", "passed", True)
    assert "the default's time" in str(kept.cost)


def test_a_card_is_picked_by_its_number(fit):
    first, second, third = fit("right", device="gpu:0,gpu,gpu:1,gpu:2")
    assert [(r.cell.device, r.evidence.gpu.uuid) for r in (first, second)] == [
        ("gpu", UUIDS[0]),
        ("gpu:1", UUIDS[1]),
    ]
    assert third.reason.startswith("gpu:2 not found: the GPUs that may be used are gpu:0 (")


@pytest.mark.parametrize(
    ("allowed", "uuids"),
    [
        ("1", UUIDS[1:]),
        ("1, 0", UUIDS[::-1]),
        ("GPU-bb", UUIDS[1:]),
        ("0,7,1", UUIDS[:1]),
        ("GPU-", []),
        ("-1", []),
        ("", []),
    ],
)
def test_a_scheduler_s_choice_of_cards_is_obeyed(nvml, monkeypatch, allowed, uuids):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert [find_gpu(f"gpu:{number}").uuid for number in range(len(uuids))] == uuids
    with pytest.raises(CellError, match="not found"):
        find_gpu(f"gpu:{len(uuids)}")


def test_a_build_without_cuda_is_skipped_unless_the_gpu_is_asked_for(install, nvml):
    install(plain="toys:TOY")
    for device, status in (None, "skipped"), ("gpu", "error"):
        result = samefit.run("logistic", method="sgd", device=device, rows=500, out=None).cells[-1]
        assert (result.status, result.reason) == (status, "plain sees no GPU")


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "GPU not found: no NVIDIA driver is installed"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "does not answer (Driver Not Loaded)"),
    ],
)
def test_without_a_gpu(install, samefit_command, monkeypatch, failure, cause):
    def start_nvml():
        raise pynvml.NVMLError(failure)

    monkeypatch.setattr(pynvml, "nvmlInit", start_nvml)
    install(right="toys:TOY")
    run = "run logistic --rows 500"
    for required, command, expected in [
        ("0", run, ExitStatus.OK),
        ("0", "report --markdown", ExitStatus.OK),
        ("0", "doctor", ExitStatus.OK),
        ("0", f"{run} --device gpu", ExitStatus.NO_VERDICT),
        ("1", run, ExitStatus.NO_VERDICT),
        ("1", "doctor", ExitStatus.NO_VERDICT),
    ]:
        monkeypatch.setenv("SAMEFIT_REQUIRE_GPU", required)
        status, out, _ = samefit_command(command)
        assert (status, cause in out) == (expected, True)


def test_a_choice_that_changes_nothing_says_so(install, samefit_command):
    install(right="toys:TOY")
    _, out, _ = samefit_command("run logistic --rows 500 --precision tf32 --deterministic")
    assert "--precision tf32 changed nothing" in out
    assert "--deterministic changed nothing" in out
