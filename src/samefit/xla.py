"""Tuning for XLA's CPU compiler, which JAX and TensorFlow share."""

import os

# An unknown flag aborts the process, but unknown pass and option names are ignored. So these
# two long-standing flags, unlike the experimental ones, are safe across upgrades.
_TUNED_FLAGS = (
    # These passes split a batch's sums into stages or library calls, which stops them fusing.
    "--xla_disable_hlo_passes=tree_reduction_rewriter,dot-library-rewriter,library-rewriter",
    # Compile a loop with a small body into one kernel, rather than dispatch each operation.
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576",
)


def xla_flags(mode: str) -> str:
    """The value of XLA_FLAGS for a mode. The user's own flags come last, so they win."""
    ours = _TUNED_FLAGS if mode == "tuned" else ()
    return " ".join([*ours, os.environ.get("XLA_FLAGS", "")]).strip()
