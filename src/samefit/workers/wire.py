"""Messages between the harness and a worker: a line of JSON, then the raw bytes of its arrays.

Nothing is pickled, so the two sides need not share a Python or NumPy version.
"""

import json
from dataclasses import asdict
from typing import IO, Any

import numpy as np

from samefit.hypothesis import Hypothesis
from samefit.problem import Problem
from samefit.study import Recipe

Message = dict[str, Any]

_DRAWN = "x", "y", "start", "order"


def send(stream: IO[bytes], message: Message) -> None:
    """Top-level values may be NumPy arrays; all others must suit JSON."""
    arrays = {key: value for key, value in message.items() if isinstance(value, np.ndarray)}
    header = {
        "fields": {key: value for key, value in message.items() if key not in arrays},
        "arrays": {key: (array.dtype.str, array.shape) for key, array in arrays.items()},
    }
    payloads = [array.ravel().view(np.uint8) for array in arrays.values()]
    stream.write(json.dumps(header).encode() + b"\n")
    stream.writelines(payload.data for payload in payloads)
    stream.flush()


def receive(stream: Any) -> Message:
    """Read from a buffered binary stream. Raises EOFError if the other side has gone."""
    line = stream.readline()
    if not line.endswith(b"\n"):
        raise EOFError
    header = json.loads(line)
    message: Message = header["fields"]
    for key, (dtype, shape) in header["arrays"].items():
        message[key] = array = np.empty(shape, dtype)
        if stream.readinto(array.ravel().view(np.uint8)) != array.nbytes:
            raise EOFError
    return message


def encode_problem(problem: Problem) -> Message:
    described = {"hypothesis": asdict(problem.hypothesis), "recipe": asdict(problem.recipe)}
    return vars(problem) | described


def decode_problem(message: Message) -> Problem:
    hypothesis = Hypothesis.from_json(message.pop("hypothesis"))
    return Problem(hypothesis, Recipe(**message.pop("recipe")), **message)


def encode_problems(problems: list[Problem]) -> Message:
    """They may differ only in what a seed draws."""
    return encode_problem(problems[0]) | {
        key: np.stack([getattr(it, key) for it in problems]) for key in _DRAWN
    }


def decode_problems(message: Message) -> list[Problem]:
    return [
        decode_problem(message | {key: message[key][it] for key in _DRAWN})
        for it in range(len(message["x"]))
    ]
