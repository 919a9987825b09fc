"""Describe a comparison: one table with the worst cell first, and what to do about it."""

from collections.abc import Callable, Iterator, Sequence

from samefit.errors import ExitStatus
from samefit.quantities import format_bytes, format_seconds
from samefit.records.blocks import Block, Notes, Styled, Text, TextTable, Tone
from samefit.records.comparison import ComparedCell, Comparison

_TONES: dict[str | None, Tone] = {
    **dict.fromkeys(("same", "not slower", "faster", "better"), "good"),
    **dict.fromkeys(("slower", "worse", "changed"), "bad"),
    "inconclusive": "warning",
    None: "muted",
}


def comparison_blocks(comparison: Comparison) -> Iterator[Block]:
    """Yield what differs between the sides, the table of cells, and the remarks on them."""
    yield Styled(
        ("base", "strong"), f" {comparison.base}   ", ("new", "strong"), f" {comparison.new}"
    )
    asked = [str(change) for change in comparison.versions if not change.dragged]
    yield f"Versions that differ: {', '.join(asked) or 'none'}"
    if dragged := [str(change) for change in comparison.versions if change.dragged]:
        warning = f"Other packages had to change too, and may be the cause: {', '.join(dragged)}"
        yield Styled((warning, "warning"))
    if comparison.covered:
        yield f"Covered in {comparison.covered}."
    rows, remarks = [], []
    for cell in comparison.worst_first:
        name = _name_of(cell, comparison)
        rows.append({"fit": name, **_columns(cell)})
        warnings = (f"warning: {text}" for text in (*cell.base.warnings, *cell.new.warnings))
        remarks += [f"{name}: {text}" for text in dict.fromkeys([cell.reason, *warnings]) if text]
    if rows:
        columns = [key for key in rows[0] if any(row[key] for row in rows)]
        table: list[Sequence[Text]] = [columns, *([row[key] for key in columns] for row in rows)]
        yield from ("", TextTable(table, "words"), "")
    yield Notes([*remarks, *comparison.notes])


def decision_on(comparison: Comparison) -> str:
    """Say whether to go ahead with the change, and why. It follows the record's `conclusion`."""
    cells, threshold = comparison.worst_first, f"{comparison.threshold * 100:g}%"
    if comparison.outcome == ExitStatus.OK:
        every = f"in each of the {len(cells)} fits" if len(cells) > 1 else "in this fit"
        if not any(cell.speed for cell in cells):
            return "go ahead, as far as answers go; nothing was timed"
        return f"go ahead. A slowdown of {threshold} is ruled out {every}"
    if not cells:
        return "nothing was compared"
    if cells[0].outcome == ExitStatus.OK:
        return "it was interrupted before every fit had been compared"
    others = sum(cell.outcome == cells[0].outcome for cell in cells[1:])
    failure = f"{_name_of(cells[0], comparison)} {trouble_with(cells[0], threshold)}"
    failure += f", and it is the worst of {others + 1}" if others else ""
    return (
        f"do not go ahead{'' if cells[0].outcome == ExitStatus.WRONG_ANSWER else ' yet'}. {failure}"
    )


def trouble_with(cell: ComparedCell, threshold: str) -> str:
    """Say what is wrong with a cell that did not pass, as the end of a sentence about it."""
    if cell.wrong:
        return f"is wrong on {'both sides' if cell.wrong == 'both' else f'the {cell.wrong} side'}"
    if cell.answer != "same":
        return "gives another answer" if cell.answer else "could not be compared"
    if cell.speed == "slower":
        return f"takes {cell.ratio:.2f}× as long"
    if cell.memory == "worse":
        on_gpu = _change(cell, "peak_device_memory_bytes", format_bytes)
        peaks = _change(cell, "peak_memory_bytes", format_bytes)
        return f"takes more memory ({peaks}{f'; on the GPU, {on_gpu}' if on_gpu else ''})"
    if cell.first_fit == "worse":
        return f"has a slower first fit ({_change(cell, 'first_fit_seconds', format_seconds)})"
    if cell.speed == "inconclusive":
        return f"has the same answer, but its times could not rule out a slowdown of {threshold}"
    return "may take more memory, or longer over its first fit"


def _name_of(cell: ComparedCell, comparison: Comparison) -> str:
    name = cell.name(with_rows=comparison.is_ladder)
    # The default cells' few steps are not the user's choice, and would only widen the table.
    return name.removesuffix(f" {cell.recipe_changes}") if comparison.covered else name


def _columns(cell: ComparedCell) -> dict[str, Text]:
    """Return a cell's entries in the table. One that does not apply is empty."""
    tone = "bad" if cell.wrong else _TONES[cell.answer or "inconclusive"]
    speed = cell.speed if cell.ratio else None

    def judged(verdict: str | None, figures: str) -> Text:
        is_news = verdict not in ("same", None)
        return Styled((str(verdict), _TONES[verdict]), f" {figures}") if is_news else figures

    return {
        "answer": Styled((cell.answer_in_words, tone)),
        "speed": Styled((speed, _TONES[speed]), f" {cell.ratio_in_words}") if speed else "",
        "steady fit": _change(cell, "steady_seconds", format_seconds),
        "device time": _change(cell, "profile", str),
        "first fit": judged(cell.first_fit, _change(cell, "first_fit_seconds", format_seconds)),
        "peak memory": judged(cell.memory, _change(cell, "peak_memory_bytes", format_bytes)),
        "on the GPU": _change(cell, "peak_device_memory_bytes", format_bytes),
    }


def _change(cell: ComparedCell, field: str, formatted: Callable[..., str]) -> str:
    """Return a figure as "base → new", or nothing if neither side has it."""
    figures = getattr(cell.base, field), getattr(cell.new, field)
    base, new = (formatted(figure) if figure else "none" for figure in figures)
    if not any(figures):
        return ""
    return f"{base.removesuffix(' ' + new.split()[-1])} → {new}"  # A shared unit is said once.
