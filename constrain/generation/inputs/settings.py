"""Read the options of `model.generate` as transformers will, and refuse those that cannot work."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import torch
from transformers import Cache, GenerationConfig, StoppingCriteriaList, StopStringCriteria

from constrain.errors import LimitExceeded
from constrain.generation.inputs.facts import context_size, decoder_context, is_whisper
from constrain.generation.inputs.faults import AboutPrompt

# transformers' own default, 20, is too few for most documents.
DEFAULT_MAX_NEW_TOKENS = 1024

_INPUTS = ("inputs", "input_ids", "inputs_embeds", "attention_mask")
_REMOTE = "its decoding loop is remote code, which may ignore the masks"
_REFUSED = {
    "custom_generate": "its decoding loop may ignore the masks",
    "token_healing": "it rewrites the end of the prompt outside the masks",
    "dola_layers": _REMOTE,
    "constraints": _REMOTE,
    "force_words_ids": _REMOTE,
}
_ASSISTANTS = ("assistant_model", "prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp")
_CALLBACKS = ("logits_processor", "stopping_criteria", "prefix_allowed_tokens_fn")
_PER_BATCH = ("streamer", *_CALLBACKS)
_BY_COLUMN = ("watermarking_config", *_CALLBACKS)
_EVERY_SETTING = GenerationConfig()  # type: ignore[no-untyped-call]


class GenerationOptions:
    """The caller's options over the model's generation config. Neither is changed."""

    def __init__(self, model: Any, options: Mapping[str, Any]) -> None:
        self._model = model
        self.options = dict(options)
        # transformers deprecates a config beside keyword options, and some are always added.
        if (config := self.options.pop("generation_config", None)) is not None:
            for name, value in vars(config).items():
                if value is not None and name[0] != "_" and name != "transformers_version":
                    self.options.setdefault(name, value)
        if self.options.get("penalty_alpha"):
            self.options.setdefault("do_sample", False)  # or a chat model's default would win
        self._refuse_unworkable()

    def __getitem__(self, name: str) -> Any:
        return self.options.get(name, getattr(self._model.generation_config, name, None))

    def _refuse_unworkable(self) -> None:
        for name in _INPUTS:
            if name in self.options:
                raise TypeError(f"{name} comes from the prompts; use LogitsProcessor to set it")
        for name, reason in _REFUSED.items():
            if self[name]:
                raise ValueError(f"{name} cannot be used with a schema: {reason}")
        if (self["num_beam_groups"] or 1) > 1:
            raise ValueError(f"num_beam_groups cannot be used with a schema: {_REMOTE}")
        if str(self["cache_implementation"]).startswith("paged"):
            raise ValueError(
                "cache_implementation='paged' cannot be used with a schema: "
                "continuous batching ignores logits processors"
            )
        for name in ("max_new_tokens", "max_length"):
            value = self[name]
            if value is not None and (not isinstance(value, Integral) or int(value) < 0):
                raise ValueError(f"{name} must be a whole number of tokens, not {value!r}")

    @property
    def uses_beams(self) -> bool:
        return bool((self["num_beams"] or 1) > 1)

    @property
    def is_contrastive(self) -> bool:
        return (
            not self.uses_beams
            and not self["do_sample"]
            and (self["penalty_alpha"] or 0) > 0
            and (self["top_k"] is None or self["top_k"] > 1)
        )

    @property
    def is_assisted(self) -> bool:
        return not self.uses_beams and any(self[name] not in (None, False) for name in _ASSISTANTS)

    @property
    def is_tied_to_batch(self) -> bool:
        """Whether some option counts on all the prompts being the rows of one batch."""
        return any(self[name] for name in _PER_BATCH) or self.has_input_for_each_prompt

    @property
    def has_input_for_each_prompt(self) -> bool:
        """Whether the model is given such things as a decoder's prompts, adapters or a cache."""
        return any(
            isinstance(value, list | tuple | Mapping | Cache)
            or (isinstance(value, torch.Tensor) and value.ndim > 0)
            for name, value in self.options.items()
            if name not in _CALLBACKS and not hasattr(_EVERY_SETTING, name)
        )

    def suits_own_loop(self, prompts: int) -> bool:
        """Whether it is plain greedy search or sampling, in which rows need not keep in step."""
        rows = prompts * (self["num_return_sequences"] or 1)
        is_compiled = "static" in str(self["cache_implementation"]) or any(
            getattr(value, "is_compileable", False) for value in self.options.values()
        )
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        needs_columns = any(self[name] for name in _BY_COLUMN) or (self["guidance_scale"] or 1) != 1
        return not (
            self.uses_beams
            or self.is_contrastive
            or self.is_assisted
            or is_compiled
            or (is_distributed if self["synced_gpus"] is None else self["synced_gpus"])
            or (needs_columns and rows > 1)
        )

    def for_transformers(
        self, tokenizer: Any, eos: list[int], *, is_masked: bool
    ) -> dict[str, Any]:
        """The options, made fit for a loop that masks. The limit and the mask are still to add."""
        criteria = StoppingCriteriaList(self["stopping_criteria"] or ())
        if self["stop_strings"]:  # transformers gives no tokenizer to a loop of ours
            criteria.append(StopStringCriteria(tokenizer, self["stop_strings"]))
        options = self.options | {
            "stopping_criteria": criteria,
            "stop_strings": None,
            "max_length": None,
            "eos_token_id": eos,
            "pad_token_id": eos[0],  # so that padding can never be read as text
        }
        if is_whisper(self._model) and is_masked:
            # It bans most punctuation by default, quotes and braces among it.
            options = {"suppress_tokens": None, "begin_suppress_tokens": None} | options
        return options

    def token_limits(self, prompt_lengths: Sequence[int]) -> list[int]:
        """How many tokens each prompt may generate."""
        config = self._model.config
        context = decoder_context(self._model)
        if config.is_encoder_decoder:
            _check_fit(prompt_lengths, context_size(getattr(config, "encoder", config)), spare=0)
            starts = [self.decoder_prompt_length] * len(prompt_lengths)
        else:
            starts = list(prompt_lengths)
        _check_fit(starts, context, spare=1)
        wanted = self._wanted_tokens(max(starts))
        return [wanted if context is None else min(wanted, context - start) for start in starts]

    def _wanted_tokens(self, padded_length: int) -> int:
        # The caller's limit, of either kind, comes before the model's.
        for source in (self.options, vars(self._model.generation_config)):
            if source.get("max_new_tokens") is not None:
                return int(source["max_new_tokens"])
            if (max_length := source.get("max_length")) is not None:
                if max_length <= padded_length:
                    raise LimitExceeded(
                        f"max_length is {max_length}, but the prompt alone has {padded_length} "
                        "tokens; set max_new_tokens instead"
                    )
                return int(max_length) - padded_length
        return DEFAULT_MAX_NEW_TOKENS

    @property
    def decoder_prompt_length(self) -> int:
        given = self.options.get("decoder_input_ids")
        if given is None:
            return 4 if is_whisper(self._model) else 1  # start, language, task, no timestamps
        start = self["decoder_start_token_id"]
        start = self["bos_token_id"] if start is None else start
        return int(given.shape[1]) + bool((given[:, 0].cpu() != torch.as_tensor(start)).all())


def _check_fit(lengths: Sequence[int], context: int | None, *, spare: int) -> None:
    for index, length in enumerate(lengths):
        if context is not None and length + spare > context:
            raise LimitExceeded(
                AboutPrompt(
                    index,
                    f" has {length} tokens, which leaves no room for an answer in the "
                    f"model's context of {context}",
                )
            )
