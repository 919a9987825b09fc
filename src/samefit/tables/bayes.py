"""A table's Bayesian logistic regression, sampled in a JAX worker and judged here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from samefit.cell import Cell, Progress
from samefit.engine import registry
from samefit.engine.runner import Runner
from samefit.engine.selection import checked_devices
from samefit.engine.session import Session
from samefit.engine.task import Task
from samefit.errors import CellError, ExitStatus, TableError, UsageError
from samefit.hypothesis import Hypothesis
from samefit.oracles.dense.posterior import PosteriorOracle, with_prior
from samefit.posterior import PRIOR_SD, Posterior, notes_on_prior
from samefit.problem import Problem
from samefit.quantities import MAX_SEED, Number, whole_number
from samefit.recipe import checked_changes
from samefit.records.blocks import Block, TextTable
from samefit.records.record import as_json_data
from samefit.records.run import Verdict
from samefit.tables import scores
from samefit.tables.arrays import Array, blocks
from samefit.tables.design import Design, design_of
from samefit.tables.families import BINOMIAL
from samefit.tables.result import FittedModel
from samefit.tables.sample import Sample

_DRAWS_FOR_PREDICTIONS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class BayesianFit(FittedModel):
    """`estimate` and `std_error` are posterior means and sds. `draws` is (terms, chains, draws)."""

    sample: Sample
    formula: str | None
    prior_sd: float
    threshold: float
    verdict: Verdict
    posterior: Posterior
    draws: Array

    @property
    def terms(self) -> list[str]:
        return self.sample.all_terms

    @property
    def estimate(self) -> Array:
        return np.array(self.posterior.mean)

    @property
    def std_error(self) -> Array:
        return np.array(self.posterior.sd)

    @property
    def ess(self) -> Array:
        return np.array(self.posterior.ess, float)

    @property
    def exit_status(self) -> ExitStatus:
        return ExitStatus.WRONG_ANSWER if self.verdict.failure else ExitStatus.OK

    def logits_at(self, x: Array) -> Array:
        """Return the logits of each row's probability, averaged over the posterior."""
        pooled = self.draws.reshape(len(self.draws), -1)
        some, logits = (
            pooled[:, :: pooled.shape[1] // _DRAWS_FOR_PREDICTIONS],
            np.empty((1, len(x))),
        )
        with np.errstate(all="ignore"):
            for rows in blocks(len(x), some.shape[1]):
                chances = BINOMIAL.means(some[0] + x[rows] @ some[1:]).mean(axis=1)
                logits[0, rows] = np.log(chances / (1 - chances)).clip(-700, 700)
        return logits

    @cached_property
    def scores(self) -> dict[str, float]:
        """At the posterior mean."""
        logits = self.estimate[0] + self.sample.x @ self.estimate[1:]
        return scores.summarise(self.sample.response, logits[None], self.threshold)

    def blocks(self) -> list[Block]:
        sample, (negative, positive) = self.sample, self.sample.response.classes
        return [
            *([self.formula] if self.formula else []),
            f"Bayesian logistic regression of {sample.response.name}: {positive} is positive, "
            f"against {negative}.",
            f"{len(sample.x):,} rows used, {sample.rows_dropped:,} dropped.",
            *sample.notes,
            f"Every coefficient has a Normal(0, sd {self.prior_sd:g}) prior. "
            f"{self.posterior.heading}.",
            "",
            TextTable(self.posterior.table(self.terms)),
            "",
            f"At the posterior mean and a threshold of {self.threshold:g}, accuracy is "
            f"{self.scores['accuracy']:.4f} and AUC is {self.scores['auc']:.4f}.",
            *(f"The {it.name} check {it.status}: {it.detail}." for it in self.verdict.checks),
        ]

    def to_dict(self) -> dict[str, Any]:
        sample, classes = self.sample, self.sample.response.classes
        return as_json_data(
            {
                "outcome": "fit",
                "method": "bayes",
                "status": "failed" if self.verdict.failure else "passed",
                "formula": self.formula,
                "family": "binomial",
                "classes": classes,
                "positive": classes[1],
                "rows_used": len(sample.x),
                "rows_dropped": sample.rows_dropped,
                "notes": sample.notes,
                "terms": self.terms,
                "prior_sd": self.prior_sd,
                "threshold": self.threshold,
                **as_json_data(self.verdict),
                **{name: self.scores[name] for name in ("accuracy", "auc")},
            }
        )


def sample_posterior(
    sample: Sample,
    formula: str | None,
    *,
    prior_sd: Number | None,
    threshold: float,
    seed: Number,
    device: str,
    progress: Progress,
) -> BayesianFit:
    width = checked_changes({"prior_sd": prior_sd}).get("prior_sd", PRIOR_SD)
    if sample.response.family is not BINOMIAL:
        raise UsageError(
            f"bayes is for a binomial response, and {sample.response.name} is "
            f"{sample.response.family.name}."
        )
    design = design_of(sample, exact=True)
    if aliased := design.aliased_among(sample.terms):
        raise TableError(
            f"earlier terms determine {', '.join(aliased)}, so only the prior could tell them "
            "apart; leave it out.",
            "aliased",
            aliased,
        )
    if not design.intercept:
        raise UsageError("bayes needs the formula's intercept.")
    problem = with_prior(
        _problem(sample, design), design.to_terms, width, whole_number("seed", seed, 0, MAX_SEED)
    )
    progress("sampling in jax")
    device, *more = checked_devices(device)
    if more:
        raise UsageError("fit samples on one device, not several.")
    cell = Cell(
        "the table", "jax", "bayes", "tuned", device, "float64", len(problem.y), problem.seed
    )
    with Session() as session:
        task = Task(cell, registry.load_implementation("jax"))
        outcome = Runner(session, task).outcome_of(problem)
    verdict = PosteriorOracle(problem, design.to_terms).check(outcome.path, outcome.divergences)
    if verdict.posterior is None:
        raise CellError(str(verdict.failure))
    notes = notes_on_prior(verdict.draws, width, sample.all_terms)
    sample = sample._replace(notes=(*sample.notes, *notes))
    return BayesianFit(sample, formula, width, threshold, verdict, verdict.posterior, verdict.draws)


def _problem(sample: Sample, design: Design) -> Problem:
    response = sample.response
    hypothesis = Hypothesis.of_family("binomial", design.size - 1, classes=2)
    return Problem.without_batches(
        hypothesis, design.x, response.counts(1), np.zeros(hypothesis.size), trials=response.weights
    )
