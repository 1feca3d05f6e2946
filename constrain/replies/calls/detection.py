"""Tells from a chat template how its model writes tool calls.

The template is made to write some calls. A format counts only if it parses them back to the same
names and arguments. The known formats are tried first, and then those that can be read off. Of
those that fit, the one that does best on awkward values is kept, unless it misreads one.
"""

import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple

from constrain.errors import UnsupportedTokenizer
from constrain.replies.calls.derivation import derived_formats, has_values
from constrain.replies.calls.formats import FORMATS, CallFormat, named_format, with_one_call
from constrain.replies.calls.probes import (
    AWKWARD_VALUES,
    VALUES,
    Probe,
    atoms,
    probe_of,
    probes,
    shows_tools,
    sorts_keys,
)
from constrain.replies.layout import Layout
from constrain.replies.reading.parts import find_parts
from constrain.replies.styles.reading import Value
from constrain.schema.warning import warn
from constrain.vocabulary import Vocabulary, contents
from constrain.vocabulary.readers import is_mistral, read
from constrain.vocabulary.templates import Template, template_of

_REMEDY = f"name a format with format=, which takes {', '.join(FORMATS)}"
_CANDIDATES = (
    *FORMATS.values(),
    replace(FORMATS["harmony"], separator=re.escape("<|end|><|start|>assistant") + " ?"),
    # Some templates do not close a lone call.
    replace(FORMATS["deepseek_v3"], end=f"(?:|{FORMATS['deepseek_v3'].end})"),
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
    tried: dict[str, Probe] = {}
    misread = None
    for probe in probes(template):
        # Where a template writes two calls, a format that reads only one would be wrong.
        if probe.text in tried or any(len(probe.names) < len(one.names) for one in tried.values()):
            continue
        tried[probe.text] = probe
        trial = _best_trial(template, probe) if probe.names else None
        if trial and trial.misread is None:
            form = replace(trial.form, sorts_keys=sorts_keys(template, probe), unread=trial.unread)
            return form if len(probe.names) > 1 else with_one_call(form)
        misread = misread or (trial and trial.misread)
    return misread or next(iter(tried), None)


class _Trial(NamedTuple):
    """How a format did on the awkward values."""

    form: CallFormat
    unread: tuple[str, ...]
    misread: str | None
    """A call in which it took one value for another that the template would have told apart."""


def _best_trial(template: Template, probe: Probe) -> _Trial | None:
    manner, key = probe.manner._replace(calls=1), next(iter(VALUES))
    awkward = [VALUES | {key: value} for value in AWKWARD_VALUES]
    written: list[Probe] = []
    trials = []
    for form in chain(_CANDIDATES, derived_formats(probe)):
        calls = _arguments(form, probe)
        if not (calls and all(map(has_values, calls))):
            continue
        written = written or [probe_of(template, manner, values) for values in awkward]
        unread, misread = [], None
        for values, one in zip(awkward, written, strict=True):
            call = next(iter(_arguments(form, one)), None)
            if not one.names or (call and has_values(call, values)):
                continue
            unread.append(json.dumps(values[key]))
            if call and _is_misread(template, one, values, _parsed(call)):
                misread = one.text
        trials.append(_Trial(form, tuple(unread), misread))
        if not unread:
            break
    return min(trials, key=lambda one: (one.misread is not None, len(one.unread)), default=None)


def _is_misread(template: Template, probe: Probe, meant: dict[str, Any], read: Any) -> bool:
    """It is not where the template itself has lost the difference, as by trimming a string."""
    has_grown = any(
        isinstance(value, str) and len(str(read.get(key))) > len(value)
        for key, value in meant.items()
    )
    return has_grown or probe_of(template, probe.manner, read).text != probe.text


def _parsed(arguments: str | Value) -> Any:
    try:
        return dict(json.loads(arguments if isinstance(arguments, str) else arguments.text()))
    except (ValueError, TypeError):  # such as an escape that JSON lacks
        return {}


def _arguments(form: CallFormat, probe: Probe) -> list[str | Value]:
    """Those of each call. The calls may end wherever the text goes on as after an answer."""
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
            return [one.value or probe.text[one.start : one.end] for one in parts.calls]
    return []
