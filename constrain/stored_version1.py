"""Opens the pickles of version 1, which hold private objects instead of recipes.

Such a pickle looks up each private class and function by its old module and name. Where that module
is gone, `OldModules` makes one when a pickle asks for it, with stand-ins that only keep the stored
fields. The loaders read those fields and make the public call that they came from.

These are named too, and have to stay in their modules: `Vocabulary`, `Spelling`, `Limits`,
`Source`, `TypeLoader`, `Atom` and `registries._specification`.
"""

import io
import json
import pickle
from functools import partial
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Self

from constrain.stored import load, makes

# Each loader gives a recipe of the next version, and so need not follow later changes.
_load = partial(load, 2)
_FORMATS = {"<tool_call>": "hermes", "<|python_tag|>": "llama3", "[TOOL_CALLS]": "mistral"}
_OWN = ("_eos", "_special", "_usable_special", "_cache_bytes", "_encode", "_spelling", "_index")


class _Attributes:
    """Stands in for a class whose attributes were stored by name."""


class _Fields(tuple[Any, ...]):
    """Stands in for a named tuple."""

    def __new__(cls, *fields: Any) -> Self:
        return super().__new__(cls, fields)


class _EncoderUnpickler(pickle.Unpickler):
    """An `encode` function was a pickle within the pickle, so here we choose the classes."""

    def find_class(self, module: str, name: str) -> Any:
        ours = module == "constrain.vocabulary.encoders"
        return _Attributes if ours else super().find_class(module, name)


def _encoder(old: Any) -> Any:
    match vars(old) if isinstance(old, _Attributes) else None:
        case {"_tokens": tokens, "_preferred": preferred}:
            return _load("exact encoder", {"tokens": tokens, "preferred": _encoder(preferred)})
        case {"_backend": tokenizer, "_original_ids": ids}:
            return _load("tokenizers encoder", {"tokenizer": tokenizer, "ids": ids})
        case {"_processor": processor}:
            return _load("sentencepiece encoder", {"processor": processor})
        case {"_tokenizer": tokenizer}:
            return _load("tekken encoder", {"tokenizer": tokenizer})
    return old


@makes("Vocabulary", version=1)
def _vocabulary(state: dict[str, Any]) -> Any:
    spelling = state["_spelling"]
    arguments = {
        "tokens": spelling.tokens,
        "eos": state["_eos"],
        "first_tokens": spelling.first_tokens,
        "special": state["_special"],
        "encode": _encoder(_EncoderUnpickler(io.BytesIO(state["_encode"])).load()),
        "cache_bytes": state["_cache_bytes"],
        "markers": [name.decode() for name in spelling.markers.values()],
        "subclass": None,
        "attributes": {name: state[name] for name in state if name not in _OWN},
    }
    return _load("Vocabulary", arguments)


def _schema(source: Any) -> Any:
    if source is None:
        return None
    if source.convert is not None:
        # The loader of a Python type was stored as a call with that type.
        return source.convert.__reduce__()[1][0]
    return json.loads(source.key)


def _json_grammar(
    layout: Any, response: Any, tools: Any, registry: Any, vocabulary: Any, options: Any
) -> Any:
    names = "whitespace", "key_order", "extra_keys", "exact", "limits"
    shared = dict(zip(names, options, strict=True))
    shared |= {"vocabulary": vocabulary, "registry": registry, "after": layout.after}
    if layout.format is None:
        return _load("compile", {"schema": _schema(response), **shared})

    definitions: list[Any] = []
    choice: Any = "auto" if layout.free_text or layout.response else "required"
    for name, parameters, (parent, key) in tools:
        definition = {"name": name, key: _schema(parameters)}
        if parent[-1] == "function":
            definition, parent = {"function": definition}, parent[0]
        # Beside a named tool, no others were stored. Fillers keep its index, which pointers hold.
        while len(definitions) < parent[-1]:
            definitions.append({"name": f"{'b' if name[0] == 'a' else 'a'}{len(definitions)}"})
            choice = {"name": name}
        definitions.append(definition)
    arguments = {
        "tools": definitions,
        "format": _FORMATS[layout.format.opener],
        "tool_choice": choice,
        "parallel_tool_calls": layout.parallel,
        "response_schema": _schema(response),
    }
    return _load("compile_tools", arguments | shared)


def _text_grammar(
    shape: Any, size: int, check: Any, after: Any, vocabulary: Any, limits: Any
) -> Any:
    """`check` was one of the next two functions, with the pattern or the strings filled in."""
    return check(vocabulary=vocabulary, limits=limits, after=after)


def _regex_grammar(pattern: str, **options: Any) -> Any:
    return _load("compile_regex", {"pattern": pattern, **options})


def _choice_grammar(strings: frozenset[str], **options: Any) -> Any:
    return _load("compile_choice", {"strings": sorted(strings), **options})


_OLD_MODULES: dict[str, dict[str, object]] = {
    "constrain.automaton": {},
    "constrain.automaton.options": {"Options": _Fields},
    "constrain.compiler": {
        "_compile_json": _json_grammar,
        "_compile_text": _text_grammar,
        "_check_match": _regex_grammar,
        "_check_choice": _choice_grammar,
    },
    "constrain.framing": {},
    "constrain.framing.calls": {"CallFormat": _Attributes},
    "constrain.framing.layout": {"Layout": _Attributes},
    "constrain.framing.tools": {"Tool": _Fields},
    "constrain.schema.form": {"StringShape": _Fields},
}


class OldModules(Loader):
    """An importer for `sys.meta_path`, which is the only say that we have in `pickle.loads`."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in _OLD_MODULES:
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_OLD_MODULES[module.__name__])
