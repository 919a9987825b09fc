"""Send and receive the messages between the harness and a worker.

A message is a line of JSON, followed by the raw bytes of its arrays. So the two ends need not share
a Python or NumPy version.
"""

import importlib
import json
import mmap
import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from samefit.workload import BaseWorkload

Message = dict[str, Any]

_ALIGNMENT = 64


def send(stream: IO[bytes], message: Message) -> None:
    """Write a message. Its top-level values may be NumPy arrays; all others must suit JSON."""
    arrays = _arrays_in(message)
    header = {
        "fields": {key: value for key, value in message.items() if key not in arrays},
        "arrays": {key: (array.dtype.str, array.shape) for key, array in arrays.items()},
    }
    payloads = [array.ravel().view(np.uint8) for array in arrays.values()]
    line = json.dumps(header).encode()
    # Padded, so that the arrays of a saved message are aligned when they are mapped into memory.
    stream.write(line + b" " * (-(len(line) + 1) % _ALIGNMENT) + b"\n")
    stream.writelines(payload.data for payload in payloads)
    stream.flush()


def receive(stream: Any) -> Message:
    """Read a message from a buffered binary stream. Raises EOFError if the other end has gone."""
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


def write_file(path: Path, message: Message) -> None:
    """Save a message, for another worker to read.

    An existing file is overwritten in place, as its pages in the cache are quicker than new ones.
    """
    path.touch()
    with path.open("r+b") as stream:
        send(stream, message)


def read_file(path: Path) -> Message:
    """Return a saved message. Its arrays are mapped into memory, and are read-only."""
    with path.open("rb") as stream:
        header, offset = json.loads(stream.readline()), stream.tell()
        mapped = mmap.mmap(stream.fileno(), 0, mmap.MAP_SHARED | mmap.MAP_POPULATE, mmap.PROT_READ)
    message: Message = header["fields"]
    for key, (dtype, shape) in header["arrays"].items():
        message[key] = array = np.ndarray(shape, dtype, mapped, offset)
        offset += array.nbytes
    return message


def encode(workload: BaseWorkload) -> Message:
    """Return a workload as part of a message, with the name of the class that rebuilds it."""
    kind = type(workload)
    return {"workload_class": f"{kind.__module__}:{kind.__qualname__}", **workload.to_message()}


def decode(message: Message) -> Any:
    """Rebuild the workload that `encode` described."""
    return pkgutil.resolve_name(message.pop("workload_class")).from_message(message)


def encode_several(workloads: Sequence[BaseWorkload]) -> Message:
    """Encode workloads that differ only in the values of their arrays, by stacking those."""
    messages = [encode(workload) for workload in workloads]
    arrays = _arrays_in(messages[0])
    return messages[0] | {key: np.stack([message[key] for message in messages]) for key in arrays}


def decode_several(message: Message) -> list[Any]:
    """Rebuild the workloads that `encode_several` described."""
    arrays = _arrays_in(message)
    return [
        decode(message | dict(zip(arrays, values, strict=True)))
        for values in zip(*arrays.values(), strict=True)
    ]


def _arrays_in(message: Message) -> dict[str, Any]:
    return {key: value for key, value in message.items() if isinstance(value, np.ndarray)}


STACK_FILE = "stack"  # In a worker's scratch folder. SIGUSR1 makes the worker write it.
_INTERNAL_FILES = str(Path(__file__).parent), "<frozen", pkgutil.__file__, importlib.__file__
_ADAPTERS = "/samefit_runtime/models/"


def describe_places(stack: Iterable[tuple[str, object]]) -> list[str]:
    """Shorten a stack of (file, line), outermost first, to a few lines for an error message.

    The worker's own frames are dropped. Of the rest, this keeps the first two, the last that is
    outside any installed package, and the very last.
    """
    places = [
        f"  at {file}:{line}"
        for file, line in stack
        if not (file.startswith(_INTERNAL_FILES) or _ADAPTERS in file)
    ]
    own = [place for place in places if "-packages/" not in place]
    return list(dict.fromkeys([*places[:2], *own[-1:], *places[-1:]]))
