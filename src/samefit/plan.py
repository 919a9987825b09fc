"""Turn a user's selection into cells, or refuse it with the reason."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from itertools import product
from typing import Any

from samefit import registry
from samefit.cell import DEFAULT_DTYPE, DEFAULT_STUDIES, DEVICES, DTYPES, METHODS, MODES, Cell
from samefit.contract import Implementation
from samefit.errors import UsageError
from samefit.study import Study

Names = str | Iterable[str] | None
Number = int | float | str

MAX_ROWS = 50_000_000
MAX_SEED = 2**31 - 1  # R's largest.


@dataclass(frozen=True)
class Selection:
    """Checked choices. Empty `devices` means every device found; empty `dtypes`, each method's."""

    studies: dict[str, Study]
    implementations: dict[str, Implementation]
    implementations_named: bool
    methods: list[str]
    modes: list[str]
    devices: list[str]
    dtypes: list[str]
    seed: int | None
    rows: int | None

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
            "rows": self.rows,
        }

    def modes_of(self, implementation: Implementation) -> list[str]:
        """An implementation with a single mode runs under either, and reports its own."""
        return list(implementation.modes) if len(implementation.modes) == 1 else self.modes

    def cells(self, devices_found: Mapping[str, Collection[str]]) -> Iterator[Cell]:
        """Cells by study and then method, since those that share both share a problem."""
        for (name, study), method, (impl, implementation) in product(
            self.studies.items(), self.methods, self.implementations.items()
        ):
            found = [device for device in implementation.devices if device in devices_found[impl]]
            for mode, device, dtype in product(
                self.modes_of(implementation),
                self.devices or found,
                self.dtypes or [DEFAULT_DTYPE[method]],
            ):
                seed = study.seed if self.seed is None else self.seed
                yield Cell(name, impl, method, mode, device, dtype, self.rows or study.rows, seed)


def select(
    studies: Names = None,
    *,
    impl: Names = None,
    method: Names = None,
    mode: Names = None,
    device: Names = None,
    dtype: Names = None,
    seed: Number | None = None,
    rows: Number | None = None,
) -> Selection:
    study_names = _choose("study", studies, registry.study_names()) or DEFAULT_STUDIES
    installed = registry.implementation_names()
    named = _choose("implementation", impl, installed)
    return Selection(
        studies={name: registry.load_study(name) for name in study_names},
        implementations={name: registry.load_implementation(name) for name in named or installed},
        implementations_named=bool(named),
        methods=_choose("method", method, METHODS) or list(METHODS),
        modes=_choose("mode", mode, MODES) or ["tuned"],
        devices=_choose("device", device, DEVICES),
        dtypes=_choose("dtype", dtype, DTYPES),
        seed=None if seed is None else whole_number("seed", seed, 0, MAX_SEED),
        rows=None if rows is None else whole_number("rows", rows, 1, MAX_ROWS),
    )


def why_not_applicable(cell: Cell, implementation: Implementation) -> str | None:
    for asked, offered in (
        (cell.method, implementation.methods),
        (cell.device, implementation.devices),
        (cell.dtype, implementation.dtypes),
    ):
        if asked not in offered:
            return f"{cell.impl} has no {asked}, only {' and '.join(offered)}"
    return None


def whole_number(name: str, value: Number, low: int, high: int) -> int:
    """Takes 100000, 100_000 and 1e5 alike."""
    try:
        number = Decimal(str(value))
        if low <= number <= high and number == int(number):
            return int(number)
    except InvalidOperation:
        pass
    raise UsageError(f"{name} must be a whole number from {low} to {high}, not {value!r}.")


def _choose(kind: str, given: Names, valid: Collection[str]) -> list[str]:
    """The distinct names in a comma list, or in several. Empty only if none was given."""
    if given is None:
        return []
    lists = [given] if isinstance(given, str) else given
    names = [name.strip() for listed in lists for name in listed.split(",") if name.strip()]
    if not names:
        raise UsageError(f"no {kind} was named. Choose from: {', '.join(valid)}.")
    for name in names:
        registry.require_known(kind, name, valid)
    return list(dict.fromkeys(names))
