"""Choose the start-up flags of XLA, the compiler that JAX and TensorFlow share."""

import os

from samefit.cell import Setup

# An unknown flag aborts the process, but unknown pass and option names are ignored. So only
# long-standing flags are used here, which unlike the experimental ones are safe across upgrades.
_TUNED_ON_CPU = (
    # These passes split a batch's sums into stages or library calls, which stops them fusing.
    "--xla_disable_hlo_passes=tree_reduction_rewriter,dot-library-rewriter,library-rewriter",
    # Compile a loop with a small body into one kernel, rather than dispatch each operation.
    "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=1048576",
)
_TUNED_ON_GPU = (
    # By default, loops stay out of command buffers (CUDA graphs), and the host drives each turn.
    "--xla_gpu_enable_command_buffer=+WHILE",
    "--xla_gpu_graph_min_graph_size=1",
)


def xla_flags(setup: Setup) -> str:
    """Return the value of XLA_FLAGS for a worker. The user's own flags come last, so they win."""
    flags: list[str] = []
    if setup.mode == "tuned":
        flags += _TUNED_ON_GPU if setup.on_gpu else _TUNED_ON_CPU
    if setup.deterministic:
        flags.append("--xla_gpu_deterministic_ops=true")
    return " ".join([*flags, os.environ.get("XLA_FLAGS", "")]).strip()
