"""Build the pieces of Vega-Lite that the charts share, and the script that draws them.

Users' text goes only into data, scale domains and titles, never into a field name or expression.
"""

import contextlib
import gzip
import math
import zlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import cycle
from typing import Any

from samefit.engine.settings import cache_directory
from samefit.records.store import write_atomically

Spec = dict[str, Any]

# These can be told apart with any colour vision, on light and dark pages. Red is kept for what is
# wrong.
PALETTE = ("#3b8fd4", "#e69f00", "#00a077", "#cc79a7", "#8f7ee6", "#9c755f", "#56b4e9", "#a6a62e")
GREY, RED = "#8a919c", "#e5484d"
RED_IF_WRONG = {"test": "datum.wrong", "value": RED}
_BUILT_IN = ("jax", "keras", "statsmodels", "torch", "keras-jax", "keras-torch")


@dataclass(frozen=True)
class Chart:
    """A Vega-Lite specification, and the title that the page shows with it."""

    title: str
    spec: Spec


def chart(title: str, rows: list[Any], *layers: Spec, height: int = 220) -> Chart:
    """Return a chart of layers. They draw `rows`, unless `on_rows` gave them their own data."""
    return Chart(title, {"data": {"values": rows}, "height": height, "layer": layers})


def layer(kind: str, encoding: Spec, **style: Any) -> Spec:
    """Return a layer that draws one kind of mark, such as "line"."""
    return {"mark": {"type": kind, **style}, "encoding": encoding}


def on_rows(rows: list[Any], spec: Spec) -> Spec:
    """Return a layer with data of its own."""
    return {"data": {"values": rows}, **spec}


def number(field: str, title: str | None = None, **scale: Any) -> Spec:
    """Return the encoding of a numeric field. By default its scale need not include zero."""
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False, **scale},
    }


def log_number(field: str, title: str, values: Collection[float], **scale: Any) -> Spec:
    """Return the encoding of a numeric field on a log axis that covers `values`.

    The axis has a few round ticks, rather than ten in every decade.
    """
    low, high = min(values), max(values)
    decades = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    axis: Spec = {"format": "~r" if low > 1e-3 and high < 1e7 else "~e"}
    if high / low > 4:
        steps = (1,) if high / low > 50 else (1, 2, 5)
        stride = 1 + len(decades) // 14
        axis["values"] = [float(f"{step}e{power}") for power in decades[::stride] for step in steps]
    return number(field, title) | {"scale": {"type": "log", "nice": False, **scale}, "axis": axis}


def category(field: str, **more: Any) -> Spec:
    """Return the encoding of a categorical field, whose values keep the order of the data."""
    return {"field": field, "type": "nominal", "title": None, "sort": None, **more}


def colours(field: str, by_name: dict[str, str], **more: Any) -> Spec:
    """Return the encoding that gives each value of a field its colour in `by_name`."""
    return category(field, scale={"domain": list(by_name), "range": list(by_name.values())}, **more)


def implementation_colours(names: Iterable[str], **more: Any) -> Spec:
    """Return the colour encoding of `impl`. A built-in one has the same colour in every report."""
    shown = sorted(set(names))
    palette = dict(zip(dict.fromkeys([*_BUILT_IN, *shown]), cycle(PALETTE)))
    return colours("impl", {name: palette[name] for name in shown}, **more)


def dashes_by_variant(rows: Iterable[Spec]) -> Spec:
    """Return the encoding that gives each `variant` its own dashes, or none if they are all one."""
    return {"strokeDash": category("variant")} if len({row["variant"] for row in rows}) > 1 else {}


def intervals(title: str, rows: list[Any], axis: Callable[[str], Spec], ideal: float) -> Chart:
    """Chart a dot and an interval for each term, with a dashed line at the `ideal` value.

    Args:
        title: The chart's title.
        rows: Each has a `term`, its `value`, and the `low` and `high` ends of its interval.
        axis: Returns the x encoding of a field.
        ideal: Where the dashed line goes.
    """
    by_term = {"y": category("term"), "tooltip": tooltip("term", "value", "low", "high")}
    span = {"x": axis("low"), "x2": {"field": "high"}}
    return chart(
        title,
        rows,
        on_rows([{"value": ideal}], layer("rule", {"x": axis("value")}, strokeDash=[4, 3])),
        layer("rule", span | by_term, color=PALETTE[0], strokeWidth=2),
        layer("circle", {"x": axis("value")} | by_term, color=PALETTE[0], size=50, opacity=1),
        height=18 * len(rows) + 16,
    )


def drawable(value: float) -> float:
    """Clip a value, so that a wildly wrong answer does not overflow a scale."""
    return max(-1e30, min(value, 1e30))


def tooltip(*fields: str) -> list[Spec]:
    """Return the encoding of a tooltip that shows these fields."""
    return [{"field": field} for field in fields]


def script() -> str:
    """Return Vega, Vega-Lite and vega-embed as one script.

    Bundling them takes over a second, so the result is cached. It is kept as gzip, whose checksum
    shows a file that was cut short or damaged.
    """
    cache_file = cache_directory() / f"vega-embed-{version('vl-convert-python')}.js.gz"
    with contextlib.suppress(OSError, EOFError, zlib.error):
        if bundle := gzip.decompress(cache_file.read_bytes()).decode():
            return bundle
    import vl_convert

    bundle = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with contextlib.suppress(OSError):
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(cache_file, gzip.compress(bundle.encode(), compresslevel=1))
    return bundle
