"""The command line. It imports a command only to run it, so that `--help` answers at once."""

import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module

from samefit.errors import CellError, ExitStatus, InstallError, UsageError
from samefit.options import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    arguments, late = parser.parse_known_args(argv)
    options = vars(arguments)
    # argparse takes no study that comes after an option, once it has passed the other positionals.
    if "studies" not in options or any(word.startswith("-") for word in late):
        parser.parse_args(argv)
    elif late:
        options["studies"] = [*options["studies"], *late]
    try:
        status: int = import_module(f"samefit.commands.{options.pop('command')}").main(**options)
    except UsageError as error:
        return _stop(ExitStatus.BAD_USAGE, str(error))
    except KeyboardInterrupt:
        return _stop(ExitStatus.INTERRUPTED, "interrupted; any cells that had finished are stored")
    except BrokenPipeError:  # As after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitStatus.NO_VERDICT
    except ModuleNotFoundError as error:
        needs = "this command needs it, and `pip install .` in samefit's source brings it"
        return _stop(ExitStatus.NO_VERDICT, f"{error}; {needs}")
    except (OSError, MemoryError, InstallError, CellError) as error:
        return _stop(ExitStatus.NO_VERDICT, str(error) or "out of memory")
    except Exception:
        # Python's own status for this is 1, which here would mean a wrong answer.
        return _stop(ExitStatus.NO_VERDICT, f"internal error\n{traceback.format_exc()}")
    return status


def _stop(status: ExitStatus, message: str) -> ExitStatus:
    print(f"samefit: {message}", file=sys.stderr)
    return status
