"""Adapt a dense `Study` to the engine: apply its options, make its oracles, and describe it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from samefit.cell import Cell
from samefit.contract import Implementation
from samefit.errors import CellError, NotApplicableError, UsageError, require_known
from samefit.oracles.dense import diagnostics
from samefit.oracles.dense.checks.ending import CLAIM
from samefit.oracles.dense.oracle import DenseOracle
from samefit.oracles.dense.posterior import PosteriorOracle
from samefit.oracles.dense.reference.descent import replay
from samefit.oracles.dense.reference.likelihoods import LIKELIHOODS
from samefit.oracles.dense.reference.network import ACTIVATIONS
from samefit.oracles.protocol import Oracle, Source
from samefit.posterior import notes_on_prior
from samefit.quantities import MAX_VALUES
from samefit.recipe import (
    EPSILON_PLACES,
    OPTIMISERS,
    RECIPE_OPTIONS,
    Recipe,
    with_changes,
)
from samefit.records.run import CellResult, Rival, Run, StudyRecord, VerifiedClaim
from samefit.study import Study

# Limits on one `sgd` fit, over all its epochs: its steps, shuffled row numbers and stored weights.
_MAX_STEPS = 20_000_000
_MAX_ORDER, _MAX_PATH = 1_000_000_000, 100_000_000


@dataclass(frozen=True)
class DenseSource(Source):
    """A dense study, with any changes that the user asked for.

    Attributes:
        study: The study with those changes.
        original: The study without them.
        find_study: Loads another study by name, for one that has a `rival`.
    """

    study: Study
    original: Study
    find_study: Callable[[str], Study]

    kind = "dense"

    @classmethod
    def of(cls, study: Study, find_study: Callable[[str], Study]) -> Self:
        """Wrap a study. Raises UsageError if it names a part that the reference lacks."""
        require_known("likelihood", study.hypothesis.likelihood, LIKELIHOODS)
        require_known("optimizer", study.recipe.optimizer, OPTIMISERS)
        for layer in study.hypothesis.layers:
            require_known("activation", layer.activation, ACTIVATIONS)
        return cls(study, study, find_study)

    def __post_init__(self) -> None:
        study = self.study
        options = {*RECIPE_OPTIONS, "prior_sd", *(["depth"] if study.at_depth else [])}
        shared = {name: getattr(study, name) for name in ("summary", "methods", "seed", "rows")}
        vars(self).update(shared, options=options)  # A frozen dataclass refuses plain assignment.

    def study_for(self, method: str, implementation: Implementation) -> Study:
        """Return the study, with its optimiser's formula as the implementation has it."""
        if method != "sgd":
            return self.study
        return replace(self.study, recipe=implementation.own(self.study.recipe))

    def oracle(self, cell: Cell, implementation: Implementation) -> DenseOracle | PosteriorOracle:
        study = self.study_for(cell.method, implementation)
        if study.is_table and cell.rows > study.rows:
            raise CellError(
                f"{cell.study} has only {study.rows:,} rows now, and this cell was fitted to "
                f"{cell.rows:,}"
            )
        if cell.method == "bayes":
            return PosteriorOracle.of(study, seed=cell.seed, rows=cell.rows)
        return DenseOracle(
            study, cell.method, seed=cell.seed, rows=cell.rows, as_designed=not cell.recipe_changes
        )

    def oracle_variant(self, cell: Cell, implementation: Implementation) -> Recipe:
        return self.study_for(cell.method, implementation).recipe

    def with_changes(self, changes: Mapping[str, Any]) -> Self:
        study = self.original
        if "depth" in changes and study.at_depth:
            study = study.at_depth(changes["depth"])
        recipe_changes = {name: changes[name] for name in RECIPE_OPTIONS if name in changes}
        recipe = with_changes(study.recipe, recipe_changes)
        prior_sd = changes.get("prior_sd", study.prior_sd)
        return replace(self, study=replace(study, recipe=recipe, prior_sd=prior_sd))

    def changes_for(self, method: str) -> str:
        before, after = (
            vars(study.recipe) | {"depth": len(study.hypothesis.layers), "prior_sd": study.prior_sd}
            for study in (self.original, self.study)
        )
        names = {"sgd": (*RECIPE_OPTIONS, "depth"), "bayes": ("prior_sd",)}.get(method, ())
        changed = (name for name in names if after[name] != before[name])
        return " ".join(f"{name.replace('_', '-')}={after[name]}" for name in changed)

    def as_stored(self, stored: StudyRecord) -> Self:
        recipe = stored.recipe or self.study.recipe
        require_known("optimizer", recipe.optimizer, OPTIMISERS)
        return replace(self, study=replace(self.study, recipe=recipe))

    def require_feasible(self, name: str, rows: int, methods: Collection[str]) -> None:
        study, recipe, features = self.study, self.study.recipe, self.study.hypothesis.features
        if study.is_table and rows > study.rows:
            raise UsageError(f"{name} is a table of {study.rows} rows, so it cannot give {rows}.")
        if rows > MAX_VALUES // features:
            raise UsageError(
                f"{name} has {features} features, so it takes at most {MAX_VALUES // features} "
                f"rows, not {rows}."
            )
        for what, each_epoch, most in (
            ("steps", -(-rows // recipe.batch_size), _MAX_STEPS),
            ("shuffled rows", rows, _MAX_ORDER),
            ("weights to check", study.hypothesis.size, _MAX_PATH),
        ):
            if "sgd" in methods and recipe.epochs * each_epoch > most:
                raise UsageError(
                    f"{name} would have {recipe.epochs * each_epoch:,} {what} over its "
                    f"{recipe.epochs} epochs, and the limit is {most:,}."
                )

    def why_not_applicable(self, cell: Cell, implementation: Implementation) -> str | None:
        study = self.study
        if cell.method == "sgd" and study.recipe.optimizer not in implementation.optimizers:
            return f"{cell.impl} has no {study.recipe.optimizer} optimiser"
        if cell.method == "sgd" and study.recipe.l2 and not implementation.has_l2:
            return f"{cell.impl} has no L2 penalty"
        if cell.mode == "compiled" and cell.method == "bayes":
            return "the mode compiled is for sgd and mle"
        if cell.method == "mle" and not study.is_identified:
            return f"{cell.study} has no single optimum: its weights are not identified"
        if cell.method == "mle" and not study.hypothesis.is_probabilistic:
            return f"the {study.hypothesis.likelihood} loss is not a likelihood, so it has no mle"
        if cell.method == "bayes" and not study.hypothesis.is_logistic:
            return f"bayes is for one sigmoid unit, which {cell.study} is not"
        if part := implementation.lacking_part(study.hypothesis):
            return f"{cell.impl} cannot build a {part} model"
        return None

    def describe(self, seed: int, rows: int) -> StudyRecord:
        study = self.study
        has_usual_rows = rows == study.rows and (study.is_table or seed == study.seed)
        return StudyRecord(
            study.summary,
            seed,
            rows,
            study.terms,
            hypothesis=study.hypothesis,
            recipe=study.recipe,
            remark=study.remark,
            truth=study.truth,
            published=study.published if has_usual_rows else (),
            definition=study.definition,
        )

    def annotate(self, run: Run, result: CellResult, oracle: Oracle) -> CellResult:
        assert isinstance(oracle, DenseOracle | PosteriorOracle)
        described, path = run.studies[result.study], result.path
        if described.rate_bins is None:
            rates = partial(diagnostics.observed_rates, oracle.problem, scaling=self.study.scaling)
            described.rate_bins = rates(diagnostics.RATE_BINS)
            described.curve_bins = rates(diagnostics.CURVE_BINS)
            described.rival = self._describe_rival(result)
        if isinstance(oracle, DenseOracle):
            _note_optimum(run, result, oracle)
            self._note_claim(described, result, oracle)
            self._note_formula(run, result, oracle)
        else:
            path = path.mean(axis=0, dtype=float)[None]
            if result.status == "passed":
                notes = notes_on_prior(result.draws, self.study.prior_sd, self.study.terms)
                run.notes += [f"{result.name(with_rows=run.is_ladder)}: {note}" for note in notes]
        return replace(result, diagnostics=diagnostics.describe_fit(oracle.problem, path))

    def _describe_rival(self, cell: Cell) -> Rival | None:
        """Fit the study's rival, another model of the same rows, for the report to draw."""
        if not (name := self.study.rival):
            return None
        rival = DenseOracle(self.find_study(name), "mle", seed=cell.seed, rows=cell.rows)
        try:
            [optimum] = rival.expected
        except (CellError, NotApplicableError):
            return None
        loss = diagnostics.mean_loss(rival.problem, optimum)
        return Rival(name, loss, diagnostics.fitted_curve(rival.problem, optimum))

    def _note_claim(self, described: StudyRecord, result: CellResult, oracle: DenseOracle) -> None:
        """Store the claim's figures from a verified fit, preferring an `mle` fit to any other."""
        was_tested = any((check.name, check.status) == (CLAIM, "passed") for check in result.checks)
        is_drawn = described.claim and described.claim.method in ("mle", result.method)
        if self.study.claim and was_tested and result.status == "passed" and not is_drawn:
            statement, figures = self.study.claim.statement, oracle.figures(result.path)
            described.claim = VerifiedClaim(statement, result.impl, result.method, figures)

    def _note_formula(self, run: Run, cell: Cell, oracle: DenseOracle) -> None:
        """Add a note if an implementation's optimiser cannot be set to the recipe's formula.

        The note says how far apart the two formulas take the weights.
        """
        usual, own = self.study.recipe, oracle.problem.recipe
        if own == usual:
            return
        start = (
            f"{cell.impl} is checked against its own {usual.optimizer} formula, in which "
            f"{EPSILON_PLACES[own.epsilon_place]}; on {cell.study}, with {cell.rows:,} rows, "
        )
        if not any(note.startswith(start) for note in run.notes):
            with np.errstate(all="ignore"):
                gap = np.abs(oracle.expected - replay(replace(oracle.problem, recipe=usual))).max()
            run.notes.append(f"{start}that moves a weight by up to {gap:.2g}")


def _note_optimum(run: Run, cell: Cell, oracle: DenseOracle) -> None:
    """Store the loss at the optimum.

    An `mle` oracle finds the optimum anyway, so this is left to one if the run includes `mle`.
    """
    described, methods = run.studies[cell.study], run.options.get("method")
    left_to_mle = cell.method != "mle" and isinstance(methods, list) and "mle" in methods
    if described.optimum_loss is None and not left_to_mle and oracle.optimum is not None:
        described.optimum_loss = diagnostics.mean_loss(oracle.problem, oracle.optimum)
