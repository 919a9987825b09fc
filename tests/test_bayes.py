"""The posterior against R's, and its checks against chains that are wrong."""

import json
from dataclasses import replace

import numpy as np
import pytest
import xarray
from scipy.special import log_expit

import samefit
from samefit.engine.registry import load_study
from samefit.oracles.dense.posterior import PosteriorOracle, with_prior
from samefit.oracles.dense.reference.optimum import covariance, fisher_scoring
from samefit.posterior import notes_on_prior
from samefit.study import Data
from tests.conftest import ROOT, table

R = json.loads((ROOT / "tests/data/posterior.json").read_text())
ERRORS = 4.5  # Monte Carlo errors; a hundred figures are compared.


def test_biopsy_matches_r_and_its_mistaken_variant_the_published_means(samefit_command):
    status, out, err = samefit_command(
        "run biopsy biopsy-683 --method bayes --impl jax --seed 31 --json --draws d.nc"
    )
    right, mistaken = json.loads(out)["cells"]
    assert status == 0
    assert "time-series SE" in err
    posterior, sd = right["posterior"], np.array(R["sd"])
    assert min(right["ess"]) > 2000
    theirs = np.array(R["monte_carlo_error"]) / sd
    bulk, tail = (np.hypot(theirs, np.array(posterior[it]) ** -0.5) for it in ("ess", "tail_ess"))
    low, *_, high = np.transpose(posterior["quantiles"])
    # A normal's 2.5% quantile is 2.7 times as uncertain as its mean, and 3.5 allows for the skew.
    for ours, key, error in (
        (right["estimate"], "mean", bulk),
        (right["std_error"], "sd", tail),
        (low, "q025", 3.5 * tail),
        (high, "q975", 3.5 * tail),
    ):
        assert (np.abs(np.subtract(ours, R[key])) / sd < ERRORS * error).all(), key

    # The published 5,000 draws are of a random walk, so they count as about 150 independent ones.
    [published] = load_study("biopsy-683").published
    gaps = np.subtract(mistaken["estimate"], published.estimate) / mistaken["std_error"]
    assert np.abs(gaps).max() < 3 * 150**-0.5

    saved = xarray.open_datatree("d-1.nc")["posterior"]["coefficient"]
    assert saved.sizes == {"chain": 4, "draw": 2500, "term": 10}
    assert saved.sel(term="bias").mean() == pytest.approx(right["estimate"][0])


def test_counts_and_a_tight_prior_match_numerical_integration():
    fit = samefit.fit("Menarche + NotYet ~ Age", table("menarche.csv"), method="bayes", prior_sd=1)
    x, response = fit.sample.x[:, 0], fit.sample.response
    bias, slope = np.meshgrid(
        *(
            np.linspace(m - 6 * s, m + 6 * s, 301)
            for m, s in zip(fit.estimate, fit.std_error, strict=True)
        )
    )
    logits = bias[..., None] + slope[..., None] * x
    logs = (
        log_expit(logits) @ response.counts(1)
        + log_expit(-logits) @ response.counts(0)
        - (bias**2 + slope**2) / 2
    )
    exact = [np.average(it, weights=np.exp(logs - logs.max())) for it in (bias, slope)]
    assert fit.exit_status == 0
    assert (np.abs(fit.estimate - exact) < ERRORS * np.array(fit.posterior.time_series_se)).all()
    assert fit.estimate[0] > -18  # Without the prior it is -21.2.
    assert fit.predict({"Age": [9, 17]})["predicted"].tolist() == ["NotYet", "Menarche"]


def test_separated_rows_have_a_posterior(samefit_command):
    status, out, _ = samefit_command(
        [
            "fit",
            str(table("quasi_separation.csv")),
            "y ~ dose + site",
            "--method",
            "bayes",
            "--json",
            "--report",
        ]
    )
    found = json.loads(out)
    assert (status, [check["status"] for check in found["checks"]]) == (0, ["passed"] * 2)
    assert found["posterior"]["quantiles"][found["terms"].index("site[T.west]")][-1] < 0


def test_a_steep_edge_is_sampled_with_no_divergence():
    """The slope's posterior is then almost half of its prior."""
    x = np.linspace(-60, 60, 40)
    fit = samefit.fit(x=x, y=x > 0, method="bayes")
    assert (fit.exit_status, fit.posterior.divergences) == (0, 0)
    assert 8 < fit.estimate[1] < 12.6  # The means of a half normal, and of a Rayleigh.


def test_a_prior_that_overrules_the_data_is_named():
    random = np.random.default_rng(0)
    draws = random.normal([-30, 1], [9, 1], (4, 1000, 2)).transpose(2, 0, 1)
    [note] = notes_on_prior(draws, 10, ["Intercept", "x"])
    assert "decides Intercept, and moves one by 2.7" in note
    assert not notes_on_prior(draws, 100, ["Intercept", "x"])


class TestChecks:
    """On many rows the posterior is normal, so exact draws need no sampler."""

    oracle = PosteriorOracle.of(load_study("logistic"), seed=1, rows=5000)

    def statuses(self, change, judge=None, **options):
        problem = self.oracle.problem
        at = problem.hypothesis, problem.start, Data(problem.x, problem.y)
        mode = fisher_scoring(*at)
        spread = covariance(at[0], mode, at[2])[::-1, ::-1]
        noise = np.random.default_rng(0).multivariate_normal([0, 0], spread, 4000)
        verdict = (judge or self.oracle).check(mode + change(noise), **options)
        return [check.status for check in verdict.checks]

    def test_right_draws_pass(self):
        assert self.statuses(lambda noise: noise) == ["passed", "passed"]

    @pytest.mark.parametrize("change", [lambda it: 0.85 * it, lambda it: it + 0.3 * it.std(axis=0)])
    def test_a_converged_but_wrong_density_fails(self, change):
        assert self.statuses(change) == ["passed", "failed"]

    def test_right_draws_of_many_alike_terms_pass(self):
        """Each row is there with both outcomes, so the mode is 0, and no direction is special."""
        terms, random = 60, np.random.default_rng(0)
        x = np.tile(random.normal(size=(5000, terms - 1)), (2, 1))
        hypothesis = replace(self.oracle.problem.hypothesis, features=terms - 1)
        problem = replace(
            self.oracle.problem, hypothesis=hypothesis, x=x, y=np.repeat([0, 1], 5000)
        )
        oracle = PosteriorOracle(with_prior(problem, np.eye(terms), 10, 0), np.eye(terms))
        design = np.insert(x, terms - 1, 1, axis=1)
        draws = random.multivariate_normal(
            np.zeros(terms), np.linalg.inv(design.T @ design / 4), 2000
        )
        assert oracle.check(draws).checks[1].status == "passed"
        draws[:, 7] *= 0.75
        assert oracle.check(draws).checks[1].status == "failed"

    def test_another_prior_fails(self):
        tight = PosteriorOracle.of(replace(load_study("logistic"), prior_sd=0.3), seed=1, rows=5000)
        assert self.statuses(lambda noise: noise, tight) == ["passed", "failed"]

    def test_chains_that_stick_part_or_diverge_fail(self):
        assert self.statuses(lambda it: it[::40].repeat(40, axis=0))[0] == "failed"
        assert (
            self.statuses(lambda it: it + (np.arange(4000) < 1000)[:, None] * it.std())[0]
            == "failed"
        )
        assert self.statuses(lambda it: it, divergences=1)[0] == "failed"
