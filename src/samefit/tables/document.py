"""A fit, or a refusal, as plain data (see docs/tables.md)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from samefit.errors import UsageError
from samefit.records.record import as_json_data

if TYPE_CHECKING:  # A `Fit` calls this module to describe itself.
    from samefit.tables.result import Fit

_ATTRIBUTES = (
    "formula", "family", "rows_used", "rows_dropped", "positive", "classes", "terms", "aliased",
    "estimate", "std_error", "statistic", "p_value", "odds_ratio", "deviance", "null_deviance",
    "aic", "df_residual", "df_null", "iterations", "residual_quantiles", "l2", "threshold",
    "accuracy", "confusion", "auc", "notes",
)  # fmt: skip


def document_of(fit: Fit) -> dict[str, Any]:
    values = {name: getattr(fit, name) for name in _ATTRIBUTES}
    network = fit.network
    return as_json_data(
        {
            "outcome": "fit",
            "method": "mle",
            **{
                name: it.tolist() if isinstance(it, np.ndarray) else it
                for name, it in values.items()
            },
            "baseline": next(iter(fit.classes), None),
            "r_default_iterations": fit.optimum.r_iterations,
            "optimum_distance": fit.optimum.distance,
            "holdout": fit.holdout,
            "network": network
            and {
                "hidden": [layer.units for layer in network.hypothesis.layers[:-1]],
                "l2": network.l2,
                "estimate": network.estimate.tolist(),
                "optimum_distance": network.distance,
            },
            "agreement": fit.agreement,
        }
    )


def refusal_of(error: UsageError) -> dict[str, Any]:
    cause, names = getattr(error, "cause", "bad usage"), getattr(error, "names", [])
    return {"outcome": "refuse", "cause": cause, "names": names, "message": str(error)}
