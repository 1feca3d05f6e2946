"""The spellings in structural tags that only SGLang sends, turned into standard ones."""

import json
from typing import Any

from constrain.integrations.requests.calls import OWN_TYPE

_STRING_KEYWORDS = {"type", "enum", "const", "minLength", "maxLength"}
_WITHOUT_EFFECT = {"$defs", "definitions", "title", "description", "default", "examples"}


def in_standard_form(tag: str) -> str:
    """What is malformed stays as it is, for the compiler to explain."""
    try:
        return json.dumps(_standard(json.loads(tag), ""))
    except (ValueError, TypeError, RecursionError):
        return tag


def _standard(part: Any, holder: str) -> Any:
    if isinstance(part, list):
        return [_standard(one, holder) for one in part]
    if not isinstance(part, dict) or part.get("type") == OWN_TYPE:
        return part
    if holder != "structures" and part.get("type") not in ("json_schema", "qwen_xml_parameter"):
        return {name: _standard(one, name) for name, one in part.items()}
    key = "schema" if holder == "structures" else "json_schema"
    schema = part.get(key)
    if schema is None:
        return part | {key: {}}
    is_bare_string = (
        part.get("style") == "qwen_xml"
        and not part.get("excludes")
        and isinstance(schema, dict)
        and schema.get("type") == "string"
        and schema.keys() <= _STRING_KEYWORDS | _WITHOUT_EFFECT
    )
    return _bare_string(schema) if is_bare_string else part


def _bare_string(schema: dict[str, Any]) -> dict[str, Any]:
    """Kimi K3's format asks in this way for one string, without quotes or escapes."""
    least, most = schema.get("minLength", 0), schema.get("maxLength")
    if "enum" in schema or "const" in schema:
        elements = [
            {"type": "const_string", "value": value}
            for value in schema.get("enum", [schema.get("const")])
            if value == schema.get("const", value)
            and least <= len(value) <= (len(value) if most is None else most)
        ]
        return {"type": "or", "elements": elements}
    # The text ends at the tag's closer, which begins with `<`.
    start = {"type": "regex", "pattern": f"[^<]{{{least}}}"}
    rest = {"type": "any_text", "max_chars": None if most is None else most - least}
    return {"type": "sequence", "elements": [start, rest]}
