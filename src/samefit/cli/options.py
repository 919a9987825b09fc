"""Declare every command and its options."""

import argparse

from samefit import __version__
from samefit.cell import (
    DEFAULT_FIRST_FIT_THRESHOLD,
    DEFAULT_MEMORY_THRESHOLD,
    DEFAULT_OUT,
    DEFAULT_STUDIES,
    DEFAULT_THRESHOLD,
    DEFAULT_TIMEOUT_SECONDS,
    OPTIMIZERS,
)

_EXIT_STATUSES = (
    "Exit status: 0 all is well; 1 a wrong answer, a difference or a slowdown; 2 bad usage; 3 no "
    "verdict (a crash, a missing device or framework, an inconclusive comparison, or nothing ran)."
)


_LIVE_SIDES = (
    'an implementation, a function (file.py:fit), `current`, requirements ("jax==0.10.1") or a '
    "file of them, a Python interpreter, a git revision"
)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the whole command line, with a subparser for each command."""
    parser = argparse.ArgumentParser(
        prog="samefit",
        description="Fit one hypothesis in JAX, Keras, PyTorch and statsmodels, prove that they "
        "gave the same answer, and only then time them.",
        epilog=_EXIT_STATUSES,
    )
    parser.add_argument("--version", action="version", version=f"samefit {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str, *, json: bool = True) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_STATUSES, allow_abbrev=False
        )
        if json:
            command.add_argument(
                "--json", dest="as_json", action="store_true", help="print one JSON document"
            )
        return command

    run = add_command("run", "Fit, verify and time studies.")
    _add_run_options(run)
    _add_draws(run)
    sweep = add_command("sweep", "Fit and check a study on many seeds: bias, RMSE and coverage.")
    _add_run_options(sweep, for_sweep=True)
    sweep.add_argument(
        "--seeds",
        metavar="N",
        default=100,
        help="how many, from --seed or 1 (default: %(default)s)",
    )
    sweep.add_argument("--ray", metavar="ADDRESS", help="of a Ray cluster to spread them over")
    compare = add_command("compare", "Did a change alter an answer, or cost time or memory?")
    compare.add_argument(
        "base",
        metavar="BASE",
        help=f"{_LIVE_SIDES}, or a stored run",
    )
    compare.add_argument("new", metavar="NEW", help="likewise")
    compare.add_argument("--answers-only", action="store_true", help="skip the timing")
    for command in (run, compare):
        command.add_argument("--junit", metavar="FILE", help="also write the cells as JUnit XML")
    bisect = add_command("bisect", "Find the first release or commit at which something changed.")
    bisect.usage = (
        "%(prog)s PACKAGE GOOD BAD [STUDY ...] [options]     for releases\n"
        "       %(prog)s GOOD BAD [STUDY ...] [options]             for commits"
    )
    bisect.add_argument("package", metavar="PACKAGE", help="such as jax")
    bisect.add_argument("good", metavar="GOOD", help="a version or revision from before the change")
    bisect.add_argument("bad", metavar="BAD", nargs="?", help="one that has it")
    for command in (compare, bisect):
        _add_run_options(command, usual="short fits that cover each framework concerned")
        for name, default, meaning in (
            ("", DEFAULT_THRESHOLD, "speed"),
            ("first-fit-", DEFAULT_FIRST_FIT_THRESHOLD, "the first fit, beyond 1 s,"),
            ("memory-", DEFAULT_MEMORY_THRESHOLD, "peak memory, beyond 50 MiB,"),
        ):
            command.add_argument(
                f"--{name}threshold",
                metavar="PERCENT",
                default=default,
                help=f"the smallest change in {meaning} that matters (default: %(default)s)",
            )
        command.add_argument(
            "--budget", metavar="SECONDS", help="for one comparison (default: 30 for each cell)"
        )
    _add_diff_options(add_command("diff", "Find the step at which two fits part, and why."))
    _add_fit_options(add_command("fit", "Fit a formula to your own table."))
    replay = add_command("replay", "Repeat a stored run, and compare the answers.")
    replay.add_argument("run", metavar="RUN", help="a stored run, or a folder, for its latest")
    _add_timeout(replay)
    envs = add_command("envs", "List or remove the environments that comparisons have built.")
    envs.add_argument("--remove", nargs="+", default=[], metavar="NAME", help="names, or `all`")
    report = add_command("report", "Write the latest run and its history as a page.", json=False)
    report.add_argument("--out", metavar="FILE", help="default: report.html beside the runs")
    report.add_argument(
        "--markdown",
        action="store_true",
        help="print a short summary instead, or write it to --out",
    )
    history = add_command("history", "List stored runs, and mark steps in time or in answer.")
    history.add_argument("--all", dest="every_run", action="store_true", help="list every run")
    history.add_argument("--csv", metavar="FILE", help="also write a row for each cell of each run")
    for command in (report, history):
        command.add_argument(
            "runs",
            nargs="*",
            metavar="RUN",
            default=[DEFAULT_OUT],
            help=f"a stored run, or a folder of them (default: {DEFAULT_OUT})",
        )
    add_command("list", "List the studies and implementations.")
    add_command("doctor", "Show what is installed, the devices it sees, and how to fix the rest.")
    return parser


def _add_run_options(
    run: argparse.ArgumentParser, *, for_sweep: bool = False, usual: str = ""
) -> None:
    """Add the options that choose and run cells, which run, sweep, compare and bisect share."""
    studies = DEFAULT_STUDIES[:1] if for_sweep else DEFAULT_STUDIES
    run.add_argument(
        "studies",
        nargs="*",
        metavar="STUDY",
        help=f"a name, a .toml file{'' if for_sweep else ' or file.py:workload'} "
        f"(default: {usual or ' '.join(studies)})",
    )
    cells = run.add_argument_group("cells", "Each of these takes a comma list.")
    for name, meaning in {
        "impl": "jax, keras, torch, statsmodels (the default, where installed), keras-jax, "
        "keras-torch, or your own file.py:function",
        "method": "sgd follows the recipe, mle goes to the optimum (default: both)"
        + ("" if for_sweep else ", bayes draws from the posterior"),
        "mode": "stock is the usual loop, or a workload as written; compiled puts that under "
        "the framework's compiler; tuned is samefit's fastest loop (default: tuned for a study)",
        "device": "cpu, gpu, or one GPU such as gpu:1 (default: cpu, and gpu if one is found)",
        "dtype": "float32, float64 (default: float32 for sgd, float64 for mle)",
    }.items():
        cells.add_argument(f"--{name}", action="append", metavar="NAMES", help=meaning)
    run.add_argument(
        "--rows",
        action="append",
        metavar="N",
        help="such as 1e6, or a ladder such as 1e3,1e5,1e7 (default: the study's)",
    )
    _add_recipe_options(run)
    choices = run.add_argument_group(
        "arithmetic", None if for_sweep else "The cost of each is measured and reported."
    )
    choices.add_argument(
        "--precision", metavar="NAME", help="full (the default), or tf32 for float32 sgd on a GPU"
    )
    if for_sweep:
        _add_shared_options(run, seed="1", threads="lanes, each on one core")
    else:
        choices.add_argument(
            "--deterministic", action="store_true", help="require repeated fits to be bit-identical"
        )
        _add_prior(run)
        run.add_argument(
            "--steps", metavar="N", help="how many of a workload's batches to take (default: 20)"
        )
        run.add_argument(
            "--scale",
            metavar="N",
            help="multiplies the width and batch size of a network such as convnet; 32 is "
            "meant for an H100 (default: 1)",
        )
        _add_shared_options(run)
    _add_timeout(run)


def _add_diff_options(diff: argparse.ArgumentParser) -> None:
    diff.add_argument("a", metavar="A", help=f"{_LIVE_SIDES}, or `reference`")
    diff.add_argument(
        "b", metavar="B", nargs="?", default="reference", help="likewise (default: %(default)s)"
    )
    diff.add_argument(
        "--study", metavar="NAME", default=DEFAULT_STUDIES[0], help="default: %(default)s"
    )
    for name, meaning in {
        "impl": "what a side such as a revision runs (default: the other side's)",
        "mode": "stock or tuned (the default), for an implementation",
        "device": "cpu (the default), gpu, or one GPU such as gpu:1",
        "dtype": "float32 (the default) or float64",
    }.items():
        diff.add_argument(f"--{name}", metavar="NAME", help=meaning)
    diff.add_argument("--rows", metavar="N", help="default: the study's")
    _add_recipe_options(diff)
    _add_shared_options(diff)
    diff.add_argument(
        "--timeout",
        metavar="SECONDS",
        help=f"for any one call (default: 60 for functions, or else {DEFAULT_TIMEOUT_SECONDS})",
    )


def _add_fit_options(fit: argparse.ArgumentParser) -> None:
    fit.add_argument("table", metavar="TABLE", help="CSV, TSV, xlsx or Parquet")
    fit.add_argument(
        "formula", metavar="FORMULA", help='"y ~ a + b", "y ~ ." or "successes + failures ~ x"'
    )
    for name, (value, meaning) in {
        "method": ("NAME", "mle (the default), or bayes for a binomial model"),
        "family": ("NAME", "binomial, multinomial or gaussian (default: by the response)"),
        "weights": ("COLUMN", "how many times each row counts"),
        "l2": ("N", "a penalty on the standardised slopes, such as 0.01"),
        "hidden": ("UNITS", "fit a tanh network too, with layers such as 8,4"),
        "holdout": ("N", "a share or count of rows to test on (default: 0.2 with --hidden)"),
        "impl": ("NAMES", "fit it in jax, keras, torch or statsmodels too, and compare"),
        "predict": ("TABLE", "write probabilities for its rows, under --out"),
        "device": ("NAME", "for bayes: cpu (the default), gpu, or one GPU such as gpu:1"),
        "sheet": ("NAME", "of a workbook (default: the one with these columns)"),
        "decimal": ("MARK", ". or , where the table does not show which"),
    }.items():
        fit.add_argument(f"--{name}", metavar=value, help=meaning)
    fit.add_argument("--threshold", metavar="P", default=0.5, help="default: %(default)s")
    fit.add_argument("--seed", metavar="N", default=1, help="for --hidden, --holdout and bayes")
    _add_prior(fit)
    _add_draws(fit)
    fit.add_argument(
        "--report", metavar="FILE", nargs="?", const="", help="write a page (default: under --out)"
    )
    fit.add_argument("--out", metavar="DIR", default=DEFAULT_OUT, help="default: %(default)s")


def _add_shared_options(
    command: argparse.ArgumentParser, seed: str = "the study's", threads: str = "for each framework"
) -> None:
    """Add --seed, --out and --threads. `seed` and `threads` are parts of their help texts."""
    command.add_argument(
        "--seed", metavar="N", help=f"for data, starting weights and batches (default: {seed})"
    )
    command.add_argument(
        "--out",
        metavar="DIR",
        default=DEFAULT_OUT,
        help="where results are stored (default: %(default)s)",
    )
    command.add_argument("--threads", metavar="N", help=f"{threads} (default: every core)")


def _add_prior(command: argparse.ArgumentParser) -> None:
    command.add_argument("--prior-sd", metavar="N", help="of bayes's normal priors (default: 10)")


def _add_draws(command: argparse.ArgumentParser) -> None:
    command.add_argument("--draws", metavar="FILE.nc", help="save bayes's draws, for ArviZ")


def _add_timeout(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--timeout",
        metavar="SECONDS",
        default=DEFAULT_TIMEOUT_SECONDS,
        help="for any one import, load or fit (default: %(default)s)",
    )


def _add_recipe_options(command: argparse.ArgumentParser) -> None:
    recipe = command.add_argument_group("recipe", "For sgd. The defaults are the study's.")
    recipe.add_argument("--optimizer", metavar="NAME", help=", ".join(OPTIMIZERS))
    for name, meaning in {
        "learning-rate": "if not given, it is set to suit --optimizer",
        "batch-size": "rows in each step",
        "epochs": "passes over the rows",
        "l2": "adds l2 / 2 times the squared weights, biases apart, to the mean loss",
        "momentum": "for momentum and nesterov (default: 0.9)",
        "depth": "layers of the study chain (default: 6)",
        "epsilon": "for adam, adamw and rmsprop (default: 1e-8)",
        "weight-decay": "for adamw (default: 0.01)",
    }.items():
        recipe.add_argument(f"--{name}", metavar="N", help=meaning)
