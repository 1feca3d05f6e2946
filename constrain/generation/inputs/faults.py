"""What an error or a warning says of one prompt."""

from typing import Self


class AboutPrompt(str):
    """A message that knows its prompt, for a caller who counts prompts in another way."""

    prompt_index: int
    _rest: str
    _lead: str

    def __new__(cls, prompt_index: int, rest: str, lead: str = "") -> Self:
        message = super().__new__(cls, f"{lead}prompt {prompt_index}{rest}")
        message.prompt_index, message._rest, message._lead = prompt_index, rest, lead
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[int, str, str]]:
        return type(self), (self.prompt_index, self._rest, self._lead)

    def calling_it(self, name: str) -> str:
        return f"{self._lead}{name}{self._rest}"
