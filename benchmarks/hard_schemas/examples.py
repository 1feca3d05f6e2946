"""The schemas, each with a valid document and a token limit."""

import random
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain, cycle, islice, permutations
from typing import Any, Literal

_PROSE = (
    "The ferry left the harbour at seven, an hour later than planned, because fog had closed the "
    "channel. Most passengers stayed inside with their coffee. A few stood at the rail and watched "
    "the lights of the town fade, while the crew checked the ropes on the lorries below. By noon "
    "the sky had cleared, and the first islands came into view."
)
_STRING = {"type": "string"}
_NEAR = 30


@dataclass(frozen=True)
class Example:
    schema: dict[str, Any]
    document: Any
    limit: int
    key_order: Literal["required", "any"] = "required"
    limit_is_spare: bool = False  # whether the limit counts from the document's end

    def max_tokens(self, length: int) -> int:
        return self.limit + length * self.limit_is_spare

    def schema_for_llguidance(self) -> dict[str, Any]:
        """Without the keywords that it lacks, and with the keys in the order that it will meet."""
        lacking = ("uniqueItems", "allOf")  # here `allOf` holds only `contains`
        schema = {key: value for key, value in self.schema.items() if key not in lacking}
        if "properties" in schema:
            schema["properties"] = {key: schema["properties"][key] for key in self.document}
        return schema


@dataclass(frozen=True)
class Row:
    example: Example
    larger: Mapping[str, Example] = field(default_factory=dict)  # by what is ten times as large
    measures_memory: bool = False


def build_rows(tokenizer: Any) -> dict[str, Row]:
    words = _words(tokenizer, 50_000)
    return {
        "labels": Row(
            _labels(words[:5000], 10, 1024),
            {
                "enum": _labels(words, 10, 10_240),
                "minItems": _labels(words[:5000], 100, 10_240),
            },
        ),
        "ranking": Row(_ranking(words[:200], 1024), {"both": _ranking(words[:2000], 10_240)}),
        "integers": Row(_integers(500, 4096), {"minItems": _integers(5000, 40_960)}),
        "permutation": Row(_permutation(500, 4096), {"both": _permutation(5000, 40_960)}),
        "contains-4": Row(_contains(["x", "y", True, 1])),
        "contains-2": Row(_contains([True, 1])),
        "strings": Row(_strings(words, 100, 4096), {"minItems": _strings(words, 1000, 40_960)}),
        "min-length": Row(_min_length(1000, 1024), {"minLength": _min_length(10_000, 10_240)}),
        "words": Row(_word_pattern()),
        "keys": Row(_required_keys(words[:300])),
        "long-string": Row(_long_string(tokenizer, 16_000), measures_memory=True),
        "objects": Row(
            _objects(words, 400), {"minItems": _objects(words, 4000)}, measures_memory=True
        ),
    }


def _words(tokenizer: Any, count: int) -> list[str]:
    """Common words first, and pairs of them once the vocabulary has no more."""
    pieces = tokenizer.convert_ids_to_tokens(list(range(tokenizer.vocab_size)))
    # Most short pieces are only the start of a word. "Ġ" is a space.
    words = [piece[1:] for piece in pieces if re.fullmatch("Ġ[a-z]{5,}", piece)]
    return list(islice(chain(words, map("_".join, permutations(words[:300], 2))), count))


def _sample(values: Any, count: int) -> list[Any]:
    return random.Random(0).sample(values, count)


def _prose(word_count: int) -> str:
    return " ".join(islice(cycle(_PROSE.split()), word_count))


def _unique(items: dict[str, Any], min_items: int) -> dict[str, Any]:
    return {"type": "array", "items": items, "uniqueItems": True, "minItems": min_items}


def _labels(labels: list[str], min_items: int, limit: int) -> Example:
    document = _sample(labels[:5000], min_items * 3 // 2)  # the same for a larger enum
    return Example(_unique({"enum": sorted(labels)}, min_items), document, limit)


def _ranking(labels: list[str], limit: int) -> Example:
    size = len(labels)
    return Example(_unique({"enum": sorted(labels)}, size), _sample(labels, size), limit)


def _integers(count: int, limit: int) -> Example:
    return Example(_unique({"type": "integer"}, count), _sample(range(100_000), count), limit)


def _permutation(count: int, limit: int) -> Example:
    items = {"type": "integer", "minimum": 1, "maximum": count}
    return Example(_unique(items, count), _sample(range(1, count + 1), count), limit)


def _contains(document: list[Any]) -> Example:
    schema = {
        "type": "array",
        "uniqueItems": True,
        "maxItems": len(document),
        "allOf": [{"contains": {"type": "boolean"}}, {"contains": {"const": 1}}],
    }
    return Example(schema, document, 1024)


def _strings(words: list[str], count: int, limit: int) -> Example:
    chosen = _sample(words[:5000], 2 * count)
    phrases = [" ".join(pair) for pair in zip(chosen[::2], chosen[1::2], strict=True)]
    return Example(_unique(_STRING, count), phrases, limit)


def _min_length(length: int, limit: int) -> Example:
    return Example({"type": "string", "minLength": length}, _prose(length // 5), limit)


def _word_pattern() -> Example:
    schema = {"type": "string", "pattern": r"^\w+[.,]?( \w+[.,]?){49,99}$"}
    return Example(schema, _prose(80), 256)


def _required_keys(keys: list[str]) -> Example:
    schema = {
        "type": "object",
        "properties": dict.fromkeys(keys, _STRING),
        "required": keys,
        "additionalProperties": False,
    }
    document = dict(zip(_sample(keys, len(keys)), cycle(_PROSE.split())))
    return Example(schema, document, 4096, key_order="any")


def _long_string(tokenizer: Any, tokens: int) -> Example:
    text = tokenizer.decode(tokenizer.encode(_prose(tokens), add_special_tokens=False)[:tokens])
    return Example({"type": "array", "items": _STRING, "uniqueItems": True}, [text], tokens + 384)


def _objects(words: list[str], count: int) -> Example:
    item = {
        "type": "object",
        "properties": {"id": {"type": "integer"}, "name": _STRING},
        "required": ["id", "name"],
    }
    document = [{"id": index, "name": name} for index, name in enumerate(words[:count])]
    schema = {"type": "array", "items": item, "minItems": count}
    return Example(schema, document, _NEAR, limit_is_spare=True)
