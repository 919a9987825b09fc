"""Choosing CUDA builds that suit the driver and the GPU."""

import subprocess
import sys

import pytest

import samefit
from samefit.errors import ExitStatus

OLD_DRIVER, OLD_GPU = {"cuda": 12020}, {"capability": (7, 0)}


def choose(impl):
    """As `make cuda` does."""
    command = [sys.executable, "-m", "samefit.engine.cuda_builds", impl]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, done.stdout.strip() or done.stderr


@pytest.mark.parametrize(
    ("host", "impl", "build"),
    [
        ({}, "jax", "jax[cuda13]"),
        ({}, "torch", "torch"),
        (OLD_DRIVER, "jax", "jax[cuda12]"),
        (OLD_GPU, "jax", "jax[cuda12]"),
        (OLD_DRIVER, "keras", "tensorflow[and-cuda]>=2.22"),
    ],
)
def test_the_newest_build_that_runs_is_chosen(nvml, host, impl, build):
    nvml.set(**host)
    assert choose(impl) == (0, build)


def test_a_host_without_a_gpu_gets_the_newest():
    assert choose("jax") == (0, "jax[cuda13]")


@pytest.mark.parametrize(
    ("host", "impl", "need"),
    [
        (OLD_DRIVER, "torch", "needs NVIDIA driver 580 or later, and this host has 535.1"),
        (
            OLD_GPU,
            "torch",
            "a Turing GPU or later (compute capability 7.5), and Stand-in A has 7.0",
        ),
        ({"cuda": 11040}, "jax", "needs NVIDIA driver 525 or later, and this host has 470.1"),
    ],
)
def test_where_none_runs_it_says_what_is_needed(nvml, host, impl, need):
    nvml.set(**host)
    status, message = choose(impl)
    assert (status, need in message) == (ExitStatus.NO_VERDICT, True)


def test_on_an_old_driver_the_advice_names_another_build(install, nvml, samefit_command):
    install(plain="toys:LIKE_JAX_ON_GPU")
    nvml.set(**OLD_DRIVER)
    [result] = samefit.run("logistic", method="sgd", device="gpu", rows=500, out=None).cells
    for advice in result.reason, samefit_command("doctor")[1]:
        assert "jax[cuda13] is built for CUDA 13, which needs NVIDIA driver 580" in advice
        assert "pip install --force-reinstall 'jax[cuda12]'" in advice
