"""An OpenAI-compatible server. It needs the `server` extra.

A route turns a body into a request of `protocol`. That passes through `prompts` and `constraints`,
which `service` ties together, and then through the library's `Engine`. Its text comes back through
`text` and `choices`, and the route puts it into shape.
"""

from constrain.server.running import Server, bind
from constrain.server.settings import Settings

__all__ = ["Server", "Settings", "bind"]
