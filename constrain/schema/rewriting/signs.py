"""Clears most schemas by a search of their JSON text, which is much quicker than a walk.

Whatever a rewrite looks for has to leave one of these signs. A false alarm costs only the walk.
"""

import re
from typing import Any

from constrain.schema.source.loading import Source

_TYPE = '"(?:string|object|array|integer|number|boolean|null)"'
# `re` skips quickly to a rare first byte, so many such searches beat one with many alternatives.
_SIGNS = [
    re.compile(sign.encode()).search
    for sign in (
        'null(?:able"|(?<=:null)(?<!"default":null)(?<!"const":null))',
        r'\[\](?<!"required":\[\])',
        rf'ype":(?<="type":)(?!{_TYPE}|\{{|\[{_TYPE}(?:,{_TYPE})*\])',
        r'quired":(?!\[)',
        *('Items":"', 'Length":"', 'Properties":"'),
        'M(?:in|ax)imum"(?<=exclusiveM......")',
        'By"(?<=divisibleBy")',
        r"\\u00",  # An escape may spell a keyword.
    )
]
_NEWER_DRAFT = re.compile(rb"/20(?:19-09|20-12)")
_OLDER_KEYWORD = re.compile(rb'"(?:items":\[|additionalItems"|dependencies")')
_REFERENCE = re.compile(rb'\$ref"\s*:\s*"([^"]*)')


def may_need_rewriting(source: Source) -> bool:
    text = source.key.translate(None, b" \t\r\n")
    for search in _SIGNS:
        if search(text):
            return True
    if (b'"prefixItems"' in text or _NEWER_DRAFT.search(text)) and _OLDER_KEYWORD.search(text):
        return True
    if not (references := _REFERENCE.findall(source.key)):
        return False
    has_inner_definitions = text.count(b'"$defs":') + text.count(b'"definitions":') > 1
    return has_inner_definitions or not all(
        _plainly_resolves(reference, source.document) for reference in set(references)
    )


def _plainly_resolves(reference: bytes, document: Any) -> bool:
    start, *keys = reference.decode("latin-1").split("/")
    for key in keys:
        document = document.get(key) if type(document) is dict else None
    return start == "#" and document is not None
