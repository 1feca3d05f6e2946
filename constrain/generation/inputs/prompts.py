"""Turn prompts into a model's inputs, without changing the tokenizer's settings."""

import copy
import threading
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedTokenizerBase

from constrain.errors import LimitExceeded
from constrain.generation.inputs import media
from constrain.generation.inputs.faults import AboutPrompt
from constrain.replies.calls.formats import FORMATS, CallFormat
from constrain.replies.chats.chats import Chat, fit_chat
from constrain.replies.chats.messages import check_message, media_kind
from constrain.support.forking import after_fork

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages

# Tokenizers written in Python make no promise about threads, and MeCab's reuses one lattice.
# Processors call their tokenizer, which rewrites its settings.
_tokenizer_lock = threading.Lock()
# These say how the prompt is returned, and not what it holds.
_NOT_FOR_TEMPLATES = ("tokenize", "return_dict", "return_tensors", "padding", "truncation")


def _renew_lock() -> None:
    global _tokenizer_lock
    _tokenizer_lock = threading.Lock()


after_fork(_renew_lock)


@dataclass(frozen=True)
class Encoded:
    """One prompt. `features` is what a processor made of its media, in a batch of one."""

    tokens: list[int]
    features: Mapping[str, Any] = field(default_factory=dict)

    def is_aligned(self, value: Any) -> bool:
        """Whether a feature has an entry for each token."""
        is_integral = isinstance(value, torch.Tensor) and not value.is_floating_point()
        return is_integral and value.shape[:2] == (1, len(self.tokens))

    def followed_by(self, tokens: Sequence[int]) -> "Encoded":
        """They are text, so a feature for each token goes on as it ends."""
        features = {
            name: torch.cat([value, *[value[:, -1:]] * len(tokens)], dim=1)
            if self.is_aligned(value)
            else value
            for name, value in self.features.items()
        }
        return Encoded([*self.tokens, *tokens], features)

    @property
    def form(self) -> Hashable:
        """Prompts of one form can be stacked into a batch."""
        return tuple(
            (name, value.shape[1 + self.is_aligned(value) :])
            if isinstance(value, torch.Tensor)
            else id(self)
            for name, value in self.features.items()
        )


class Offer(NamedTuple):
    """The tools that a chat shows, and how calls are written if its template cannot."""

    tools: Sequence[Mapping[str, Any]] = ()
    call_format: CallFormat = FORMATS["hermes"]


def list_prompts(prompts: Any, preprocessor: Any = None, fetch_urls: bool = False) -> list[Prompt]:
    """With a processor, messages may hold media, and an image or a recording is a message too."""
    given = enumerate(split_prompts(prompts, preprocessor))
    return [checked_prompt(prompt, index, preprocessor, fetch_urls) for index, prompt in given]


def split_prompts(prompts: Any, preprocessor: Any) -> Sequence[Any]:
    """Each prompt as it was given. Those that may hold media are not yet loaded or checked."""
    processor = preprocessor if media.is_processor(preprocessor) else None
    if isinstance(prompts, str) or _is_chat(prompts) or media.bare_part(processor, prompts):
        prompts = [prompts]
    if not isinstance(prompts, Sequence):
        raise TypeError(
            "prompts must be a string, a list of chat messages or a list of either, "
            f"not {type(prompts).__name__}"
        )
    for index, prompt in enumerate(prompts) if processor is None else ():
        checked_prompt(prompt, index, None)
    return prompts


def checked_prompt(prompt: Any, index: int, preprocessor: Any, fetch_urls: bool = False) -> Prompt:
    """The prompt with its media loaded. `index` is for the errors."""
    processor = preprocessor if media.is_processor(preprocessor) else None
    if part := media.bare_part(processor, prompt):
        if processor is None:
            raise TypeError(
                AboutPrompt(
                    index,
                    f" is a {type(prompt).__name__}, not text; for images and audio, "
                    "pass the model's processor in place of its tokenizer",
                )
            )
        prompt = [{"role": "user", "content": [part]}]
    if isinstance(prompt, str):
        return prompt
    if not _is_chat(prompt):
        raise TypeError(AboutPrompt(index, " is neither a string nor a list of chat messages"))
    messages = []
    for number, message in enumerate(prompt):
        if not isinstance(message.get("role"), str):
            raise ValueError(AboutPrompt(index, " has a chat message without a role"))
        has_media = bool(media.media_parts([message]))
        try:
            if has_media and processor is not None:
                words = [part for part in message["content"] if not media_kind(part)]
                check_message({**message, "content": words})
                message = media.in_processor_form(processor, message, fetch_urls)
            else:
                check_message(message)
        except ValueError as error:
            hint = "; media need the model's processor" if has_media and not processor else ""
            raise ValueError(AboutPrompt(index, f", message {number}: {error}{hint}")) from None
        messages.append(message)
    return messages


