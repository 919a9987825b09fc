"""Work out the command that follows up a comparison's worst cell."""

from collections.abc import Mapping, Sequence
from typing import Any

from samefit.cell import is_python_object
from samefit.engine.revisions import last_shared_commit
from samefit.engine.sides import Side
from samefit.errors import ExitStatus
from samefit.records.comparison import ComparedCell, Comparison
from samefit.records.record import command_line

_LONGER_BUDGET_SECONDS = 300


def next_command(
    comparison: Comparison, sides: Sequence[Side], timing: Mapping[str, Any]
) -> str | None:
    """Return what to run next, or None if all is well or no command would help.

    `timing` has the thresholds and other options that do not choose cells.
    """
    if not comparison.cells or (cell := comparison.worst_first[0]).outcome == ExitStatus.OK:
        return None
    labels, options = [side.label for side in sides], _options_of(cell, sides)
    if is_python_object(cell.impl) or cell.answer is None:
        return None
    is_live = not any(side.stored for side in sides)
    if cell.outcome == ExitStatus.NO_VERDICT:
        budget = max(_LONGER_BUDGET_SECONDS, 2 * float(str(timing["budget"] or 0).rstrip("s")))
        longer = {**options, **timing, "budget": f"{budget:g}"}
        return command_line(["compare", *labels], longer) if is_live else None
    if (cell.wrong or cell.answer == "changed") and not cell.is_workload:
        if not (is_live and cell.method == "sgd" and cell.precision == "full"):
            return None
        options["study"] = options.pop("studies")
        return command_line(["diff", *labels], options | {"method": None, "deterministic": None})
    if ends := _ends_to_bisect(comparison, sides):
        return command_line(["bisect", *ends], {**options, **timing, "answers_only": None})
    return None


def _options_of(cell: ComparedCell, sides: Sequence[Side]) -> dict[str, Any]:
    """Return the options that choose a cell, without those that the sides decide."""
    options = cell.options | {"impl": [cell.impl] if "impl" in cell.options else None}
    if all(side.impl for side in sides):
        options["impl"] = None
    if cell.is_users_workload and any(side.impl for side in sides):
        options["studies"] = None
    return options


def _ends_to_bisect(comparison: Comparison, sides: Sequence[Side]) -> list[str]:
    """Return the first arguments of `bisect`, if the sides differ by commits or by one package."""
    base, new = sides
    if base.commit and (new.commit or new.label == "current"):
        fork = last_shared_commit(base.commit, new.commit or "HEAD")
        if fork and fork != new.commit:
            return [base.label if fork == base.commit else fork[:12], new.label]
    asked = [change for change in comparison.versions if not change.dragged]
    # `bisect` builds its own environments, which would lack any other pin or interpreter.
    are_rebuilt = all(side.label == "current" or len(side.requirements) == 1 for side in sides)
    if len(asked) == 1 and (are_rebuilt or any(side.file for side in sides)):
        return [asked[0].package, str(asked[0].base), str(asked[0].new)]
    return []
