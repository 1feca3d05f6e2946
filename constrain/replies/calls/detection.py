"""Tells from a chat template how its model writes tool calls.

The template is made to write some calls. A format counts only if it parses them back to the same
names and arguments. The known formats are tried first, and then those that can be read off.
"""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

from constrain.errors import UnsupportedTokenizer
from constrain.replies.calls.derivation import derived_formats, has_probe_values
from constrain.replies.calls.formats import FORMATS, CallFormat, named_format, with_one_call
from constrain.replies.calls.probes import Probe, atoms, probes, shows_tools, sorts_keys
from constrain.replies.layout import Layout
from constrain.replies.reading.parts import find_parts
from constrain.schema.warning import warn
from constrain.vocabulary import Vocabulary, contents
from constrain.vocabulary.readers import is_mistral, read
from constrain.vocabulary.templates import Template, template_of

_REMEDY = f"name a format with format=, which takes {', '.join(FORMATS)}"
_CANDIDATES = (
    *FORMATS.values(),
    replace(FORMATS["harmony"], separator=re.escape("<|end|><|start|>assistant") + " ?"),
)


class WritesNoCall(UnsupportedTokenizer):
    """There is no chat template, or it leaves calls out."""


def call_format(tokenizer: Any) -> CallFormat:
    """How the chat template of a tokenizer or a processor writes tool calls. It never guesses.

    Raises:
        UnsupportedTokenizer: The template writes no call, or none that can be read back.
    """
    template = _template(tokenizer)
    if template is None and (is_mistral(tokenizer) or isinstance(tokenizer, Vocabulary)):
        # Mistral's own code writes the calls, and each of its versions has tokens of its own.
        special = read(tokenizer).special if is_mistral(tokenizer) else contents(tokenizer).special
        if FORMATS["mistral"].opener in special:
            return named_format("mistral", special)
    return format_of_template(template)


def format_for(tokenizer: Any) -> CallFormat:
    """For `Tools`. A model whose template knows no tools is told of them in Hermes's format."""
    try:
        return call_format(tokenizer)
    except WritesNoCall:
        template = _template(tokenizer)
        if template and shows_tools(template):
            raise
    if template is None:
        warn(f"no chat template is known, so calls are written as Hermes writes them; {_REMEDY}")
    return FORMATS["hermes"]


def _template(tokenizer: Any) -> Template | None:
    return (
        contents(tokenizer).template
        if isinstance(tokenizer, Vocabulary)
        else template_of(tokenizer)
    )


def format_of_template(template: Template | None) -> CallFormat:
    if template is None:
        raise WritesNoCall(
            f"the tokenizer has no chat template to read a call format from; {_REMEDY}"
        )
    found = _format_or_call(template)
    if found is None:
        raise WritesNoCall(f"the chat template writes no tool call; {_REMEDY}")
    if isinstance(found, str):
        raise UnsupportedTokenizer(
            "the chat template writes calls in a way that cannot be read back "
            f"({found!r:.160}); {_REMEDY}"
        )
    return found


@lru_cache(maxsize=32)
def _format_or_call(template: Template) -> CallFormat | str | None:
    """The format, or else the text of a call that none reads, if the template writes any."""
    tried: list[Probe] = []
    for probe in probes(template):
        # Where a template writes two calls, a format that reads only one would be wrong.
        if probe in tried or (tried and len(probe.names) < len(tried[0].names)):
            continue
        tried.append(probe)
        for form in chain(_CANDIDATES, derived_formats(probe)) if probe.names else ():
            if _reads_back(form, probe):
                form = replace(form, sorts_keys=sorts_keys(template))
                return form if len(probe.names) > 1 else with_one_call(form)
    return tried[0].text if tried else None


def _reads_back(form: CallFormat, probe: Probe) -> bool:
    """The calls may end wherever the text goes on as it does after an answer."""
    layout = Layout(format=form, names=probe.names, response=False)
    pieces = atoms(probe.text)
    enders = {atom for atom in atoms(probe.after_answer) if not atom.isspace()}
    starts = accumulate(map(len, pieces), initial=0)
    ends = [start for start, atom in zip(starts, pieces, strict=False) if atom in enders]
    for end in [*ends, len(probe.text)]:
        parts = find_parts(probe.text[:end], layout, is_whole=True)
        if (
            not (parts.fault or parts.content)
            and tuple(one.name for one in parts.calls) == probe.names
        ):
            written = (one.value or probe.text[one.start : one.end] for one in parts.calls)
            return all(map(has_probe_values, written))
    return False
