"""The `freshet` command. Each subcommand is a module with `add_arguments` and `run`, which may return a status."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence

from tqdm import tqdm

from freshet import __version__
from freshet.cli import (
    cmake_dir,
    convert,
    doctor,
    elastic,
    evaluate,
    info,
    lammps_plugin,
    md,
    models,
    neb,
    phonons,
    relax,
    verify,
)
from freshet.cli.parser import Parser
from freshet.cli.termination import Terminated, sigterm_as_interrupt
from freshet.errors import FreshetError

_COMMANDS = {
    "md": md,
    "relax": relax,
    "eval": evaluate,
    "neb": neb,
    "phonons": phonons,
    "elastic": elastic,
    "convert": convert,
    "info": info,
    "models": models,
    "verify": verify,
    "doctor": doctor,
    "lammps-plugin": lammps_plugin,
    "cmake-dir": cmake_dir,
}
_SIGNALLED = 128  # a shell's status for a program that a signal ends is this plus the signal's number


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings(), sigterm_as_interrupt():
        warnings.showwarning = _show_warning
        try:
            status: int | None = options.run(options)
        except (FreshetError, OSError) as error:
            return _fail(str(error))
        except MemoryError as error:
            return _fail(str(error) or "Out of memory. Use fewer atoms.")
        except Terminated:
            print("freshet: terminated", file=sys.stderr)
            return _SIGNALLED + signal.SIGTERM
        except KeyboardInterrupt:
            print("freshet: interrupted", file=sys.stderr)
            return _SIGNALLED + signal.SIGINT
    return status or 0


def _parser() -> argparse.ArgumentParser:
    parser = Parser(prog="freshet", description="Run equivariant interatomic potentials.")
    parser.add_argument("--version", action="version", version=f"freshet {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _show_warning(message: Warning | str, *_details: object, **_more: object) -> None:
    tqdm.write(f"freshet: warning: {message}", file=sys.stderr)


def _fail(message: str) -> int:
    print(f"freshet: error: {message}", file=sys.stderr)
    return 1
