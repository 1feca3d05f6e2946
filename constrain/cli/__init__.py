"""The `constrain` command. Only the commands that run a model load torch."""

from constrain.cli.application import main

__all__ = ["main"]
