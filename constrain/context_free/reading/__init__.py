"""From the text of a grammar to its form."""

import re
from typing import Literal

from constrain.context_free.form import Form
from constrain.context_free.reading.gbnf import read_gbnf
from constrain.context_free.reading.lark import read_lark
from constrain.errors import InvalidSchema
from constrain.limits import Limits
from constrain.regex.languages import writable
from constrain.support.text import as_text

Syntax = Literal["lark", "gbnf"]

# Only a name, with any options, comes before the first `::=` of GBNF. In Lark, that can be quoted.
_GBNF_START = re.compile(r"(?:\s++|#[^\n]*+)*+[^\s:\"/#%\[]*+\s*+(?:\[[^\]\n]*+\]\s*+)?::=")
_GBNF_RULE = re.compile(r"^[ \t]*+[\w.-]++[ \t]*+::=", re.MULTILINE)


def read_grammar(text: str, syntax: Syntax | None, limits: Limits) -> Form:
    text = as_text(text).replace("\r\n", "\n")
    if not writable(text):
        raise InvalidSchema("the grammar holds a lone surrogate, which no output can", place="")
    if syntax is None:
        syntax = "gbnf" if _GBNF_START.match(text) or _GBNF_RULE.search(text) else "lark"
    return read_gbnf(text, limits) if syntax == "gbnf" else read_lark(text, limits)
