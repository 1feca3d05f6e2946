"""An OpenAI-compatible chat completions server. It needs the `server` extra.

A request passes through `protocol`, `prompts` and `constraints`, which `service` ties together, and
then through `engine` and `stepping`. Its text comes back through `text` and `responses`.
"""

from constrain.server.running import Server, bind
from constrain.server.settings import Settings

__all__ = ["Server", "Settings", "bind"]
