"""Read the settings that are environment variables, so that asv and pytest honour them too."""

import os
import re
from pathlib import Path

REQUIRE_GPU = "SAMEFIT_REQUIRE_GPU"


def cache_directory() -> Path:
    """Return samefit's cache folder: SAMEFIT_CACHE_DIR, or else one in the user's cache."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("SAMEFIT_CACHE_DIR") or f"{user_cache}/samefit").expanduser()


def gpu_is_required() -> bool:
    """Return whether SAMEFIT_REQUIRE_GPU is on, which makes a missing GPU an error."""
    return os.environ.get(REQUIRE_GPU, "").strip().lower() not in ("", "0", "false", "no", "off")


def interpreter_setting(impl: str) -> str:
    """Return the name of the environment variable that sets an implementation's interpreter."""
    return "SAMEFIT_PYTHON_" + re.sub(r"\W", "_", impl).upper()


def own_interpreter(impl: str) -> str | None:
    """Return the Python that the user has set for an implementation's workers, if any."""
    return os.environ.get(interpreter_setting(impl), "").strip() or None
