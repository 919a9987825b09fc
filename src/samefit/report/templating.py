"""The templates that every page is made from."""

import jinja2

from samefit.report.figures import figure_chart
from samefit.report.posterior_charts import posterior_charts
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
    environment.globals["posterior_charts"] = posterior_charts
    return environment
