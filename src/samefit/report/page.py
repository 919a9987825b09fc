"""Write the self-contained HTML report, from Jinja templates and Vega-Lite charts."""

from functools import partial

import jinja2

from samefit.quantities import format_bytes, format_seconds
from samefit.records.blocks import as_html
from samefit.records.run import Run
from samefit.records.store import Archive
from samefit.report.charts import history, records, recovery, speed, study, vega
from samefit.report.charts.figures import figure_chart, posterior_charts
from samefit.report.summary import Summary
from samefit.report.views import View, views_of

# A run's own section is followed by these, each of which has a template.
_RUN_SECTIONS = "speed", "recovery", "studies", "history", "environment"


def render_page(archive: Archive) -> str:
    """Return the page for an archive's latest record of each kind, with its runs as history."""
    summary = Summary(archive)
    views = views_of(archive, summary)
    sections: dict[str, View | None] = {}
    for view in views:
        if isinstance(view.record, Run):
            sections |= {"verdict": view, **dict.fromkeys(_RUN_SECTIONS)}
            if view.record.cells and all(cell.is_workload for cell in view.record.cells):
                del sections["recovery"], sections["studies"]  # It has no true weights or curves.
        else:
            sections[view.record.kind] = view
    summary_functions = (
        speed.steady_chart,
        speed.first_fit_chart,
        speed.ladder_charts,
        recovery.recovery_charts,
        study.study_charts,
        study.representatives,
        history.history_charts,
    )
    environment = templates()
    environment.globals.update(
        {function.__name__: partial(function, summary) for function in summary_functions},
        summary=summary,
        run=summary.run if archive.runs else None,
        max_charts=history.MAX_CHARTS,
        record_charts=records.record_charts,
        as_html=as_html,
    )
    page = environment.get_template("page.html")
    return page.render(conclusion=views[0].record.conclusion, sections=sections, vega=vega.script())


def templates() -> jinja2.Environment:
    """Return the Jinja environment, with the filters that every page uses."""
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
