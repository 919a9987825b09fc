"""A cell: one fit to verify and time, and the words that describe it."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "error", "skipped"]

METHODS = ("sgd", "mle")
MODES = ("stock", "tuned")
DEVICES = ("cpu", "gpu")
DTYPES = ("float32", "float64")

DEFAULT_STUDIES = ("logistic", "tanh", "softmax")
DEFAULT_DTYPE = {"sgd": "float32", "mle": "float64"}
DEFAULT_OUT = "reports"
DEFAULT_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Cell:
    study: str
    impl: str
    method: str
    mode: str
    device: str
    dtype: str
    rows: int
    seed: int

    def __str__(self) -> str:
        return f"{self.study} {self.impl} {self.method} {self.mode} {self.device} {self.dtype}"
