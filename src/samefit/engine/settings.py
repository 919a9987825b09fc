"""Settings that come from environment variables, so that asv and pytest honour them too."""

import os
import re
from pathlib import Path

REQUIRE_GPU = "SAMEFIT_REQUIRE_GPU"


def cache_directory() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    return Path(os.environ.get("SAMEFIT_CACHE_DIR") or f"{user_cache}/samefit").expanduser()


def gpu_is_required() -> bool:
    return os.environ.get(REQUIRE_GPU, "").strip().lower() not in ("", "0", "false", "no", "off")


def interpreter_setting(impl: str) -> str:
    return "SAMEFIT_PYTHON_" + re.sub(r"\W", "_", impl).upper()


def own_interpreter(impl: str) -> str | None:
    """The Python that this implementation's workers use, if not the harness's."""
    return os.environ.get(interpreter_setting(impl), "").strip() or None