def _is_chat(prompt: object) -> bool:
    return (
        isinstance(prompt, Sequence)
        and len(prompt) > 0
        and all(isinstance(each, Mapping) and "sampling_rate" not in each for each in prompt)
    )


def runs_on(prompt: Prompt, preprocessor: Any, template_options: Mapping[str, Any]) -> bool:
    """Whether the output carries on from a word, and so is likely to begin with a space."""
    if isinstance(prompt, str):
        return not prompt[-1:].isspace()
    return bool(template_options.get("continue_final_message")) or not _has_template(preprocessor)


def default_source(prompt: Any) -> str | None:
    """The text of the user's last message, or the prompt itself. It need not have been checked."""
    if not _is_chat(prompt):
        return prompt if isinstance(prompt, str) else None
    content = next((one.get("content") for one in prompt[::-1] if one.get("role") == "user"), None)
    if not isinstance(content, list | tuple):
        return content if isinstance(content, str) else None
    texts = [part.get("text") for part in content if isinstance(part, Mapping)]
    texts = [text for text in texts if isinstance(text, str)]
    return "\n".join(map(str, texts)) if texts else None


def _has_template(preprocessor: Any) -> bool:
    return not media.is_processor(preprocessor) or bool(preprocessor.chat_template)


def with_description(prompt: Prompt, description: str, tokenizer: Any) -> Prompt:
    """A chat gets it at the end of the user's last message. A string has to keep its end."""
    if isinstance(prompt, str):
        bos = tokenizer.bos_token if prompt.startswith(tokenizer.bos_token or "\0") else ""
        text = prompt.removeprefix(bos)
        if text.startswith(tuple(tokenizer.all_special_tokens)):
            raise ValueError(
                "describe=True cannot add to a prompt that has been through a chat template; "
                "pass its messages"
            )
        return f"{bos}{description}\n\n{text}"
    messages = list(prompt)
    users = [index for index, message in enumerate(messages) if message["role"] == "user"]
    if not users:
        return [{"role": "system", "content": description}, *messages]
    content = messages[users[-1]]["content"]
    if isinstance(content, str):
        content = f"{content}\n\n{description}"
    else:
        content = [*content, {"type": "text", "text": f"\n\n{description}"}]
    messages[users[-1]] = {**messages[users[-1]], "content": content}
    return messages


def encode_prompts(
    preprocessor: Any,
    prompts: Sequence[Prompt],
    template_options: Mapping[str, Any] = {},
    offers: Sequence[Offer | None] = (),
    first_index: int = 0,
) -> list[Encoded]:
    tokenizer = media.tokenizer_of(preprocessor)
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(
            f"generate needs a transformers tokenizer or processor, not {type(tokenizer).__name__}"
            "; with another kind, encode the prompts yourself and use LogitsProcessor"
        )
    if refused := [name for name in _NOT_FOR_TEMPLATES if name in template_options]:
        raise ValueError(f"chat_template_kwargs cannot hold {refused[0]!r}")
    continues = template_options.get("continue_final_message")
    options = {"add_generation_prompt": not continues, **template_options}
    encoded = []
    for index, (prompt, given) in enumerate(zip_longest(prompts, offers), first_index):
        # Tools that the caller gives the template are passed as they are.
        offer = Offer() if given is None or "tools" in options else given
        try:
            if not isinstance(prompt, str) and media.media_parts(prompt):
                encoded.append(_encode_media(preprocessor, prompt, options, offer))
                continue
            tokens = _encode(preprocessor, prompt, options, offer)
        except UnicodeEncodeError as error:
            raise ValueError(
                AboutPrompt(index, " has a lone surrogate, which is not text")
            ) from error
        except (LimitExceeded, ValueError) as error:
            kind = LimitExceeded if isinstance(error, LimitExceeded) else ValueError
            raise kind(AboutPrompt(index, f": {error}")) from error
        if not tokens and tokenizer.bos_token_id is None:
            raise ValueError(AboutPrompt(index, " is empty, and the tokenizer has no BOS token"))
        encoded.append(Encoded(tokens or [tokenizer.bos_token_id]))
    return encoded


