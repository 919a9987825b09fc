"""The command line that repeats a run or a comparison."""

import shlex
from collections.abc import Iterable, Mapping


def command_line(words: list[str], options: Mapping[str, object]) -> str:
    """`options` are keywords of the Python function, with `studies` among them."""
    options = dict(options)
    words = ["samefit", *words, *_words(options.pop("studies", None))]
    for name, value in sorted(options.items()):
        name = name.replace("_", "-")
        if isinstance(value, bool):
            words += [f"--{name}"] * value
        elif name == "rows":  # Joined by commas, they could read as one number.
            words += [word for rows in _words(value) for word in ("--rows", rows)]
        elif listed := _words(value):
            words += [f"--{name}", ",".join(listed)]
    return shlex.join(words)


def _words(value: object) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(str, value))
    return [] if value is None else [str(value)]
