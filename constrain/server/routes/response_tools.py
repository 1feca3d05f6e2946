"""The tools of a request of the Responses API, as one flat list of those that a model can call."""

from typing import Any

from constrain.server.errors import ApiError
from constrain.server.routes.base import Fields

_CALLABLE = ("function", "custom")
# No tool can be searched for here, so a deferred one is offered at once. Nothing runs programs.
_HARMLESS = ("cache_control", "defer_loading", "output_schema", "allowed_callers")


def full_name(item: Fields) -> Any:
    """The name by which the model knows a tool, from a call or a choice of it."""
    name, namespace = item.get("name"), item.get("namespace")
    return f"{namespace}.{name}" if namespace and isinstance(name, str) else name


class OfferedTools:
    def __init__(self) -> None:
        self.definitions: list[Any] = []
        """As chat completions have them."""
        self._left_out: dict[str, None] = {}
        self._names: dict[str, Fields] = {}

    def add(self, tools: list[Any], *, may_repeat: bool = False) -> None:
        """With `may_repeat`, a tool that is known already is passed over."""
        for tool in tools:
            match tool:
                case {"type": "namespace", "name": str(), "tools": list(members)}:
                    for member in members:
                        self._add(member, tool, may_repeat)
                case {"type": "namespace"}:
                    raise ApiError("a namespace has a name and a list of tools", param="tools")
                case _:
                    self._add(tool, {}, may_repeat)

    def _add(self, tool: Any, namespace: Fields, may_repeat: bool) -> None:
        kind = tool.get("type") if isinstance(tool, dict) else None
        if kind not in _CALLABLE:
            if isinstance(kind, str) and "name" not in tool:  # Only a built-in tool has no name.
                self._left_out[kind] = None
            else:
                self.definitions.append(tool)  # to be refused
            return
        fields = {key: value for key, value in tool.items() if key not in ("type", *_HARMLESS)}
        if isinstance(tool.get("name"), str):
            own = {"name": tool["name"]} | ({"namespace": namespace["name"]} if namespace else {})
            name = fields["name"] = full_name(own)
            if may_repeat and name in self._names:
                return
            self._names[name] = own
        # The model is shown what a namespace is for just once, since that may be long.
        if namespace.get("description") and namespace["tools"][0] is tool:
            about = f"About all {namespace['name']} tools: {namespace['description']}"
            fields["description"] = f"{tool.get('description') or ''}\n\n{about}".lstrip()
        self.definitions.append({"type": kind, kind: fields})

    def choice(self, choice: Any) -> Any:
        """`tool_choice`, with the model's names and without built-in tools."""
        match choice:
            case {"type": "allowed_tools", "tools": list(listed)}:
                kept = (one for one in listed if not self._is_left_out(one))
                return choice | {"tools": [self._named(one) for one in kept]}
            case _ if self._is_left_out(choice):
                message = f"this server cannot run the built-in tool {choice['type']:.60}"
                raise ApiError(message, param="tool_choice", code="unsupported_parameter")
        return self._named(choice)

    def _is_left_out(self, choice: Any) -> bool:
        return isinstance(choice, dict) and str(choice.get("type")) in self._left_out

    def _named(self, choice: Any) -> Any:
        if not isinstance(choice, dict) or not isinstance(name := full_name(choice), str):
            return choice
        # A choice need not say its namespace where only one has such a tool.
        alike = [full for full, own in self._names.items() if own["name"] == name]
        return choice | {"name": alike[0] if len(alike) == 1 else name}

    def names_of(self, name: str) -> Fields:
        """The `name` of a call, and its `namespace` if it has one."""
        return self._names[name]

    @property
    def warnings(self) -> list[str]:
        return [
            f"this server cannot run the built-in tool {kind:.60}, so the model was not offered it"
            for kind in self._left_out
        ]