def _encode_media(
    processor: Any, messages: Messages, options: Mapping[str, Any], offer: Offer
) -> Encoded:
    with _tokenizer_lock:
        if _has_template(processor):
            chat = _fitted(processor, messages, options, offer)
            inputs = processor.apply_chat_template(
                chat.messages,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **_with_tools(options, chat),
            )
        else:
            inputs = media.features_without_template(processor, messages)
    features = dict(inputs)
    if "input_ids" not in features:
        return Encoded([], features)
    features.pop("attention_mask", None)
    return Encoded(features.pop("input_ids")[0].tolist(), features)


def _encode(
    preprocessor: Any, prompt: Prompt, options: Mapping[str, Any], offer: Offer
) -> list[int]:
    tokenizer = media.tokenizer_of(preprocessor)
    templater = preprocessor if _has_template(preprocessor) else tokenizer
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if isinstance(prompt, str):
        # A prompt that was put through a template by hand has its BOS already.
        text = prompt
        add_special_tokens = not (tokenizer.bos_token and text.startswith(tokenizer.bos_token))
    elif backend is None and templater is tokenizer:
        with _tokenizer_lock:
            return _template_tokens(tokenizer, options, _fitted(tokenizer, prompt, options, offer))
    else:
        text = _render(templater, options, _fitted(templater, prompt, options, offer))
        # A processor's template leaves the BOS to the tokenizer, unless it writes one.
        add_special_tokens = templater is not tokenizer and not (
            tokenizer.bos_token and text.startswith(tokenizer.bos_token)
        )
    return plain_tokens(tokenizer, text, add_special_tokens)


def plain_tokens(tokenizer: Any, text: str, add_special_tokens: bool = False) -> list[int]:
    backend = getattr(tokenizer, "backend_tokenizer", None)
    text.encode()  # the tokenizers' own complaint about a lone surrogate does not name it
    if backend is None:
        with _tokenizer_lock:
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


def _fitted(templater: Any, messages: Messages, options: Mapping[str, Any], offer: Offer) -> Chat:
    chat = Chat(list(messages), offer.tools)
    return fit_chat(chat, partial(_render, templater, options), offer.call_format)


def _with_tools(options: Mapping[str, Any], chat: Chat) -> Mapping[str, Any]:
    return {**options, "tools": list(chat.tools)} if chat.tools else options


def _render(templater: Any, options: Mapping[str, Any], chat: Chat) -> str:
    if type(templater).__name__ == "MistralCommonBackend":  # it warns whenever it is asked for text
        return str(templater.decode(_template_tokens(templater, options, chat)))
    return str(
        templater.apply_chat_template(chat.messages, tokenize=False, **_with_tools(options, chat))
    )


def _template_tokens(tokenizer: Any, options: Mapping[str, Any], chat: Chat) -> list[int]:
    return list(
        tokenizer.apply_chat_template(
            chat.messages, return_dict=False, **_with_tools(options, chat)
        )
    )


def decoded(tokenizer: Any, tokens: Sequence[int]) -> str:
    """With its special tokens."""
    with _tokenizer_lock:
        return str(tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))


def stack_prompts(prompts: Sequence[Encoded], model: Any, padding: int) -> dict[str, Any]:
    """The inputs of `model.generate`, for prompts of one form."""
    side = "right" if model.config.is_encoder_decoder else "left"

    def padded(rows: list[torch.Tensor], value: int = 0) -> torch.Tensor:
        return pad_sequence(rows, batch_first=True, padding_value=value, padding_side=side)

    inputs: dict[str, Any] = {}
    if prompts[0].tokens:
        tokens = [torch.tensor(prompt.tokens) for prompt in prompts]
        inputs["input_ids"] = padded(tokens, padding)
        inputs["attention_mask"] = padded([torch.ones_like(row) for row in tokens])
    for name, first in prompts[0].features.items():
        values = [prompt.features[name] for prompt in prompts]
        if not isinstance(first, torch.Tensor):
            inputs[name] = first
        elif prompts[0].is_aligned(first):
            inputs[name] = padded([value[0] for value in values])
        else:
            inputs[name] = torch.cat(values)
    return {
        name: value.to(model.device, model.dtype if value.is_floating_point() else None)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in inputs.items()
    }
