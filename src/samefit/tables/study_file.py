"""Read a study from a TOML file: its keys and limits, and the study that they describe.

docs/studies.md describes the format.
"""

import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from samefit.errors import TableError, UsageError, require_known
from samefit.hypothesis import LIKELIHOOD_OF_FAMILY, Array, Hypothesis
from samefit.oracles.dense.reference import network
from samefit.oracles.dense.reference.network import ACTIVATIONS
from samefit.oracles.dense.reference.symmetry import estimate_of, weights_of
from samefit.quantities import MAX_ROWS, MAX_SEED, MAX_VALUES
from samefit.recipe import RECIPE_OPTIONS, USUAL_RECIPE, checked_changes, with_changes
from samefit.study import Data, Scaling, Study, table_drawer

if TYPE_CHECKING:
    from samefit.tables.sample import Sample

_TEXT_SUFFIXES = ".csv", ".tsv", ".tab", ".txt", ".dat", ".data"
_MAX_FILE_BYTES = 2**20
_MAX_IDENTIFIED_WEIGHTS, _MAX_WEIGHTS = 2000, 10_000_000

Positive = Annotated[float, Meta(ge=1e-50, le=1e50)]
Finite = Annotated[float, Meta(ge=-1e50, le=1e50)]
_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "family": tuple(LIKELIHOOD_OF_FAMILY),
    "shape": ("normal", "uniform", "exponential"),
}


class Feature(Struct):
    """The distribution of one simulated feature: an entry of `generator.features`."""

    mean: Finite = 0.0
    sd: Positive = 1.0
    shape: str = "normal"

    def standard(self, random: np.random.RandomState, rows: int) -> Array:
        """Draw `rows` values of this feature's shape, with mean 0 and variance 1."""
        if self.shape == "uniform":
            return random.uniform(-(3**0.5), 3**0.5, rows)
        return (
            random.standard_normal(rows)
            if self.shape == "normal"
            else random.exponential(size=rows) - 1
        )


class Generator(Struct):
    """A study file's `[generator]` table, which describes simulated data.

    Attributes:
        features: Each feature's distribution, by name.
        truth: The true weights, in the order of the study's terms.
        classes: The number of classes of a multinomial response.
        noise: The standard deviation of a gaussian response.
    """

    features: Annotated[dict[str, Feature], Meta(min_length=1)]
    truth: list[Finite]
    rows: Annotated[int, Meta(ge=1, le=MAX_ROWS)] = 100_000
    classes: Annotated[int, Meta(ge=2, le=100)] = 2
    noise: Positive = 1.0


class Definition(Struct):
    """The top-level keys of a study file. It has a `generator`, or a `table` and a `formula`."""

    summary: str = ""
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 1
    family: str | None = None
    layers: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(max_length=30)] = []
    activation: str = "tanh"
    recipe: dict[str, Any] = {}
    generator: Generator | None = None
    table: str | None = None
    formula: str | None = None
    sheet: str | None = None
    decimal: str | None = None

    @property
    def simulated_family(self) -> str:
        """The family of a simulated response: as given, or else by the number of classes."""
        several = self.generator is not None and self.generator.classes > 2
        return self.family or ("multinomial" if several else "binomial")


def checked(definition: dict[str, Any]) -> Definition:
    """Validate the contents of a study file, and return them as a `Definition`.

    Raises:
        UsageError: If a key or a choice is unknown, or a key does not apply to this study.
        msgspec.ValidationError: If a value has the wrong type, or is out of range.
    """
    _require_keys(definition, Definition)
    if isinstance(generator := definition.get("generator"), dict):
        _require_keys(generator, Generator)
        features = generator.get("features")
        for label, feature in features.items() if isinstance(features, dict) else ():
            _require_feature(label, feature)
    parsed = msgspec.convert(definition, Definition, strict=False)
    for key in parsed.recipe:
        require_known("key", key, RECIPE_OPTIONS)
    if "activation" in definition and not parsed.layers:
        raise UsageError("`activation` is for hidden `layers`, and there are none.")
    if parsed.generator:
        family = parsed.simulated_family
        for key, is_misplaced, meant_for in (
            ("classes", parsed.generator.classes > 2 and family != "multinomial", "multinomial"),
            ("noise", parsed.generator.noise != 1 and family != "gaussian", "gaussian"),
        ):
            if is_misplaced:
                raise UsageError(f"`{key}` is for the {meant_for} family, and this is {family}.")
        if parsed.sheet or parsed.decimal:
            raise UsageError("`sheet` and `decimal` are for a `table`, not a [generator].")
    return parsed


