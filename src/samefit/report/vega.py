"""Small pieces of Vega-Lite that the charts share, and the script that draws them.

Users' text goes only into data, scale domains and titles, never into a field name or expression.
"""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from typing import Any

from samefit.store import write_atomically
from samefit.workers.pool import cache_directory

Spec = dict[str, Any]

# Told apart with any colour vision, on light and dark. Red is kept for what is wrong.
PALETTE = ("#3b8fd4", "#e69f00", "#00a077", "#cc79a7", "#8f7ee6", "#9c755f", "#56b4e9", "#a6a62e")
GREY, RED = "#8a919c", "#e5484d"
_BUILT_IN = ("jax", "keras", "statsmodels", "torch")


@dataclass(frozen=True)
class Chart:
    title: str
    spec: Spec


def chart(title: str, rows: list[Any], *layers: Spec, height: Any = 220, **more: Any) -> Chart:
    return Chart(title, {"data": {"values": rows}, "height": height, "layer": layers, **more})


def layer(kind: str, encoding: Spec, **style: Any) -> Spec:
    return {"mark": {"type": kind, **style}, "encoding": encoding}


def on_rows(rows: list[Any], spec: Spec) -> Spec:
    """A layer with data of its own."""
    return {"data": {"values": rows}, **spec}


def number(field: str, title: str | None = None, **scale: Any) -> Spec:
    return {
        "field": field,
        "type": "quantitative",
        "title": title,
        "scale": {"zero": False, **scale},
    }


def log_number(field: str, title: str, **scale: Any) -> Spec:
    axis = {"format": "~r", "tickCount": 5, "labelOverlap": "greedy", "labelSeparation": 6}
    return number(field, title, type="log", **scale) | {"axis": axis}


def category(field: str, **more: Any) -> Spec:
    """In the order of the data."""
    return {"field": field, "type": "nominal", "title": None, "sort": None, **more}


def colours(field: str, by_name: dict[str, str], **more: Any) -> Spec:
    return category(field, scale={"domain": list(by_name), "range": list(by_name.values())}, **more)


def implementation_colours(names: Iterable[str], **more: Any) -> Spec:
    """Each built-in implementation has the same colour in every report."""
    shown = sorted(set(names))
    palette = dict(zip(dict.fromkeys([*_BUILT_IN, *shown]), cycle(PALETTE)))
    return colours("impl", {name: palette[name] for name in shown}, **more)


def tooltip(*fields: str) -> list[Spec]:
    return [{"field": field} for field in fields]


def script() -> str:
    """Vega, Vega-Lite and vega-embed in one. Bundling takes over a second, so it is kept."""
    kept = Path(cache_directory(), f"vega-{version('vl-convert-python')}.js")
    with contextlib.suppress(OSError):
        return kept.read_text(encoding="utf-8")
    import vl_convert

    bundle = vl_convert.javascript_bundle(None)
    with contextlib.suppress(OSError):
        kept.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(kept, bundle)
    return bundle
