"""Clears most schemas by a search of their JSON text, which is much quicker than a walk.

Whatever a rewrite looks for has to leave one of these signs. A false alarm costs only the walk.
"""

import re
from typing import Any

from constrain.schema.source.loading import Source

_TYPE = '"(?:string|object|array|integer|number|boolean|null)"'
_RARE_KEYWORDS = (
    "nullable exclusiveMinimum exclusiveMaximum additionalItems dependencies divisibleBy"
)
# What follows a colon. With that fixed start, `re` skips quickly from one member to the next.
_MEMBERS = (
    'null(?<!"default":null)(?<!"const":null)',
    r'\[(?:(?<="items":\[)|\](?<!"required":\[\]))',
    '"(?=[0-9]+")(?:(?<=Items":")|(?<=Length":")|(?<=Properties":"))',
    r'(?<="required":)(?!\[)',
    rf'(?<="type":)(?!{_TYPE}|\{{|\[{_TYPE}(?:,{_TYPE})*\])',
    '(?<=[emsy]":)(?:' + "|".join(f'(?<="{name}":)' for name in _RARE_KEYWORDS.split()) + ")",
)
_MEMBER = re.compile(f":(?:{'|'.join(_MEMBERS)})".encode())
# An empty list within a list, and an escape, which may spell a keyword.
_OTHER_SIGNS = (b"[[]", b",[]", b"\\u00")
_REFERENCE = re.compile(rb'"\$ref"\s*:\s*"([^"]*)')
_DEFINITION = re.compile(rb"#/(\$defs|definitions)/([\w.-]+)")


def may_need_rewriting(source: Source) -> bool:
    text = source.key.translate(None, b" \t\r\n")
    if _MEMBER.search(text) or any(map(text.__contains__, _OTHER_SIGNS)):
        return True
    if not (references := _REFERENCE.findall(source.key)):
        return False
    has_inner_definitions = text.count(b'"$defs":') + text.count(b'"definitions":') > 1
    return has_inner_definitions or not all(
        _names_a_definition(reference, source.document) for reference in set(references) - {b"#"}
    )


def _names_a_definition(reference: bytes, document: Any) -> bool:
    if not (match := _DEFINITION.fullmatch(reference)) or type(document) is not dict:
        return False
    definitions = document.get(match[1].decode())
    return type(definitions) is dict and match[2].decode() in definitions