def _require_keys(given: object, kind: type[Struct]) -> None:
    """Raise UsageError if a TOML table has a key that `kind` lacks, or an unknown choice."""
    for key, value in given.items() if isinstance(given, dict) else ():
        require_known("key", key, kind.__struct_fields__)
        if key in _CHOICES:
            require_known(key, str(value), _CHOICES[key])


def _require_feature(name: str, given: object) -> None:
    """Validate one feature, naming it in any error, as msgspec's own message would not."""
    try:
        _require_keys(given, Feature)
        msgspec.convert(given, Feature, strict=False)
    except (UsageError, msgspec.ValidationError) as error:
        raise UsageError(f"for the feature {name}: {error}") from None


def read_study(name: str, definition: dict[str, Any] | None = None) -> Study:
    """Read the study file at a path, unless its `definition` is given. Raises UsageError."""
    if definition:
        return study_of(definition, name)
    file = Path(name).expanduser()
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(_MAX_FILE_BYTES + 1)
        if len(text) > _MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        content = tomllib.loads(text)
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read the study file {file}: {error}") from None
    if isinstance(table := content.get("table"), str):
        content["table"] = str((file.parent / Path(table).expanduser()).resolve())
    return study_of(content, str(file))


def study_of(definition: dict[str, Any], name: str) -> Study:
    """Build the study that a file's contents describe.

    Raises UsageError, which names the study and what is wrong with it.
    """
    try:
        given = checked(definition)
        recipe = with_changes(USUAL_RECIPE, checked_changes(given.recipe))
        if given.generator and not (given.table or given.formula):
            parts = _simulated(given, given.generator)
        elif given.table and given.formula and not given.generator:
            parts = _tabulated(given, given.table, given.formula)
        else:
            raise UsageError("it needs a `table` and a `formula`, or else a [generator].")
    except (UsageError, msgspec.ValidationError) as error:
        raise UsageError(f"in {name}: {error}") from None
    return Study(recipe=recipe, seed=given.seed, definition=definition, **parts)


def _hypothesis(given: Definition, features: int, family: str, classes: int) -> Hypothesis:
    """Return the network that a definition asks for. Raises UsageError if it is too large."""
    hypothesis = Hypothesis.of_family(family, features, classes, given.layers, given.activation)
    max_weights = _MAX_IDENTIFIED_WEIGHTS if given.generator else _MAX_WEIGHTS
    if hypothesis.size > max_weights:
        raise UsageError(
            f"the network would have {hypothesis.size:,} weights, and the limit is {max_weights:,}."
        )
    return hypothesis


def _terms(hypothesis: Hypothesis, features: list[str], classes: list[str]) -> tuple[str, ...]:
    """Name each weight of an estimate, such as "h1.2 bias". The first class has no weights."""
    terms, inputs = [], features
    for depth, layer in enumerate(hypothesis.layers[:-1], start=1):
        units = [f"h{depth}.{unit + 1}" for unit in range(layer.units)]
        terms += [f"{unit} {source}" for unit in units for source in ("bias", *inputs)]
        inputs = units
    outputs = classes[1:] if hypothesis.likelihood == "categorical" else [""]
    return (
        *terms,
        *(f"{output} {source}".strip() for output in outputs for source in ("bias", *inputs)),
    )


