"""A real two-node Ray cluster on loopback. One node is killed while it works."""

import tempfile
from contextlib import contextmanager

import pytest

import samefit
from samefit.engine.gpus import installed_gpus
from tests.test_sweep import figures

pytestmark = pytest.mark.slow


@contextmanager
def start_cluster(monkeypatch, **resources):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps every node on loopback.
    from ray.cluster_utils import Cluster

    # Ray's sockets need a short path, which pytest's own folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name in ("RAY_TMPDIR", "HOME"):
            monkeypatch.setenv(name, folder)
        node = {"num_cpus": 1, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
        node |= resources
        found = Cluster(True, head_node_args=node | {"include_dashboard": False})
        second = found.add_node(**node)
        try:
            yield found, second
        finally:
            found.shutdown()


@pytest.fixture
def cluster(monkeypatch):
    with start_cluster(monkeypatch) as started:
        yield started


def test_a_gpu_is_left_empty_when_its_task_ends(install, nvml, monkeypatch):
    install(right="toys:GPU_TOY")
    options = {"method": "sgd", "device": "gpu", "rows": 200, "epochs": 1, "out": None}
    with start_cluster(monkeypatch, num_gpus=2) as (nodes, _):
        import ray

        ray.init(nodes.address)  # Ray keeps its processes for as long as this lasts.
        try:
            [cell] = samefit.sweep(seeds=600, ray=nodes.address, **options).cells
            assert cell.counts == {"passed": 600}, cell.reason
            assert [card.processes() for card in installed_gpus()] == [[], []]
        finally:
            ray.shutdown()


def test_a_sweep_outlives_a_node_and_gives_the_local_figures(cluster):
    (nodes, second), reports = cluster, []
    options = {"seeds": 600, "impl": "jax", "method": "mle", "device": "cpu", "out": None}

    def kill_a_node_midway(line):
        done = int(line[1:].partition("/")[0])
        if done >= 200 and not reports:
            reports.append(line)
            nodes.remove_node(second, allow_graceful=False)

    spread = samefit.sweep("logistic", ray=nodes.address, progress=kill_a_node_midway, **options)
    assert reports
    assert (spread.cells[0].counts, len(spread.cells[0].seconds)) == ({"passed": 600}, 2)
    assert figures(spread) == figures(samefit.sweep("logistic", **options))

    [cell] = samefit.sweep("logistic", ray=nodes.address, **options | {"device": "gpu"}).cells
    assert (cell.status, "has no GPU" in cell.reason) == ("error", True)
