"""What a request wants, and its way through its tokens, in the terms of no particular server.

An adapter translates its server's fields into a `Request`, compiles that, and hands each sampled
token to a `Follower`.
"""

from constrain.integrations.requests.follower import Follower
from constrain.integrations.requests.request import Kind, Request
from constrain.integrations.requests.tokenizer import ServedTokenizer

__all__ = ["Follower", "Kind", "Request", "ServedTokenizer"]
