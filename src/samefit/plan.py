"""Turn a user's selection into cells, or refuse it with the reason."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from samefit import functions, recipes, registry, settings
from samefit.cell import (
    DEFAULT_DTYPE,
    DEFAULT_STUDIES,
    DEVICES,
    DTYPES,
    EVERY_METHOD,
    METHODS,
    MODES,
    PRECISIONS,
    Cell,
    kind_of,
)
from samefit.contract import Implementation
from samefit.errors import UsageError, require_known
from samefit.quantities import MAX_ROWS, MAX_SEED, MAX_VALUES, Number, whole_number
from samefit.study import Study

Name = str | os.PathLike[str]
Names = Name | Iterable[Name] | None

MAX_RUNGS = 20


@dataclass(frozen=True)
class Selection:
    """Checked choices. Empty `devices` means those found; empty `dtypes` or `rows`, the usual.

    `studies` have their own recipes, to which `study_for` applies the `recipe_changes`.
    """

    studies: dict[str, Study]
    implementations: dict[str, Implementation]
    implementations_named: bool
    methods: list[str]
    modes: list[str]
    devices: list[str]
    dtypes: list[str]
    seed: int | None
    rows: list[int]
    precision: str
    deterministic: bool
    recipe_changes: dict[str, Any] = field(default_factory=dict)

    def study_for(self, name: str, impl: str | None = None) -> Study:
        """With the recipe that was asked for, in an implementation's own formula."""
        study = recipes.study_with(self.studies[name], self.recipe_changes)
        if impl not in self.implementations:
            return study
        return replace(study, recipe=self.implementations[impl].own(study.recipe))

    def options(self) -> dict[str, Any]:
        """The arguments of `select` that make this selection."""
        return {
            "studies": list(self.studies),
            "impl": list(self.implementations) if self.implementations_named else None,
            "method": self.methods,
            "mode": self.modes,
            "device": self.devices or None,
            "dtype": self.dtypes or None,
            "seed": self.seed,
            "rows": self.rows if len(self.rows) > 1 else next(iter(self.rows), None),
            "precision": None if self.precision == "full" else self.precision,
            "deterministic": self.deterministic,
            **self.recipe_changes,
        }

    def cells(self, devices_found: Collection[str]) -> Iterator[Cell]:
        """Cells by study, rows and then method, since those that share these share a problem."""
        for name, study in self.studies.items():
            seed = study.seed if self.seed is None else self.seed
            for rows, method, (impl, implementation) in product(
                self.rows or [study.rows], self.methods, self.implementations.items()
            ):
                changes = recipes.describe_changes(study, self.study_for(name), method)
                # An implementation runs under any mode or choice, and reports what it really did.
                modes = implementation.modes if len(implementation.modes) == 1 else self.modes
                honoured = implementation.choices
                deterministic = self.deterministic and "deterministic" in honoured
                # A function does not say where it computes, so a card has to be asked for.
                usable = ["cpu"] if functions.names_a_function(impl) else implementation.devices
                found = [device for device in usable if device in devices_found]
                for mode, device, dtype in product(
                    modes, self.devices or found, self.dtypes or [DEFAULT_DTYPE[method]]
                ):
                    # Ten bits cannot place an optimum to a hundredth of a standard error.
                    suits_tf32 = (method, kind_of(device), dtype) == ("sgd", "gpu", "float32")
                    precision = self.precision if suits_tf32 and "tf32" in honoured else "full"
                    key = name, impl, method, mode, device, dtype, rows, seed
                    yield Cell(*key, precision, deterministic, changes)

    def why_not_applicable(self, cell: Cell, implementation: Implementation) -> str | None:
        for asked, offered in (
            (cell.method, implementation.methods),
            (kind_of(cell.device), implementation.devices),
            (cell.dtype, implementation.dtypes),
        ):
            if asked not in offered:
                return f"{cell.impl} has no {asked}, only {' and '.join(offered)}"
        study = self.study_for(cell.study)
        if cell.method == "sgd" and study.recipe.optimizer not in implementation.optimizers:
            return f"{cell.impl} has no {study.recipe.optimizer} optimiser"
        if cell.method == "sgd" and study.recipe.l2 and not implementation.has_l2:
            return f"{cell.impl} has no L2 penalty"
        if cell.method not in study.methods:
            return f"{cell.study} has no {cell.method}, only {' and '.join(study.methods)}"
        if cell.method == "mle" and not study.is_identified:
            return f"{cell.study} has no single optimum: its weights are not identified"
        if cell.method == "bayes" and not study.hypothesis.is_logistic:
            return f"bayes is for one sigmoid unit, which {cell.study} is not"
        if lacking := sorted(study.hypothesis.parts - set(implementation.parts)):
            return f"{cell.impl} cannot build a {lacking[0]} model"
        return None


