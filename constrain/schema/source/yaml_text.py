"""YAML with the plain scalars of version 1.2, which are JSON's.

PyYAML follows 1.1, where `enum: [yes, no]` is two booleans, `2024-01-01` a date and `1e3` a string.
"""

import re
from typing import Any

import yaml

from constrain.errors import InvalidSchema


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f"the key {key.value!r:.80} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node

    def construct_scalar(self, node: Any) -> str:
        # PyYAML leaves the two escapes of a surrogate pair apart.
        halves = str(super().construct_scalar(node)).encode("utf-16-le", "surrogatepass")
        return halves.decode("utf-16-le", "surrogatepass")

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # Merges keep their repeated keys, which could double at each level.
        node.value = list({id(pair[0]): pair for pair in node.value}.values())


_SCALARS = {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]+",
    "float": r"[-+]?(?:(?:\.[0-9]+|[0-9]+\.[0-9]*)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)",
    "merge": "<<",
}
_Loader.yaml_implicit_resolvers[None] = [
    (f"tag:yaml.org,2002:{name}", re.compile(rf"(?:{pattern})\Z"))
    for name, pattern in _SCALARS.items()
]


def parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark):
            reason = f"{error.problem} at line {mark.line + 1}, column {mark.column + 1}"
        raise InvalidSchema(f"the schema is not YAML: {reason}") from None
