"""Run the command line. A command is imported only when it runs, so `--help` answers at once."""

import contextlib
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from samefit.cli.options import build_parser
from samefit.errors import CellError, ExitStatus, InstallError, UsageError

# The module of each command. Its function `NAME_command` returns the exit status.
_MODULES = {
    **dict.fromkeys(["run", "compare", "bisect", "diff", "replay", "sweep"], "jobs"),
    **dict.fromkeys(["report", "history"], "archive"),
    **dict.fromkeys(["list", "doctor", "envs"], "installation"),
    "fit": "fit",
}


class _TerminatedError(KeyboardInterrupt):
    """SIGTERM arrived. It unwinds as Ctrl-C does, so that temporary files are removed."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command line, and return its exit status."""
    parser = build_parser()
    arguments, leftover = parser.parse_known_args(argv)
    options = vars(arguments)
    # argparse takes no study that comes after an option, once it has passed the other positionals.
    if "studies" not in options or any(word.startswith("-") for word in leftover):
        parser.parse_args(argv)
    else:
        options["studies"] = [*options["studies"], *leftover] or None
    command = options.pop("command")
    previous_handler = signal.signal(signal.SIGTERM, _terminate)
    try:
        module = import_module(f"samefit.cli.{_MODULES[command]}")
        return int(getattr(module, f"{command}_command")(**options))
    except UsageError as error:
        return _stop(ExitStatus.BAD_USAGE, str(error))
    except KeyboardInterrupt as stop:
        is_sigterm = isinstance(stop, _TerminatedError)
        status = ExitStatus.TERMINATED if is_sigterm else ExitStatus.INTERRUPTED
        return _stop(status, "interrupted; any cells that had finished are stored")
    except ModuleNotFoundError as error:
        needs = "this command needs it, and `pip install .` in samefit's source brings it"
        return _stop(ExitStatus.NO_VERDICT, f"{error}; {needs}")
    except (OSError, MemoryError, InstallError, CellError) as error:
        return _stop(ExitStatus.NO_VERDICT, str(error) or "out of memory")
    except Exception:
        # Python's own status for this is 1, which here would mean a wrong answer.
        return _stop(ExitStatus.NO_VERDICT, f"internal error\n{traceback.format_exc()}")
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _terminate(*_: object) -> None:
    raise _TerminatedError


def _stop(status: ExitStatus, message: str) -> ExitStatus:
    """Print why the command stopped on standard error, and return `status`."""
    with contextlib.suppress(OSError):  # The status must survive a closed pipe.
        print(f"samefit: {message}", file=sys.stderr)
    return status
