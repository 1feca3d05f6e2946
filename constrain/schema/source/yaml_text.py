"""YAML as JSON's values: the plain scalars of version 1.2, and keys that stay as they are written.

Only PyYAML's parser is used. Its constructor follows 1.1, where `enum: [yes, no]` is two booleans
and `1e3` a string, and its work has no bound. libyaml refuses the surrogate pairs that JSON writes.
"""

import re
from collections.abc import Callable
from typing import Any, NoReturn

import yaml

from constrain.errors import InvalidSchema
from constrain.schema.source.bulk import Budget

# PyYAML scans in Python, with several calls for each character and many for each node.
_WORK_PER_CHARACTER, _WORK_PER_NODE = 2, 14
_CORE_TAG = "tag:yaml.org,2002:"
_SCALARS: list[tuple[str, re.Pattern[str], Callable[[str], Any]]] = [
    ("null", re.compile("~|null|Null|NULL|"), lambda _: None),
    ("bool", re.compile("true|True|TRUE|false|False|FALSE"), lambda text: text[0] in "tT"),
    ("int", re.compile("[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]+"), lambda text: int(text, 0)),
    # Digits with a leading zero are text, such as a postal code.
    (
        "float",
        re.compile(r"[-+]?(?!0[0-9]+\Z)(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?"),
        float,
    ),
    (
        "float",
        re.compile(r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"),
        lambda text: float(text.replace(".", "")),
    ),
]
_FOREIGN_COMMENT = re.compile(r"(?:^|\s)(?://|/\*)(?:\s|$)")


def parse_yaml(text: str, budget: Budget) -> Any:
    budget.work.charge(_WORK_PER_CHARACTER * len(text))
    try:
        parser = yaml.BaseLoader(text)
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InvalidSchema(f"the schema is not YAML: a control character at line {line}") from None
    try:
        return _Builder(parser, text, budget).document()
    except yaml.MarkedYAMLError as error:
        _refuse(", ".join(filter(None, (error.context, error.problem))), error.problem_mark)
    except (OverflowError, ValueError):
        _refuse("an escape or a number is out of range", parser.get_mark())


def _refuse(problem: str, mark: Any) -> NoReturn:
    place = f"line {mark.line + 1}, column {mark.column + 1}"
    raise InvalidSchema(f"the schema is not YAML: {problem} at {place}") from None


class _Builder:
    def __init__(self, parser: Any, text: str, budget: Budget) -> None:
        self._parser = parser
        self._text = text
        self._budget = budget
        self._anchors: dict[str, tuple[Any, Any]] = {}

    def document(self) -> Any:
        """The one document that is not empty."""
        found = None
        while not isinstance(event := self._parser.get_event(), yaml.StreamEndEvent):
            if (
                isinstance(event, yaml.DocumentStartEvent)
                and (value := self._node()[1]) is not None
            ):
                if found is not None:
                    _refuse("a file holds one schema, but a second begins", event.start_mark)
                found = value
        return found

    def _node(self, flow_depth: int = 0) -> tuple[Any, Any]:
        """The next node's first event, and its value."""
        # The scanner looks at every open bracket for each token.
        self._budget.work.charge(_WORK_PER_NODE + flow_depth)
        event = self._parser.get_event()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                _refuse(f"no finished anchor is named {event.anchor!r:.80}", event.start_mark)
            return self._anchors[event.anchor]
        if isinstance(event, yaml.ScalarEvent):
            mark: Any = event.start_mark
            ends_line = self._parser.peek_event().start_mark.line > mark.line
            if (
                flow_depth
                and ends_line
                and not event.style
                and _FOREIGN_COMMENT.search(event.value)
            ):
                _refuse("a comment begins with #; quote this if it is text", event.start_mark)
            value = _scalar(event)
        else:
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            if event.tag not in (None, "!", _CORE_TAG + ("map" if is_mapping else "seq")):
                _refuse_tag(event)
            read = self._mapping if is_mapping else self._sequence
            value = read(flow_depth + bool(event.flow_style))
            self._parser.get_event()
        if event.anchor:
            self._anchors[event.anchor] = event, value
        return event, value

    def _sequence(self, flow_depth: int) -> Any:
        items = []
        while not self._parser.check_event(yaml.SequenceEndEvent):
            items.append(self._node(flow_depth)[1])
        return items

    def _mapping(self, flow_depth: int) -> Any:
        merged: dict[str, Any] = {}
        members: dict[str, Any] = {}
        while not self._parser.check_event(yaml.MappingEndEvent):
            written = self._parser.peek_event()
            key = self._node(flow_depth)[0]
            name, mark = _key(key), written.start_mark
            gap = self._text[written.end_mark.index : self._parser.peek_event().start_mark.index]
            if flow_depth and ":" not in gap:
                advice = "put a space after a colon, and quote text that has a comma"
                _refuse(f"{name!r:.80} is a key without a value ({advice})", mark)
            value = self._node(flow_depth)[1]
            if name == "<<" and not key.style:
                self._merge(value, merged, mark)
            elif name in members:
                _refuse(f"the key {name!r:.80} is given twice", mark)
            else:
                members[name] = value
        return merged | members

    def _merge(self, sources: Any, merged: dict[str, Any], mark: Any) -> None:
        for source in sources if isinstance(sources, list) else [sources]:
            if not isinstance(source, dict):
                _refuse("<< takes a mapping or a list of them", mark)
            self._budget.work.charge(1 + len(source))
            for name, value in source.items():
                merged.setdefault(name, value)


def _key(event: Any) -> str:
    if not isinstance(event, yaml.ScalarEvent):
        _refuse("a key is text, not a list or a mapping", event.start_mark)
    if not event.style and event.value.startswith(("//", "/* ")):
        _refuse("a comment begins with #; quote this if it is a key", event.start_mark)
    if not event.style and event.value[:1].isspace():
        _refuse(f"{event.value[0]!r} does not indent; use plain spaces", event.start_mark)
    return str(event.value)


def _scalar(event: Any) -> Any:
    if event.style == '"':
        # PyYAML leaves the two escapes of a surrogate pair apart.
        halves = event.value.encode("utf-16-le", "surrogatepass")
        event.value = halves.decode("utf-16-le", "surrogatepass")
    if event.tag in ("!", _CORE_TAG + "str") or (event.style and not event.tag):
        return event.value
    for kind, pattern, convert in _SCALARS:
        if event.tag in (None, _CORE_TAG + kind) and pattern.fullmatch(event.value):
            return convert(event.value)
    return _refuse_tag(event) if event.tag else event.value


def _refuse_tag(event: Any) -> NoReturn:
    tag = event.tag.replace(_CORE_TAG, "!!")
    _refuse(f"the tag {tag:.80} makes no JSON value of what follows it", event.start_mark)
