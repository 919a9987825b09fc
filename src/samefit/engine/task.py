"""Define a task: one cell, with all that is needed to run it."""

from dataclasses import dataclass, replace
from typing import Self

from samefit.cell import Cell, Setup, kind_of
from samefit.contract import Implementation
from samefit.engine import registry
from samefit.engine.launch import HERE, Origin
from samefit.errors import CellError, NotApplicableError
from samefit.oracles.protocol import Source


@dataclass(frozen=True, eq=False)
class Task:
    """A cell, with its study and its implementation loaded.

    Attributes:
        source: Makes its workload and oracle. None if the caller brings a workload of its own.
        origin: Where its worker's code comes from.
        impl_was_named, device_was_named: Whether the user asked for these. If one that was asked
            for is missing, the cell is an error; otherwise it is only skipped.
        why_unavailable: Why its implementation could not be loaded, if a stored run names one that
            has gone.
        asked: The mode and arithmetic that the user asked for, if the cell may have others.
        judge: The base's task, in a comparison. A workload's float64 twin runs that one's code.
    """

    cell: Cell
    implementation: Implementation
    source: Source | None = None
    origin: Origin = HERE
    impl_was_named: bool = True
    device_was_named: bool = True
    why_unavailable: str | None = None
    asked: Setup | None = None
    judge: "Task | None" = None

    @property
    def plain(self) -> Self:
        """The same task, without TF32 or determinism."""
        return replace(self, cell=self.cell.plain)

    @property
    def code(self) -> Implementation:
        """What its worker runs: the implementation, or the part of it that has the networks."""
        networks = self.implementation.networks
        has_kind = networks and self.source and self.source.kind in networks.workloads
        return networks if networks and has_kind else self.implementation

    def on(self, name: str, implementation: Implementation) -> Self:
        """Return this task for another implementation.

        If the implementation lacks the cell's mode, TF32 or determinism, it runs all the same. The
        new cell then names what is really done.
        """
        asked = self.asked or self.cell.setup
        code = replace(self, implementation=implementation).code
        modes, choices = code.modes, code.choices
        cell = replace(
            self.cell,
            impl=name,
            mode=asked.mode if asked.mode in modes else modes[0],
            precision=asked.precision if "tf32" in choices else "full",
            deterministic=asked.deterministic and "deterministic" in choices,
        )
        return replace(
            self, cell=cell, implementation=implementation, why_unavailable=None, asked=asked
        )

    def why_not_applicable(self) -> str | None:
        """Return the reason to skip this cell, whatever is installed, if there is one."""
        cell, implementation, source = self.cell, self.code, self.source
        if source and source.kind not in implementation.workloads:
            return f"{cell.impl} cannot fit a {source.kind} workload"
        for asked, offered in (
            (cell.method, implementation.methods),
            (cell.mode, implementation.modes),
            (kind_of(cell.device), implementation.devices),
            (cell.dtype, implementation.dtypes),
        ):
            if asked not in offered:
                return f"{cell.impl} has no {asked}, only {' and '.join(offered)}"
        if source is None:
            return None
        if cell.method not in source.methods:
            return f"{cell.study} has no {cell.method}, only {' and '.join(source.methods)}"
        return source.why_not_applicable(cell, implementation)

    def require_runnable(self) -> None:
        """Raise NotApplicableError if the cell is to be skipped, or CellError if it cannot run."""
        if self.why_unavailable:
            raise CellError(self.why_unavailable)
        name = self.cell.impl
        missing = None if self.origin.python else registry.not_installed(name, self.implementation)
        if missing and self.impl_was_named:
            raise CellError(f"{name} is {missing}")
        if reason := self.why_not_applicable():
            raise NotApplicableError(reason)
        if missing:
            raise NotApplicableError(f"{name} is {missing}")
