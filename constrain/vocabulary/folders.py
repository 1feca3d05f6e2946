"""The files of a model's folder: its `tokenizer.json`, and the configuration that names its EOS."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from constrain.errors import UnsupportedTokenizer

_TOKENIZER = "tokenizer.json"


def tokenizer_file(path: Path) -> Path:
    return path / _TOKENIZER if path.is_dir() else path


def load_backend(path: Path) -> Any:
    from tokenizers import Tokenizer

    if not path.is_file():
        raise UnsupportedTokenizer(
            f"there is no file {path}; for a model's name, pass AutoTokenizer.from_pretrained(name)"
        )
    try:
        return Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises no narrower type
        raise UnsupportedTokenizer(f"{path} is not a tokenizer.json: {error}") from error


def configured_eos(path: Path, backend: Any, special: Collection[int]) -> list[int]:
    """The tokenizer's EOS and the ids that its model stops on, by the files beside `path`."""
    if path.name != _TOKENIZER:  # a renamed file need not belong to its neighbours
        return []
    own = _named_token(path.with_name("tokenizer_config.json"), backend) or _named_token(
        path.with_name("special_tokens_map.json"), backend
    )
    # A model's configuration often keeps the default of its class, which is then some text token.
    stops = _ids(path.with_name("generation_config.json"), backend) or [
        token for token in _ids(path.with_name("config.json"), backend) if token in special
    ]
    return list(dict.fromkeys(own + stops))


def _named_token(path: Path, backend: Any) -> list[int]:
    match _fields(path).get("eos_token"):
        case None | "":
            return []
        case str(name) | {"content": str(name)} if backend.token_to_id(name) is not None:
            return [backend.token_to_id(name)]
        case other:
            raise _refusal(path, f"its eos_token {other!r:.80} is not a token")


def _ids(path: Path, backend: Any) -> list[int]:
    match _fields(path):
        case {"eos_token_id": int() | list() as given} | {"text_config": {"eos_token_id": given}}:
            listed = given if isinstance(given, list) else [given]
        case _:
            return []
    # The library takes only 32-bit ids.
    numbers = (token for token in listed if type(token) is int and 0 <= token < 2**32)
    return [token for token in numbers if backend.id_to_token(token) is not None]


def _fields(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, RecursionError) as error:
        raise _refusal(path, str(error)) from error
    if not isinstance(fields, dict):
        raise _refusal(path, "it is not a JSON object")
    return fields


def _refusal(path: Path, reason: str) -> UnsupportedTokenizer:
    return UnsupportedTokenizer(f"cannot find the EOS in {path}: {reason}; name one with eos=[id]")
