"""`samefit.fit`"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from samefit.errors import TableError, UsageError, require_known
from samefit.quantities import Number, real_number
from samefit.tables.glm import find_optimum
from samefit.tables.result import Fit
from samefit.tables.sample import Sample, from_arrays

NETWORK_L2 = 0.001  # Without a penalty, a network seldom has a finite optimum on a real table.


def fit(
    formula: str | None = None,
    data: Any = None,
    *,
    x: Any = None,
    y: Any = None,
    weights: Any = None,
    method: str | None = None,
    prior_sd: Number | None = None,
    device: str | None = None,
    family: str | None = None,
    l2: Number | None = None,
    threshold: Number = 0.5,
    hidden: Number | Iterable[Number] | None = None,
    holdout: Number | None = None,
    seed: Number = 1,
    impl: str | Iterable[str] | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    progress: Callable[[str], object] = lambda _: None,
) -> Any:
    """Fit a generalised linear model to your own data, with the answer that R's glm gives.

    Args:
        formula: A model in R's notation, such as "y ~ a + b". See docs/formulas.md.
        data: For a formula: a pandas frame, a dict of columns, or the path of a table.
        x: In place of a formula and data, the features, with a row for each case.
        y: The response that goes with `x`. An intercept is added.
        weights: How many times each row counts: a column's name, or a number for each row.
        method: "mle", the default, or "bayes" for a binomial response.
        prior_sd: The width of the normal priors of bayes. The default is 10.
        device: Where bayes samples: "cpu", the default, "gpu", or one GPU such as "gpu:1".
        family: "binomial", "multinomial" or "gaussian". The default follows from the response.
        l2: A penalty on the standardised slopes, such as 0.01.
        threshold: The probability above which a row is called positive.
        hidden: The units of each tanh layer, such as [8, 4], to fit a network too.
        holdout: A share or a count of rows to test on. With `hidden`, the default is 0.2.
        seed: For `hidden`, `holdout` and bayes.
        impl: Implementations in which to fit it too, and check against.
        sheet: The sheet of a workbook. The default is the one that has the formula's columns.
        decimal: "." or ",", where a table does not show which it uses.
        progress: Called with a line of text before each slow step.

    Returns:
        A `Fit`, or for bayes a `BayesianFit`.

    Raises:
        TableError: If the data have no fit. It names the cause and the columns.
        UsageError: If an option is not valid.
    """
    require_known("method", method or "mle", ("mle", "bayes"))
    others: dict[str, object] = {"prior-sd": prior_sd, "device": device}
    if method == "bayes":
        others = {
            "l2": l2,
            "hidden": hidden,
            "holdout": holdout,
            "impl": None if impl == "jax" else impl,
        }
    for name in (name for name, value in others.items() if value is not None):
        raise UsageError(f"--{name} is not for --method {method or 'mle'}.")
    penalty = None if l2 is None else real_number("l2", l2, 0, 1e6)
    threshold = real_number("threshold", threshold, 0, 1)
    # Logits may overflow on the way to an optimum. The certificate fails on what is not finite.
    with np.errstate(all="ignore"):
        if formula is None and data is None and x is not None and y is not None:
            sample = from_arrays(x, y, weights, family)
        elif isinstance(formula, str) and data is not None and x is None and y is None:
            from samefit.tables.modelling import from_formula  # It needs pandas.

            sample = from_formula(
                formula, data, weights=weights, family=family, sheet=sheet, decimal=decimal
            )
        else:
            raise UsageError(
                'give a formula and its data, as fit("y ~ x", frame), or fit(x=..., y=...).'
            )

        if method == "bayes":
            from samefit.tables.bayes import sample_posterior

            return sample_posterior(
                sample,
                formula,
                prior_sd=prior_sd,
                threshold=threshold,
                seed=seed,
                device=device or "cpu",
                progress=progress,
            )
        found = _plain_fit(sample, formula, penalty, threshold, beside_network=hidden is not None)
        if hidden is not None or holdout is not None:
            from samefit.tables.holdout import compare_on_holdout

            l2 = NETWORK_L2 if penalty is None and hidden is not None else penalty or 0.0
            found.holdout, found.network = compare_on_holdout(
                sample, hidden, holdout, l2, threshold, seed
            )
        if impl is not None:
            from samefit.tables.agreement import fit_in_each

            found.agreement = fit_in_each(found, impl, progress)
    return found


def _plain_fit(
    sample: Sample, formula: str | None, l2: float | None, threshold: float, *, beside_network: bool
) -> Fit:
    try:
        return Fit(sample, find_optimum(sample, l2 or 0), formula, l2 or 0, threshold)
    except TableError as refusal:
        if not (refusal.cause == "separation" and beside_network and l2 is None):
            raise
        found = _plain_fit(sample, formula, NETWORK_L2, threshold, beside_network=True)
        found.notes.append(
            f"The classes are separated by {', '.join(refusal.names)}, so the plain model has the "
            "network's penalty."
        )
        return found
