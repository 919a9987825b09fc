"""The templates that every page is made from."""

import jinja2

from samefit.report.figures import figure_chart
from samefit.units import format_bytes, format_seconds


def templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("samefit.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["seconds"] = format_seconds
    environment.filters["bytes"] = format_bytes
    environment.filters["thousands"] = "{:,}".format
    environment.filters["chart"] = figure_chart
    return environment
