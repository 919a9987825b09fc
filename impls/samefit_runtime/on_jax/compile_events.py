"""Count how often JAX traces or compiles, from the time that this module is imported."""

import jax

_events: list[str] = []


def count() -> int:
    """Return a count that rises whenever JAX traces, lowers or compiles."""
    return len(_events)


def _note(event: str, *_: object, **__: object) -> None:
    if event.startswith("/jax/core/compile/"):
        _events.append(event)


jax.monitoring.register_event_duration_secs_listener(_note)
