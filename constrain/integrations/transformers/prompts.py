"""Turn prompts into padded token ids, without changing the tokenizer's settings."""

import copy
import threading
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from constrain.forking import after_fork
from constrain.framing.chats import Chat, LeftOut, fit_chat
from constrain.framing.messages import check_message

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages

# Tokenizers written in Python make no promise about threads, and MeCab's reuses one lattice.
_python_tokenizer_lock = threading.Lock()


def _renew_lock() -> None:
    global _python_tokenizer_lock
    _python_tokenizer_lock = threading.Lock()


after_fork(_renew_lock)


def list_prompts(prompts: Prompt | Sequence[Prompt]) -> list[Prompt]:
    if isinstance(prompts, str):
        return [prompts]
    if not isinstance(prompts, Sequence):
        raise TypeError(
            "prompts must be a string, a list of chat messages or a list of either, "
            f"not {type(prompts).__name__}"
        )
    listed: list[Any] = [prompts] if _is_chat(prompts) else list(prompts)
    for index, prompt in enumerate(listed):
        if not isinstance(prompt, str) and not _is_chat(prompt):
            raise TypeError(f"prompt {index} is neither a string nor a list of chat messages")
        for number, message in enumerate(() if isinstance(prompt, str) else prompt):
            if not isinstance(message.get("role"), str):
                raise ValueError(f"prompt {index} has a chat message without a role")
            try:
                check_message(message)
            except ValueError as error:
                raise ValueError(f"prompt {index}, message {number}: {error}") from None
    return listed


def _is_chat(prompt: object) -> bool:
    return (
        isinstance(prompt, Sequence)
        and len(prompt) > 0
        and all(isinstance(message, Mapping) for message in prompt)
    )


def encode_prompts(tokenizer: Any, prompts: Sequence[Prompt]) -> list[list[int]]:
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(
            f"generate needs a transformers tokenizer, not {type(tokenizer).__name__}; "
            "with another kind, encode the prompts yourself and use LogitsProcessor"
        )
    encoded = []
    for index, prompt in enumerate(prompts):
        try:
            tokens = _encode(tokenizer, prompt)
        except UnicodeEncodeError as error:
            raise ValueError(f"prompt {index} has a lone surrogate, which is not text") from error
        except LeftOut as error:
            raise ValueError(f"prompt {index}: {error}") from None
        if not tokens and tokenizer.bos_token_id is None:
            raise ValueError(f"prompt {index} is empty, and the tokenizer has no BOS token")
        encoded.append(tokens or [tokenizer.bos_token_id])
    return encoded


def _encode(tokenizer: Any, prompt: Prompt) -> list[int]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if isinstance(prompt, str):
        # A prompt that was put through a template by hand has its BOS already.
        text = prompt
        add_special_tokens = not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
    elif backend is None:
        with _python_tokenizer_lock:
            chat = fit_chat(Chat(list(prompt)), partial(_render, tokenizer))
            return _template_tokens(tokenizer, chat)
    else:
        text = _render(tokenizer, fit_chat(Chat(list(prompt)), partial(_render, tokenizer)))
        add_special_tokens = False
    text.encode()  # the tokenizers' own complaint about a lone surrogate does not name it
    if backend is None:
        with _python_tokenizer_lock:
            return list(tokenizer.encode(text, add_special_tokens=add_special_tokens))
    # Calling the tokenizer would rewrite the padding and truncation of its backend, under any other
    # thread that uses it. So take whatever settings it has, and undo their effect.
    encoding = backend.encode(text, add_special_tokens=add_special_tokens)
    if encoding.overflowing:
        backend = copy.deepcopy(backend)
        backend.no_truncation()
        encoding = backend.encode(text, add_special_tokens=add_special_tokens)
    pairs = zip(encoding.ids, encoding.attention_mask, strict=True)
    return [token for token, is_real in pairs if is_real]


def _render(tokenizer: Any, chat: Chat) -> str:
    if type(tokenizer).__name__ == "MistralCommonBackend":  # it warns whenever it is asked for text
        return str(tokenizer.decode(_template_tokens(tokenizer, chat)))
    return str(
        tokenizer.apply_chat_template(chat.messages, add_generation_prompt=True, tokenize=False)
    )


def _template_tokens(tokenizer: Any, chat: Chat) -> list[int]:
    return list(
        tokenizer.apply_chat_template(chat.messages, add_generation_prompt=True, return_dict=False)
    )


def pad_prompts(
    prompts: Sequence[list[int]], *, padding: int, left: bool, device: torch.device
) -> dict[str, torch.Tensor]:
    length = max(map(len, prompts))
    input_ids = torch.full((len(prompts), length), padding, dtype=torch.long)
    attention_mask = torch.zeros_like(input_ids)
    for row, tokens in enumerate(prompts):
        columns = slice(length - len(tokens), None) if left else slice(len(tokens))
        input_ids[row, columns] = torch.tensor(tokens)
        attention_mask[row, columns] = 1
    return {"input_ids": input_ids.to(device), "attention_mask": attention_mask.to(device)}
