"""The commands, and the one place where an exception becomes a message."""

import io
import os
import sys
import warnings

import typer

from constrain.cli.check import check
from constrain.cli.generate import generate
from constrain.cli.serve import serve
from constrain.cli.stress.command import stress
from constrain.cli.terminal import complain, describe

application = typer.Typer(
    help="Structured LLM output: documents that are always valid under a JSON Schema.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (generate, check, serve, stress):
    application.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # JSON is UTF-8 in every locale.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *place: complain(str(message), level="warning")
        try:
            application(prog_name="constrain")
        except Exception as error:
            if os.environ.get("CONSTRAIN_TRACEBACK"):
                raise
            complain(describe(error))
            sys.exit(2)