def _simulated(given: Definition, generator: Generator) -> dict[str, Any]:
    """Return the fields of a `Study` whose data is drawn from a generator."""
    family = given.simulated_family
    features = list(generator.features.values())
    if generator.rows * len(features) > MAX_VALUES:
        raise UsageError(f"rows × features may be {MAX_VALUES:,} at most.")
    hypothesis = _hypothesis(given, len(features), family, generator.classes)
    terms = _terms(
        hypothesis,
        list(generator.features),
        [f"class {label}" for label in range(generator.classes)],
    )
    if len(generator.truth) != len(terms):
        raise UsageError(f"`truth` needs {len(terms)} numbers, for: {', '.join(terms)}.")
    means, sds = (tuple(getattr(feature, key) for feature in features) for key in ("mean", "sd"))
    weights = weights_of(hypothesis, generator.truth)
    # A network's estimate cannot be put back in other units, so its features stay as they are.
    scaling = (
        None
        if given.layers
        else Scaling(means, sds, unit=generator.noise if family == "gaussian" else 1)
    )

    def draw(seed: int, sizes: tuple[int, ...]) -> Iterator[Data]:
        random = np.random.RandomState(seed)
        for rows in sizes:
            standard = np.column_stack([feature.standard(random, rows) for feature in features])
            x = standard * sds + means
            expected = network.predictions(hypothesis, weights, x)
            if family == "gaussian":
                y = (expected[0] + generator.noise * random.standard_normal(rows)) / (
                    generator.noise if scaling else 1
                )
            else:
                y = (random.uniform(size=rows) > expected[:-1].cumsum(axis=0)).sum(
                    axis=0, dtype=np.int32
                )
            yield Data(standard if scaling else x, y)

    # The reference knows the symmetries of tanh units alone, so only those have an estimate.
    is_identified = given.activation == "tanh"
    return {
        "summary": given.summary
        or f"A simulated {family} response to {', '.join(generator.features)}",
        "hypothesis": hypothesis,
        "draw": draw,
        "terms": terms if is_identified else (),
        "truth": tuple(estimate_of(hypothesis, weights).tolist()) if is_identified else None,
        "rows": generator.rows,
        "scaling": scaling,
    }


def _tabulated(given: Definition, table: str, formula: str) -> dict[str, Any]:
    """Return the fields of a `Study` whose data is a table, standardised for the fit."""
    from samefit.tables.design import design_of

    sample = _sample_of(given, table, formula)
    response = sample.response
    if response.weights is not None:
        raise TableError("a study takes one row for each case, not counts.")
    with np.errstate(all="ignore"):
        design = design_of(sample, exact=True)
    if not (sample.intercept and len(design.kept)):
        raise TableError("a study's formula needs its intercept, and a term that varies.")
    origin, unit = (0.0, 1.0) if response.classes else (response.y.mean(), response.y.std())
    y = response.y.astype(np.int32) if response.classes else (response.y - origin) / unit
    hypothesis = _hypothesis(given, len(design.kept), response.family.name, len(response.classes))
    terms = _terms(
        hypothesis, [sample.terms[column] for column in design.kept], list(response.classes)
    )
    data = Data(np.ascontiguousarray(design.standardise(sample.x)), y)
    return {
        "summary": given.summary or f"{formula}, on {Path(table).name}",
        "remark": " ".join(sample.notes),
        "hypothesis": hypothesis,
        "draw": table_drawer(lambda: (data, data)),
        "terms": () if given.layers else terms,
        "truth": None,
        "rows": len(y),
        "is_table": True,
        "scaling": Scaling(
            tuple(design.centres.tolist()), tuple(design.scales.tolist()), origin, unit
        ),
    }


def _sample_of(given: Definition, table: str, formula: str) -> "Sample":
    """Read a table, and apply a formula to it.

    A study file may come from anyone and may name any file, so no error quotes that file's
    contents.
    """
    from samefit.tables.modelling import from_formula  # These need pandas.
    from samefit.tables.reading import PARQUET, WORKBOOKS

    suffixes = *_TEXT_SUFFIXES, *PARQUET, *WORKBOOKS
    if not Path(table).resolve().name.lower().removesuffix(".gz").endswith(suffixes):
        raise UsageError(f"its table's name must end in one of {', '.join(suffixes)}: {table}")
    options = {"family": given.family, "sheet": given.sheet, "decimal": given.decimal}
    try:
        return from_formula(formula, table, **options)
    except TableError as refusal:
        named = ", ".join(name for name in refusal.names if name in formula)
        chosen = (f"--{name}={value}" for name, value in options.items() if value)
        command = shlex.join(["samefit", "fit", table, formula, *chosen])
        raise UsageError(
            f"its formula and table are refused ({refusal.cause}{named and f': {named}'}). For the "
            f"whole reason, which may quote the table, run: {command}"
        ) from None
