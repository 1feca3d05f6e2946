"""A model that wants one flat JSON object, and goes on with it wherever the masks have left it."""

import torch
import transformers
from transformers.modeling_outputs import CausalLMOutputWithPast

from tests.support.answer_models import small_model, small_tokenizer


class ScriptedModel(transformers.LlamaForCausalLM):
    """Its prompts end in a newline.

    It prefers the next token of its text, and then its characters in turn.
    """

    def __init__(self, text):
        super().__init__(small_model().config)
        self.members = text.split(",")
        self.generation_config.use_cache = False
        self.eval()

    def forward(self, input_ids, attention_mask=None, **options):
        source = small_tokenizer()
        logits = torch.full((*input_ids.shape, len(source)), -60.0)
        for row, tokens in enumerate(input_ids.tolist()):
            written = source.decode(tokens, skip_special_tokens=True).partition("\n")[2]
            text = self._rest(written)
            rest = [source.encode(one)[0] for one in text]
            rest = list(dict.fromkeys([*source.encode(text)[:1], *rest]))
            for rank, token in enumerate([*rest, source.eos_token_id]):
                logits[row, -1, token] = max(-5.0 * rank, -50 - rank / 99)
        return CausalLMOutputWithPast(logits=logits)

    def _rest(self, written):
        *done, begun = written.split(",")
        if len(done) >= len(self.members):
            return "}"
        member, place = self.members[len(done)], 0
        for character in begun:
            place = member.find(character, place) + 1 or place
        return ",".join([member[place:], *self.members[len(done) + 1 :]])
