"""A study's recipe, depth and prior, with the changes that a user asks for."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from samefit.cell import OPTIMIZERS
from samefit.errors import UsageError, require_known
from samefit.quantities import real_number, whole_number
from samefit.study import Recipe, Study

_WHOLE = {"batch_size": (1, 50_000_000), "epochs": (1, 10_000), "depth": (1, 30)}
_REAL = {
    "learning_rate": (1e-12, 1e6),
    "l2": (0, 1e6),
    "momentum": (0, 0.9999),
    "epsilon": (1e-30, 1e3),
    "prior_sd": (1e-12, 1e12),
}
OPTIONS = ("optimizer", *_REAL, *_WHOLE)
RECIPE_OPTIONS = tuple(name for name in OPTIONS if name not in ("depth", "prior_sd"))

USUAL_RECIPE = Recipe(learning_rate=0.1, batch_size=100, epochs=20)
_MOMENTUM, _ADAPTIVE_RATE = 0.9, 0.01
_MAX_STEPS = 20_000_000
_MAX_ORDER, _MAX_PATH = 1_000_000_000, 100_000_000  # Row numbers and weights, over all epochs.


def checked_changes(given: Mapping[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in given.items():
        require_known("option", name, OPTIONS)
        if value is None:
            continue
        if name in _WHOLE:
            value = whole_number(name.replace("_", " "), value, *_WHOLE[name])
        elif name in _REAL:
            value = real_number(name.replace("_", " "), value, *_REAL[name])
        else:
            require_known(name, str(value), OPTIMIZERS)
        changes[name] = value
    return changes


def with_changes(recipe: Recipe, changes: Mapping[str, Any]) -> Recipe:
    """A rate suits one kind of optimiser, so another kind brings its own unless one is given."""
    changed = replace(recipe, **changes)
    has_momentum = changed.optimizer in ("momentum", "nesterov")
    if "momentum" not in changes:
        changed = replace(changed, momentum=(recipe.momentum or _MOMENTUM) * has_momentum)
    elif changed.momentum and not has_momentum:
        raise UsageError(f"momentum is for momentum and nesterov, not {changed.optimizer}.")
    if "epsilon" in changes and not changed.is_adaptive:
        raise UsageError(f"epsilon is for adam and rmsprop, not {changed.optimizer}.")
    if has_momentum and not changed.momentum:
        raise UsageError(f"{changed.optimizer} needs a momentum above 0; without one it is sgd.")
    if "learning_rate" in changes or (changed.is_adaptive and recipe.is_adaptive):
        return changed
    if changed.is_adaptive:
        return replace(changed, learning_rate=_ADAPTIVE_RATE)
    if recipe.is_adaptive:
        recipe = USUAL_RECIPE
    elif changed.momentum == recipe.momentum:
        return changed
    rate = recipe.learning_rate * (1 - changed.momentum) / (1 - recipe.momentum)
    return replace(changed, learning_rate=float(f"{rate:.6g}"))


def study_with(study: Study, changes: Mapping[str, Any]) -> Study:
    if "depth" in changes and study.at_depth:
        study = study.at_depth(changes["depth"])
    recipe = with_changes(study.recipe, {it: changes[it] for it in RECIPE_OPTIONS if it in changes})
    return replace(study, recipe=recipe, prior_sd=changes.get("prior_sd", study.prior_sd))


def describe_changes(own: Study, changed: Study, method: str) -> str:
    """Those that concern this method."""
    before, after = (
        asdict(it.recipe) | {"depth": len(it.hypothesis.layers), "prior_sd": it.prior_sd}
        for it in (own, changed)
    )
    names = {"sgd": (*RECIPE_OPTIONS, "depth"), "bayes": ("prior_sd",)}.get(method, ())
    return " ".join(
        f"{name.replace('_', '-')}={after[name]}" for name in names if after[name] != before[name]
    )


def require_affordable(name: str, study: Study, rows: int) -> None:
    recipe = study.recipe
    for what, each_epoch, most in (
        ("steps", -(-rows // recipe.batch_size), _MAX_STEPS),
        ("shuffled rows", rows, _MAX_ORDER),
        ("weights to check", study.hypothesis.size, _MAX_PATH),
    ):
        if recipe.epochs * each_epoch > most:
            raise UsageError(
                f"{name} would have {recipe.epochs * each_epoch:,} {what} over its {recipe.epochs} "
                f"epochs, and the limit is {most:,}."
            )
