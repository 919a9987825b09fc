"""Which cells a comparison covers, where the user has left that open."""

from typing import Any

from packaging.utils import canonicalize_name

from samefit import plan, registry, settings
from samefit.cell import Cell
from samefit.comparison.kinds import Named
from samefit.comparison.stored import StoredSide
from samefit.errors import UsageError
from samefit.history.records import StoredRun
from samefit.plan import Selection


def select_live(sides: tuple[Named, Named], options: dict[str, Any]) -> Selection:
    """`options` are those of `plan.select`."""
    own = [side.function for side in sides if side.function]
    defaults: dict[str, Any] = {"studies": "logistic", "method": "sgd"} if own else {}
    if len(own) == 2:
        if options.get("impl"):
            raise UsageError("both sides are functions, so there is nothing for --impl to choose.")
        defaults["impl"] = own[1:]
    else:
        defaults["impl"] = _implementations_using(sides) or None
    if own and options.get("device") is None and not settings.gpu_is_required():
        defaults["device"] = "cpu"
    return plan.select(**defaults | _given(options))


def stored_cells(stored: list[StoredSide], options: dict[str, Any]) -> list[Cell]:
    """Those that every stored side has, and that the options allow."""
    given = _given(options)
    # A stored name need not be installed, if nothing is to be fitted.
    names = {key: plan.split_names(given.pop(key)) for key in ("studies", "impl") if key in given}
    checked = plan.select(**given)
    allowed: dict[str, Any] = {"study": names.get("studies"), "impl": names.get("impl")}
    for option, values in {
        "method": checked.methods,
        "mode": checked.modes,
        "device": checked.devices,
        "dtype": checked.dtypes,
        "rows": checked.rows,
        "seed": [checked.seed],
        "precision": [checked.precision],
        "deterministic": [True],
    }.items():
        allowed[option] = values if option in given else None
    cells = [
        cell
        for cell in stored[-1].cells
        if all(cell in side.cells for side in stored)
        and all(getattr(cell, key) in values for key, values in allowed.items() if values)
        and checked.recipe_changes.items() <= stored[-1].run.recipe_changes.items()
    ]
    if not cells:
        held = "; ".join(_contents(side) for side in stored)
        raise UsageError(f"the sides and the options have no cell in common: {held}.")
    return cells


def select_for(run: StoredRun, cells: list[Cell], function: str | None) -> Selection:
    """What a live side needs in order to fit stored cells again."""
    return plan.select(
        [cell.study for cell in cells],
        impl=[function or cell.impl for cell in cells],
        device=[cell.device for cell in cells],
        **run.recipe_changes,
    )


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: it for name, it in options.items() if it is not None and it is not False}


def _implementations_using(sides: tuple[Named, Named]) -> list[str]:
    """A change of JAX calls for no TensorFlow. One of NumPy concerns them all."""
    changed = {canonicalize_name(it.name) for side in sides for it in side.requirements}
    if not changed:
        return []
    usual = plan.select().implementations
    using = [
        name for name, it in usual.items() if changed & set(map(canonicalize_name, it.packages))
    ]
    return using or [name for name, it in usual.items() if not registry.not_installed(name, it)]


def _contents(side: StoredSide) -> str:
    keys = "study", "impl", "method", "mode", "device", "dtype", "rows", "seed"
    values = (dict.fromkeys(str(getattr(cell, key)) for cell in side.cells) for key in keys)
    listed = ", ".join(f"{key} {'/'.join(found)}" for key, found in zip(keys, values, strict=True))
    return f"{side.run.name} has {listed if side.cells else 'none that ran'}"
