"""Hold the settings of the `bayes` method, and the summary of its draws for each term."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samefit.hypothesis import Array

CHAINS = 4
PRIOR_SD = 10.0
QUANTILES = 0.025, 0.25, 0.5, 0.75, 0.975
_NOTABLE_PULL = 0.5  # In posterior standard deviations.


def draws_for(values: int) -> int:
    """Return how many draws each chain takes, for data with so many `values` (rows × terms).

    Small data get more draws, which are cheap there and sharpen the tails.
    """
    return 2500 if values <= 50_000 else 1000


def notes_on_prior(draws: Array, prior_sd: float, terms: Sequence[str]) -> list[str]:
    """Return a note on the terms whose posterior mean the prior moves notably, if there are any.

    `draws` has the shape (terms, chains, draws). The prior's pull is estimated to first order, so
    it errs on the low side.
    """
    pooled = draws.reshape(len(draws), -1)
    pulls = (
        np.abs(np.atleast_2d(np.cov(pooled)) @ pooled.mean(axis=1))
        / prior_sd**2
        / pooled.std(axis=1)
    )
    pulled = [term for term, pull in zip(terms, pulls, strict=True) if pull > _NOTABLE_PULL]
    note = (
        f"The prior, not the data alone, decides {', '.join(pulled)}, and moves one by "
        f"{pulls.max():.1f} posterior sds or more. If you did not mean that, centre any feature "
        "that lies far from 0, as in center(year), or raise --prior-sd."
    )
    return [note] if pulled else []


@dataclass(frozen=True)
class Picture:
    """The data for one term's plots.

    Attributes:
        grid: The log odds ratios at which `density` is given.
        density: The posterior density.
        traces: Each chain's draws, thinned.
    """

    grid: list[float]
    density: list[float]
    traces: list[list[float]]


@dataclass(frozen=True)
class Posterior:
    """A summary of a posterior's draws. Each list has an entry for each term.

    Attributes:
        draws: The number in each chain.
        divergences: The sampler's divergent transitions.
        naive_se: The standard error of the mean, if the draws were independent.
        time_series_se: The Monte Carlo standard error of the mean, allowing for autocorrelation.
        quantiles: The values at `QUANTILES`.
        ess, tail_ess: The effective sample sizes of the bulk and of the tails.
        pictures: The data for plots, of the first terms only.
    """

    chains: int
    draws: int
    divergences: int
    mean: list[float]
    sd: list[float]
    naive_se: list[float]
    time_series_se: list[float | None]
    quantiles: list[list[float]]
    ess: list[float | None]
    tail_ess: list[float | None]
    r_hat: list[float | None]
    pictures: list[Picture]

    @property
    def heading(self) -> str:
        """A line that gives the numbers of chains, draws and divergences."""
        return (
            f"{self.chains} chains of {self.draws:,} draws, with {self.divergences:,} divergences"
        )

    def table(self, terms: Sequence[str]) -> list[list[str]]:
        """Return the summary as rows of text: the headings, and then a row for each term."""
        rows = [
            [
                "",
                "mean",
                "sd",
                "naive SE",
                "time-series SE",
                *(f"{100 * level:g}%" for level in QUANTILES),
                "ESS",
                "R-hat",
            ]
        ]
        for place, term in enumerate(terms[: len(self.mean)]):
            figures = [
                *((column[place], ".4g") for column in (self.mean, self.sd)),
                *((column[place], ".2g") for column in (self.naive_se, self.time_series_se)),
                *((quantile, ".4g") for quantile in self.quantiles[place]),
                (self.ess[place], ",.0f"),
                (self.r_hat[place], ".3f"),
            ]
            rows.append(
                [term, *("NA" if value is None else format(value, form) for value, form in figures)]
            )
        return rows
