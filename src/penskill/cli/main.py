"""The `penskill` command. Each subcommand imports what is heavy only when it runs."""

import atexit
import gc
import io
import signal
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from penskill.cli import console
from penskill.version import __version__

# Each is a module of this package with a function `command`, whose docstring is its help.
COMMANDS = [
    "learn",
    "generate",
    "evaluate",
    "score",
    "inspect",
    "map",
    "blend",
    "train",
    "prepare",
    "study",
    "serve",
    "export",
    "download",
]


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        with console.reporting():
            return super().invoke(ctx)


app = typer.Typer(
    name="penskill", cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _show_version(asked: bool) -> None:
    if asked:
        console.result(f"penskill {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Learn a writing skill from a few examples, and write with it.

    \b
    Example:
      penskill learn examples.csv -o subjects.skill
      penskill generate emails.csv --skill subjects.skill -o done.csv
    """


for _name in COMMANDS:
    app.command(_name)(import_module(f"penskill.cli.{_name}").command)


def run() -> None:
    # On Windows a pipe has a legacy encoding, which cannot hold every text.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that scratch files are removed
    atexit.register(gc.freeze)  # or Python spends half a second searching torch's objects for garbage
    app()
