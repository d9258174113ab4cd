"""The command line. Each command is a thin layer over a public function, and imports it only when it runs."""

import io
import os
import sys
from contextlib import nullcontext, redirect_stdout
from typing import Annotated

import typer

from vlmprune.cli import checking, comparing, evaluating, exporting, listing, pruning, tables
from vlmprune.core import __version__
from vlmprune.core.errors import UserError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(tables.table)
app.command()(comparing.compare)
app.command()(comparing.check_method)
app.command()(pruning.prune)
app.command("eval")(evaluating.evaluate)
app.command()(exporting.export)
app.command()(tables.figures)
app.command()(tables.fetch)
app.command()(tables.report)
app.command()(checking.check)
app.command("list")(listing.list_things)


@app.callback(invoke_without_command=True)
def root(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Prune vision-language models, score them one way, and rebuild the papers' tables."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    follows = os.environ.get("RANK", "0") != "0" and "WORLD_SIZE" in os.environ
    try:
        # A launcher's first process prints, and tells of failed cells. Were another to, the first would be killed.
        with redirect_stdout(io.StringIO()) if follows else nullcontext():
            app(prog_name="vlmprune")
    except SystemExit as stop:
        sys.exit(0 if follows and stop.code == 1 else stop.code)
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
