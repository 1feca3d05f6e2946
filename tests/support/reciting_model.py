"""A model that wants one text, with a tokenizer that has a chat template's markers as tokens."""

import copy

import torch
import transformers
from transformers.modeling_outputs import CausalLMOutputWithPast

from constrain.replies.calls.probes import MARKER
from tests.support.answer_models import small_model, small_tokenizer


def tokenizer_with(template, *, special):
    """Without `special`, markers take a token for each byte."""
    source = copy.deepcopy(small_tokenizer())
    source.chat_template, source.bos_token = template, "</s>"
    markers = {one for one in MARKER.findall(template) if not set(one) & set("{}'\"")}
    source.add_tokens(sorted(markers) if special else [], special_tokens=True)
    return source


class RecitingModel(transformers.LlamaForCausalLM):
    """It runs one row. Its prompt has the word "How", and is the shortest since `recite`.

    Where the masks have cut its text short, it goes on from the first place that fits again.
    """

    def __init__(self, source):
        config = copy.copy(small_model().config)
        config.vocab_size, config.max_position_embeddings = len(source), 20_000
        super().__init__(config)
        self.generation_config.use_cache = False
        self.source = source
        self.recite("")
        self.eval()

    def recite(self, text):
        self.text, self.start = text, None
        return self

    def forward(self, input_ids, attention_mask=None, **options):
        logits = torch.full((len(input_ids), 1, len(self.source)), -30.0)
        if "How" not in self.source.decode(input_ids[0]):  # It is one of the probes of a model.
            return CausalLMOutputWithPast(logits=logits.expand(-1, input_ids.shape[1], -1))
        self.start = min(self.start or input_ids.shape[1], input_ids.shape[1])
        tokens, place = self.source.encode(self.text), 0
        for token in input_ids[0, self.start :].tolist():
            place = tokens.index(token, place) + 1 if token in tokens[place:] else place
        rest = tokens[place:] or [self.source.eos_token_id]
        for rank, token in reversed(list(enumerate(dict.fromkeys(rest)))):
            logits[0, 0, token] = -5.0 * min(rank, 1) - rank / 99
        return CausalLMOutputWithPast(logits=logits)
