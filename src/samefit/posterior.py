"""A summary of a posterior's draws, by term."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from samefit.hypothesis import Array

CHAINS = 4
PRIOR_SD = 10.0
QUANTILES = 0.025, 0.25, 0.5, 0.75, 0.975
_NOTABLE_PULL = 0.5  # Posterior sds.


def draws_for(values: int) -> int:
    """For each chain, by rows × terms. Where they are cheap, more of them sharpen the tails."""
    return 2500 if values <= 50_000 else 1000


def notes_on_prior(draws: Array, prior_sd: float, terms: Sequence[str]) -> list[str]:
    """`draws` is (terms, chains, draws). The pull is to first order, so it errs on the low side."""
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
    """A term's density on a grid of log odds ratios, and each chain's draws, thinned."""

    grid: list[float]
    density: list[float]
    traces: list[list[float]]


@dataclass(frozen=True)
class Posterior:
    """`draws` is for each chain. `ess` is the bulk's. Only the first terms have `pictures`."""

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
        return (
            f"{self.chains} chains of {self.draws:,} draws, with {self.divergences:,} divergences"
        )

    def table(self, terms: Sequence[str]) -> list[list[str]]:
        """With a row of headings."""
        rows = [
            [
                "",
                "mean",
                "sd",
                "naive SE",
                "time-series SE",
                *(f"{100 * it:g}%" for it in QUANTILES),
                "ESS",
                "R-hat",
            ]
        ]
        for place, term in enumerate(terms[: len(self.mean)]):
            figures = [
                *((it[place], ".4g") for it in (self.mean, self.sd)),
                *((it[place], ".2g") for it in (self.naive_se, self.time_series_se)),
                *((it, ".4g") for it in self.quantiles[place]),
                (self.ess[place], ",.0f"),
                (self.r_hat[place], ".3f"),
            ]
            rows.append(
                [term, *("NA" if value is None else format(value, form) for value, form in figures)]
            )
        return rows
