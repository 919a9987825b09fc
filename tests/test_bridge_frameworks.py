"""The other likelihoods, in the real frameworks."""

import json

import samefit
from tests.conftest import table

BRIDGE = ["linear", "softmax-two", "one-vs-rest", "squared-error", "svm", "pca", "chain"]


def test_every_claim_holds_in_every_framework():
    """PyTorch runs eagerly, as its compiler would take minutes over so many models."""
    options = {"device": "cpu", "seed": 404, "out": None}
    runs = [
        samefit.run(BRIDGE, impl="jax,keras,statsmodels", **options),
        samefit.run(BRIDGE, impl="torch", method="sgd", mode="stock", **options),
    ]
    results = [it for run in runs for it in run.cells if it.status != "skipped"]
    assert [(it.status, it.reason) for it in results] == [("passed", None)] * 30
    assert {(it.verdict.checks[-1].name, it.verdict.checks[-1].status) for it in results} == {
        ("claim", "passed")
    }


def test_a_table_s_fit_agrees_in_every_framework(samefit_command):
    command = ["fit", str(table("housing.csv")), "Sat ~ .", "--weights", "Freq", "--json"]
    status, out, _ = samefit_command([*command, "--impl", "jax,keras,torch,statsmodels"])
    assert (status, [it["status"] for it in json.loads(out)["agreement"]]) == (0, ["passed"] * 4)
    network = samefit.fit("bwt ~ lwt + age", table("birthwt.csv"), hidden=2, impl="jax,statsmodels")
    assert [it.status for it in network.agreement] == ["passed", "skipped"]
