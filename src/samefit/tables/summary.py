"""A fit in words and tables, for a terminal, a notebook and the report alike."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from samefit.records.blocks import Block, TextTable
from samefit.tables.glm import TOLERANCE

if TYPE_CHECKING:  # A `Fit` calls this module to describe itself.
    from samefit.tables.result import Fit


def blocks_of(fit: Fit) -> Iterator[Block]:
    return chain(
        _model(fit), _coefficients(fit), _deviances(fit), _classes(fit), _holdout(fit), _checks(fit)
    )


def _number(value: float) -> str:
    return (
        "NA"
        if np.isnan(value)
        else f"{value:.5g}"
        if abs(value) < 1e5 or abs(value) >= 1e9
        else f"{value:.0f}"
    )


def _model(fit: Fit) -> Iterator[Block]:
    name = fit.sample.response.name
    yield from [fit.formula] if fit.formula else []
    if fit.positive is not None:
        yield (
            f"Binomial model (logistic regression) of {name}: {fit.positive} is positive, against "
            f"{fit.classes[0]}."
        )
    elif fit.classes:
        yield (
            f"Multinomial model (softmax regression) of {name}: {len(fit.classes)} classes, "
            f"against the baseline {fit.classes[0]}."
        )
    else:
        yield (
            f"Gaussian model (linear regression) of {name}. If its numbers stand for classes, "
            "give --family multinomial."
        )
    yield f"{fit.rows_used:,} rows used, {fit.rows_dropped:,} dropped."
    yield from fit.notes
    if fit.l2:
        yield (
            f"The standardised slopes have an L2 penalty of {fit.l2:g}, so errors and p-values "
            "are only a guide."
        )
    if fit.residual_quantiles:
        yield ""
        yield TextTable(
            [
                ["", "min", "1Q", "median", "3Q", "max"],
                ["deviance residuals", *map(_number, fit.residual_quantiles)],
            ]
        )


def _coefficients(fit: Fit) -> Iterator[Block]:
    letter, odds = "z" if fit.classes else "t", fit.odds_ratio
    figures = np.stack([fit.estimate, fit.std_error, fit.statistic, fit.p_value], axis=-1)
    figures = figures if odds is None else np.concatenate([figures, odds], axis=-1)
    titles = fit.classes[1:] if fit.family == "multinomial" else [""]
    for title, by_term in zip(
        titles, figures.reshape(len(titles), len(fit.terms), -1), strict=True
    ):
        table = [
            [
                title,
                "estimate",
                "std. error",
                letter,
                "p",
                *["odds ratio", "2.5%", "97.5%"] * (odds is not None),
            ]
        ]
        for term, (estimate, error, statistic, p, *ratios) in zip(fit.terms, by_term, strict=True):
            tests = (
                [f"{statistic:.3f}", "<2e-16" if p < 2e-16 else f"{p:.3g}"]
                if np.isfinite(statistic)
                else ["NA"] * 2
            )
            table.append(
                [
                    term,
                    _number(estimate),
                    _number(error),
                    *tests,
                    *(_number(float(f"{it:.4g}")) for it in ratios),
                ]
            )
        yield ""
        yield TextTable(table)
    if fit.aliased:
        yield f"Not estimated, as earlier terms determine them: {', '.join(fit.aliased)}."


def _deviances(fit: Fit) -> Iterator[Block]:
    yield ""
    for name, deviance, freedom in (
        ("Null", fit.null_deviance, fit.df_null),
        ("Residual", fit.deviance, fit.df_residual),
    ):
        yield f"{name} deviance: {_number(deviance)}" + (
            f" on {freedom:,} degrees of freedom" if freedom is not None else ""
        )
    if not fit.classes and fit.df_residual:
        yield f"Dispersion: {_number(fit.deviance / fit.df_residual)}"
    yield f"AIC: {_number(fit.aic)}"
    yield f"Iterations: {fit.optimum.r_iterations or fit.iterations}"


def _classes(fit: Fit) -> Iterator[Block]:
    counts = fit.confusion
    if counts is None:
        return
    rule = f"at a threshold of {fit.threshold:g}" if len(counts) == 2 else "for the likeliest class"
    commonest = counts.sum(axis=1)
    yield ""
    yield (
        f"Accuracy {rule}: {fit.accuracy:.4f}; always saying {fit.classes[commonest.argmax()]} "
        f"gives {commonest.max() / counts.sum():.4f}."
    )
    yield f"AUC: {fit.auc:.4f}" + " (the mean of each class against the rest)" * (len(counts) > 2)
    yield TextTable(
        [
            ["predicted →", *fit.classes],
            *(
                [f"actual {name}", *(f"{it:,.10g}" for it in row)]
                for name, row in zip(fit.classes, counts, strict=True)
            ),
        ]
    )


def _holdout(fit: Fit) -> Iterator[Block]:
    if network := fit.network:
        widths = ", ".join(str(layer.units) for layer in network.hypothesis.layers[:-1])
        yield ""
        yield (
            f"Tanh network with hidden layers of {widths}: {len(network.estimate):,} weights, "
            f"an L2 penalty of {network.l2:g}, fitted to {len(network.x):,} rows."
        )
    if holdout := fit.holdout:
        yield from [] if network else [""]
        yield (
            f"On {holdout.rows:,} held-out rows (seed {holdout.seed}), each model fitted to the "
            f"rest with an L2 of {holdout.l2:g}:"
        )
        yield TextTable(
            [
                ["", *(name.replace("_", " ") for name in holdout.scores["plain"])],
                *(
                    [model, *map(_number, found.values())]
                    for model, found in holdout.scores.items()
                ),
            ]
        )
        if holdout.gain is not None and holdout.gain_std_error is not None:
            better = "The network" if holdout.gain > 0 else "The plain model"
            verdict = (
                f"{better} is better"
                if abs(holdout.gain) > 2 * holdout.gain_std_error
                else "Neither is clearly better"
            )
            yield (
                f"{verdict}: the network's mean deviance differs by {-holdout.gain:+.3g}, with a "
                f"standard error of {holdout.gain_std_error:.2g}."
            )


def _checks(fit: Fit) -> Iterator[Block]:
    distance = max(fit.optimum.distance, fit.network.distance if fit.network else 0)
    yield ""
    yield (
        f"Optimum check passed: a Newton step moves no estimate by over {distance:.1g} standard "
        f"errors (limit {TOLERANCE})."
    )
    if fit.agreement:
        yield TextTable(
            [
                ["implementation", "verdict", "largest gap, in standard errors"],
                *(
                    [it.impl, it.status, "" if it.gap is None else f"{it.gap:.2g}"]
                    for it in fit.agreement
                ),
            ]
        )
        yield from (f"{it.impl}: {it.reason}" for it in fit.agreement if it.reason)
