"""The keys of a study file, with their types and limits."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from samefit import recipes
from samefit.errors import UsageError, require_known
from samefit.hypothesis import LIKELIHOOD_OF_FAMILY, Array
from samefit.quantities import MAX_ROWS, MAX_SEED

Positive = Annotated[float, Meta(ge=1e-50, le=1e50)]
Finite = Annotated[float, Meta(ge=-1e50, le=1e50)]
_CHOICES = {"family": tuple(LIKELIHOOD_OF_FAMILY), "shape": ("normal", "uniform", "exponential")}


class Feature(Struct):
    mean: Finite = 0.0
    sd: Positive = 1.0
    shape: str = "normal"

    def standard(self, random: np.random.RandomState, rows: int) -> Array:
        """With mean 0 and variance 1."""
        if self.shape == "uniform":
            return random.uniform(-(3**0.5), 3**0.5, rows)
        return (
            random.standard_normal(rows)
            if self.shape == "normal"
            else random.exponential(size=rows) - 1
        )


class Generator(Struct):
    features: Annotated[dict[str, Feature], Meta(min_length=1)]
    truth: list[Finite]
    rows: Annotated[int, Meta(ge=1, le=MAX_ROWS)] = 100_000
    classes: Annotated[int, Meta(ge=2, le=100)] = 2
    noise: Positive = 1.0


class Definition(Struct):
    summary: str = ""
    seed: Annotated[int, Meta(ge=0, le=MAX_SEED)] = 1
    family: str | None = None
    layers: Annotated[list[Annotated[int, Meta(ge=1)]], Meta(max_length=30)] = []
    recipe: dict[str, Any] = {}
    generator: Generator | None = None
    table: str | None = None
    formula: str | None = None
    sheet: str | None = None
    decimal: str | None = None

    @property
    def simulated_family(self) -> str:
        several = self.generator is not None and self.generator.classes > 2
        return self.family or ("multinomial" if several else "binomial")


def checked(definition: dict[str, Any]) -> Definition:
    """Raises UsageError or msgspec.ValidationError."""
    _require_keys(definition, Definition)
    if isinstance(generator := definition.get("generator"), dict):
        _require_keys(generator, Generator)
        features = generator.get("features")
        for label, feature in features.items() if isinstance(features, dict) else ():
            _require_feature(label, feature)
    given = msgspec.convert(definition, Definition, strict=False)
    for key in given.recipe:
        require_known("key", key, recipes.RECIPE_OPTIONS)
    if given.generator:
        family = given.simulated_family
        for key, is_misplaced, meant_for in (
            ("classes", given.generator.classes > 2 and family != "multinomial", "multinomial"),
            ("noise", given.generator.noise != 1 and family != "gaussian", "gaussian"),
        ):
            if is_misplaced:
                raise UsageError(f"`{key}` is for the {meant_for} family, and this is {family}.")
        if given.sheet or given.decimal:
            raise UsageError("`sheet` and `decimal` are for a `table`, not a [generator].")
    return given


def _require_keys(given: object, kind: type[Struct]) -> None:
    for key, value in given.items() if isinstance(given, dict) else ():
        require_known("key", key, kind.__struct_fields__)
        if key in _CHOICES:
            require_known(key, str(value), _CHOICES[key])


def _require_feature(name: str, given: object) -> None:
    """msgspec's own message would not say which."""
    try:
        _require_keys(given, Feature)
        msgspec.convert(given, Feature, strict=False)
    except (UsageError, msgspec.ValidationError) as error:
        raise UsageError(f"for the feature {name}: {error}") from None
