"""A real two-node Ray cluster on loopback. One node is killed while it works."""

import tempfile

import pytest

import samefit
from tests.test_sweep import figures

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Keeps every node on loopback.
    from ray.cluster_utils import Cluster

    # Ray's sockets need a short path, which pytest's own folders are not.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        for name in ("RAY_TMPDIR", "HOME"):
            monkeypatch.setenv(name, folder)
        node = {"num_cpus": 1, "object_store_memory": 2**27, "node_ip_address": "127.0.0.1"}
        found = Cluster(True, head_node_args=node | {"include_dashboard": False})
        second = found.add_node(**node)
        yield found, second
        found.shutdown()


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
