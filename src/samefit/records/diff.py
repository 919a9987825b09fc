"""Define the record of `samefit diff`."""

from dataclasses import dataclass, field
from typing import Literal

from samefit.errors import ExitStatus
from samefit.records.record import StoredRecord


@dataclass(frozen=True)
class Gap:
    """How far apart the two sides are after one step.

    Attributes:
        gap: The largest difference in a weight, or None if that is not finite.
        allowed: The largest gap that rounding explains.
    """

    step: int
    gap: float | None
    allowed: float


@dataclass
class Diff(StoredRecord):
    """The result of `samefit.diff`.

    Attributes:
        a, b: The sides.
        command: The command that repeats it, unless a side was a Python object.
        same: Whether the sides agree at every step, or None if one gave no answer.
        wrong: Of two sides that agree, the one that the oracle rejects: "a", "b" or "both".
        first_step, layer, weight: Where they first differ. Steps and layers count from 1.
        strayed: The sides that left the reference there.
        cause: The name of the fault, if one reproduces it, with its `fitted` numbers.
        coinciding: Other causes that are the same arithmetic.
        explanation: All of that in words, with the fix.
        gaps: The gap at each step that was checked.
    """

    kind = "diff"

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
    wrong: Literal["a", "b", "both"] | None = None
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
    def outcome(self) -> ExitStatus:
        if self.same is None:
            return ExitStatus.NO_VERDICT
        return ExitStatus.OK if self.same and not self.wrong else ExitStatus.WRONG_ANSWER

    @property
    def conclusion(self) -> str:
        if self.wrong:
            wrong = {"a": f"{self.a} is", "b": f"{self.b} is", "both": "both are"}[self.wrong]
            return f"They agree, but {wrong} wrong"
        if self.first_step is None:
            return "The same fit" if self.same else "No verdict"
        return f"They part at step {self.first_step:,}: {self.cause or 'no listed cause'}"

    @property
    def setting(self) -> str:
        """What was fitted, in words."""
        problem = f"{self.study}, {self.rows:,} rows, seed {self.seed}, {self.dtype}"
        return f"{problem}; {self.recipe}" if self.recipe else problem

    def __str__(self) -> str:
        return (
            f"{self.conclusion}\n{self.a} against {self.b}, on {self.setting}\n{self.explanation}"
        )

    def validate(self) -> None:
        super().validate()
        if not all(gap.step > 0 and gap.allowed > 0 for gap in self.gaps):
            raise ValueError("its steps and allowances must be positive")
