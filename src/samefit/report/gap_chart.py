"""The gap between a diff's two sides, by step."""

from typing import Any

from samefit.divergence.record import Diff
from samefit.report import vega
from samefit.report.vega import Chart, chart, layer

_GAP, _ROUNDING = "largest gap in a weight", "what rounding explains"
_FLOOR = 1e-3  # A gap of zero is drawn at this share of the allowance, as the scale is logarithmic.


def gap_chart(diff: Diff) -> Chart | None:
    rows: list[dict[str, Any]] = [
        {"step": it.step, "line": line, "size": vega.drawable(max(size, _FLOOR * it.allowed))}
        for it in diff.gaps
        for line, size in ((_GAP, it.gap), (_ROUNDING, it.allowed))
        if size is not None
    ]
    if not rows:
        return None
    step = vega.log_number("step", "step (log scale)", [row["step"] for row in rows], padding=12)
    place = {
        "x": step,
        "y": vega.log_number("size", "gap (log scale)", [row["size"] for row in rows], padding=12),
        "color": vega.colours("line", {_GAP: vega.PALETTE[0], _ROUNDING: vega.GREY}),
        "tooltip": vega.tooltip("step", "line", "size"),
    }
    parting = [{"step": diff.first_step}] if diff.first_step else []
    return chart(
        "The gap at each step that was checked",
        rows,
        vega.on_rows(parting, layer("rule", {"x": step}, color=vega.RED, strokeDash=[4, 3])),
        layer("line", place, strokeWidth=1.5),
        layer("circle", place, size=28, opacity=1),
    )
