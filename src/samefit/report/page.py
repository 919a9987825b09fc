"""The self-contained HTML report."""

from functools import partial

from samefit.blocks import as_html
from samefit.report import history_charts, ladder_charts, speed_charts, vega
from samefit.report.comparison import ratio_chart, side_by_side
from samefit.report.gap_chart import gap_chart
from samefit.report.recovery_charts import recovery_charts
from samefit.report.sources import Sources
from samefit.report.study_charts import representatives, study_charts
from samefit.report.sweep import sweep_blocks, sweep_charts
from samefit.report.templating import templates

_SECTIONS = {"summary": ["verdict", "speed", "recovery", "studies", "history", "environment"]}


def render_page(sources: Sources) -> str:
    summary, parts = sources.summary, sources.latest_first
    leader = parts[0]
    environment = templates()
    helpers = (
        speed_charts.steady_chart,
        speed_charts.first_fit_chart,
        ladder_charts.ladder_charts,
        recovery_charts,
        study_charts,
        representatives,
        history_charts.history_charts,
    )
    if summary:
        environment.globals.update({it.__name__: partial(it, summary) for it in helpers})
    environment.globals.update(
        summary=summary,
        run=summary and summary.run,
        max_charts=history_charts.MAX_CHARTS,
        comparison=sources.comparison,
        diff=sources.diff,
        leader=leader,
        conclusion=getattr(sources, leader).conclusion,
        sections={name: name.title() for part in parts for name in _SECTIONS.get(part, [part])},
        gap_chart=gap_chart,
        sweep=sources.sweep,
        sweep_blocks=sweep_blocks,
        sweep_charts=sweep_charts,
        as_html=as_html,
        side_by_side=side_by_side,
        ratio_chart=ratio_chart,
    )
    return environment.get_template("page.html").render(vega=vega.script())
