"""What a diff found, and its form as a JSON document (see docs/run-format.md)."""

import json
from dataclasses import asdict, dataclass, field

from samefit.errors import ExitStatus
from samefit.results import FORMAT, null_where_not_finite


@dataclass(frozen=True)
class Gap:
    """The largest difference in a weight after a step, or None if that is not finite."""

    step: int
    gap: float | None
    allowed: float


@dataclass
class Diff:
    """`same` is None if a side gave no answer. `strayed` lists those that left the reference."""

    started: str
    a: str
    b: str
    study: str
    rows: int
    seed: int
    dtype: str
    recipe: str
    steps: int
    command: str | None
    same: bool | None = None
    first_step: int | None = None
    layer: int | None = None
    weight: str | None = None
    strayed: list[str] = field(default_factory=list)
    cause: str | None = None
    fitted: list[float] = field(default_factory=list)
    coinciding: list[str] = field(default_factory=list)
    explanation: str = ""
    gaps: list[Gap] = field(default_factory=list)

    @property
    def exit_status(self) -> ExitStatus:
        if self.same is None:
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK if self.same else ExitStatus.WRONG_ANSWER

    @property
    def conclusion(self) -> str:
        if self.first_step is None:
            return "The same fit" if self.same else "No verdict"
        return f"They part at step {self.first_step:,}: {self.cause or 'no listed cause'}"

    @property
    def setting(self) -> str:
        return f"{self.study}, {self.rows:,} rows, seed {self.seed}, {self.dtype}; {self.recipe}"

    def __str__(self) -> str:
        return (
            f"{self.conclusion}\n{self.a} against {self.b}, on {self.setting}\n{self.explanation}"
        )

    def to_json(self) -> str:
        return json.dumps(
            null_where_not_finite({"format": FORMAT, **asdict(self)}), allow_nan=False
        )
