"""What a stored run says about each of its studies."""

import contextlib
from dataclasses import asdict
from typing import Any

import numpy as np

from samefit import diagnostics, registry
from samefit.cell import Cell
from samefit.checks.judge import Judge
from samefit.checks.posterior import AnyJudge
from samefit.errors import CellError, NotApplicableError
from samefit.plan import Selection
from samefit.posterior import notes_on_prior
from samefit.results import CellResult, Run
from samefit.session import Session
from samefit.study import EPSILON_PLACES


def note_study(record: Run, selection: Selection, judge: AnyJudge, cell: Cell) -> None:
    """Describe a study in the run, once it has an answer. Of a ladder, the top rung is kept."""
    study, problem = selection.study_for(cell.study), judge.problem
    below = record.studies.get(cell.study, {})
    if below.get("rows") != cell.rows:
        data_hash = problem.data_hash
        record.studies[cell.study] = study.describe(seed=cell.seed, rows=cell.rows) | {
            "data_hash": data_hash,
            "data_hashes": below.get("data_hashes", {}) | {str(cell.rows): data_hash},
            "rate_bins": diagnostics.observed_rates(problem, diagnostics.RATE_BINS, study.scaling),
            "curve_bins": diagnostics.observed_rates(
                problem, diagnostics.CURVE_BINS, study.scaling
            ),
            "rival": study.rival and _describe_rival(study.rival, cell),
        }
    described = record.studies[cell.study]
    # A judge of `mle` has the optimum already, so wait for one if it is coming.
    if "optimum_loss" not in described and (cell.method == "mle" or "mle" not in selection.methods):
        described["optimum_loss"] = None
        with contextlib.suppress(CellError):
            if isinstance(judge, Judge) and judge.optimum is not None:
                described["optimum_loss"] = diagnostics.mean_loss(problem, judge.optimum)


def note_claim(record: Run, selection: Selection, judge: AnyJudge, result: CellResult) -> None:
    """Its figures are drawn from a verified fit, and by preference from one at the optimum."""
    claim, described = selection.studies[result.cell.study].claim, record.studies[result.cell.study]
    drawn = described.get("claim", {}).get("method")
    tested = any(it.name == "claim" and it.status == "passed" for it in result.verdict.checks)
    if (
        claim
        and tested
        and isinstance(judge, Judge)
        and result.path is not None
        and drawn not in ("mle", result.cell.method)
    ):
        described["claim"] = {
            "statement": claim.statement,
            "impl": result.cell.impl,
            "method": result.cell.method,
            "figures": [asdict(figure) for figure in judge.figures(result.path)],
        }


def note_formula(record: Run, selection: Selection, session: Session, cell: Cell) -> None:
    """Where an optimiser cannot be set to the recipe's formula, say how far apart they lead."""
    usual = selection.study_for(cell.study).recipe
    own = session.judge(cell)
    if cell.method == "sgd" and own.problem.recipe != usual:
        theirs = session.usual_judge(cell)
        assert isinstance(own, Judge)
        assert isinstance(theirs, Judge)
        gap = np.abs(own.expected - theirs.expected).max()
        note = (
            f"{cell.impl} is checked against its own {usual.optimizer} formula, in which "
            f"{EPSILON_PLACES[own.problem.recipe.epsilon_place]}; on {cell.study}, with "
            f"{cell.rows:,} rows, that moves a weight by up to {gap:.2g}"
        )
        record.notes += [note] * (note not in record.notes)


def note_prior(record: Run, selection: Selection, result: CellResult) -> None:
    if result.draws is not None:
        study = selection.study_for(result.cell.study)
        for note in notes_on_prior(result.draws, study.prior_sd, study.terms):
            record.notes.append(f"{result.cell.name(with_rows=record.is_ladder)}: {note}")


def _describe_rival(name: str, cell: Cell) -> dict[str, Any] | None:
    try:
        judge = Judge(registry.load_study(name), "mle", seed=cell.seed, rows=cell.rows)
    except (CellError, NotApplicableError):
        return None
    problem, [optimum] = judge.problem, judge.expected
    curve = diagnostics.fitted_curve(problem, optimum)
    return {"study": name, "loss": diagnostics.mean_loss(problem, optimum), "curve": curve}