def select(
    studies: Names | dict[str, Study] = None,
    *,
    impl: Names = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    seed: Number | None = None,
    rows: Number | Iterable[Number] | None = None,
    precision: str | None = None,
    deterministic: bool = False,
    **recipe: Number | None,
) -> Selection:
    installed = registry.implementation_names()
    own = [name for name in split_names(impl or ()) if functions.names_a_function(name)]
    named = _choose("implementation", impl, [*installed, *own])
    loaded = {
        name: functions.as_implementation(*functions.locate(name))
        if name in own
        else registry.load_implementation(name)
        for name in named or installed
    }
    if isinstance(studies, dict):
        chosen = studies
    else:
        chosen = {name: load_study(name) for name in _study_names(studies, 1 if own else None)}
    usual_methods = (
        ["sgd"]
        if own and set(own) == set(named)
        else [it for it in METHODS if any(it in study.methods for study in chosen.values())]
        or ["bayes"]
    )
    if precision is not None:
        require_known("precision", precision, PRECISIONS)
    selection = Selection(
        studies=chosen,
        implementations={name: it for name, it in loaded.items() if named or it.runs_by_default},
        implementations_named=bool(named),
        methods=_choose("method", method, EVERY_METHOD) or usual_methods,
        modes=_choose("mode", mode, MODES) or ["tuned"],
        devices=_devices(device),
        dtypes=_choose("dtype", dtype, DTYPES),
        seed=None if seed is None else whole_number("seed", seed, 0, MAX_SEED),
        rows=[] if rows is None else _ladder(rows, chosen),
        precision=precision or "full",
        deterministic=bool(deterministic),
        recipe_changes=recipes.checked_changes(recipe),
    )
    if "depth" in selection.recipe_changes and not any(it.at_depth for it in chosen.values()):
        raise UsageError("--depth is for the study chain.")
    for name, study in chosen.items():
        changed = selection.study_for(name)
        if "sgd" in selection.methods:
            recipes.require_affordable(name, changed, max(selection.rows, default=study.rows))
    return selection


def load_study(name: str) -> Study:
    """By its name, or by the path of a study file."""
    if not name.lower().endswith(".toml"):
        return registry.load_study(name)
    from samefit.study_file import read_study  # Workers and bare hosts may lack its readers.

    return read_study(Path(name).expanduser())


def _study_names(given: Names, defaults: int | None) -> list[str]:
    if given is None:
        return list(DEFAULT_STUDIES[:defaults])
    names = split_names(given)
    return names or _choose("study", names, registry.study_names())


def _devices(given: Names) -> list[str]:
    if given is None:
        return list(DEVICES) if settings.gpu_is_required() else []
    names = split_names(given)
    cards = [name for name in names if re.fullmatch(r"gpu:(0|[1-9][0-9]{0,2})", name)]
    chosen = _choose("device", names, dict.fromkeys([*DEVICES, "gpu:1", *cards]))
    # One name for one card, or its history would split in two.
    return list(dict.fromkeys(name.removesuffix(":0") for name in chosen))


def _ladder(given: Number | Iterable[Number], studies: dict[str, Study]) -> list[int]:
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    lists = list(map(str, several))
    for listed in lists:
        if re.fullmatch(r"\d{1,3}(,\d{3})+", listed.strip()) or re.search(r"\d,0\d", listed):
            raise UsageError(
                f"in rows {listed!r}, a comma could group digits or separate numbers. Write each "
                "number without commas, as in 100000 or 1e3,1e5, or give --rows once for each."
            )
    rungs = sorted({whole_number("rows", rung, 1, MAX_ROWS) for rung in split_names(lists) or [""]})
    if len(rungs) > MAX_RUNGS:
        raise UsageError(f"a ladder has at most {MAX_RUNGS} numbers of rows, not {len(rungs)}.")
    for name, study in studies.items():
        if study.is_table and rungs[-1] > study.rows:
            raise UsageError(
                f"{name} is a table of {study.rows} rows, so it cannot give {rungs[-1]}."
            )
        most = MAX_VALUES // study.hypothesis.features
        if rungs[-1] > most:
            raise UsageError(
                f"{name} has {study.hypothesis.features} features, so it takes at most "
                f"{most} rows, not {rungs[-1]}."
            )
    return rungs


def _choose(kind: str, given: Names, valid: Collection[str]) -> list[str]:
    """The distinct names in a comma list, or in several. Empty only if none was given."""
    if given is None:
        return []
    names = split_names(given)
    if not names:
        raise UsageError(f"no {kind} was named. Choose from: {', '.join(valid)}.")
    for name in names:
        require_known(kind, name, valid)
    return list(dict.fromkeys(names))


def split_names(given: Name | Iterable[Name]) -> list[str]:
    """A comma parts names, unless it is in the path of a file."""
    lists = [given] if isinstance(given, str | os.PathLike) else given
    return [
        name.strip()
        for listed in map(str, lists)
        for name in (
            [listed] if listed.endswith(".toml") and Path(listed).is_file() else listed.split(",")
        )
        if name.strip()
    ]
