"""The `convlet` command.

Each subcommand is a module with one Typer function, `command`. They import the engine inside
that function, so that `--help` answers at once.
"""

import io
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated, NoReturn

import typer

from convlet.errors import ConvletError
from convlet.system.numpy_baseline import check_numpy_can_run
from convlet_cli.terminal import print_error

COMMANDS = {
    "serve": "serve",
    "classify": "classify",
    "embed": "embed",
    "add": "add",
    "inspect": "inspect",
    "bench": "bench",
    "tune": "tune",
    "quantize": "quantize",
    "eval": "evaluate",
    "teach": "teach",
    "watch": "watch",
    "history": "history",
    "rollback": "rollback",
}


class _Warnings(logging.Handler):
    """Prints what the engine logs, where no server has set up a log."""

    def emit(self, record: logging.LogRecord) -> None:
        print_error(record.getMessage(), record.levelname.lower())


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Runs one command. Whatever is refused becomes one line on standard error."""
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels come in any script
    logging.lastResort = _Warnings(logging.WARNING)
    try:
        status = _application(arguments[0])(arguments, prog_name="convlet", standalone_mode=False)
    except (ConvletError, OSError) as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail("there is not enough memory for this", 1)
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except typer.Abort:
        _fail("interrupted", 130)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    print_error(message)
    sys.exit(status)


def _application(first_argument: str) -> typer.Typer:
    """Has only the command that is named, if one is, since setting each one up takes time."""
    application = typer.Typer(
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback()(_convlet)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        application.command(name)(import_module(f"{__name__}.{COMMANDS[name]}").command)
    return application


def _print_version(wanted: bool) -> None:
    if wanted:
        from convlet.system.version import convlet_version

        print("convlet", convlet_version())
        raise typer.Exit


def _convlet(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Classify images, over HTTP or right here."""
    check_numpy_can_run()
