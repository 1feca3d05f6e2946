"""Contrastive search (Su et al., arXiv 2202.06417) that never picks a masked token.

Of the `top_k` likeliest tokens, it takes the one with the best probability less a penalty: the
greatest cosine between its hidden state and that of any earlier token.
"""

from typing import Any

import torch
from torch.nn.functional import normalize
from transformers import Cache

from constrain.generation.models.internals import with_one_more_token, with_rows_repeated


def contrastive_search(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: Any,
    stopping_criteria: Any,
    generation_config: Any,
    top_k: int,
    streamer: Any = None,
    **model_kwargs: Any,
) -> torch.Tensor:
    """A decoding loop for the `custom_generate` option of `model.generate`.

    transformers hands `top_k` over by name, and so does not warn that it goes unused.
    """
    is_encoder_decoder = model.config.is_encoder_decoder
    rows, device = len(input_ids), input_ids.device
    alpha = generation_config.penalty_alpha
    model_kwargs["output_hidden_states"] = True

    def forward(tokens: torch.Tensor, *, first: bool) -> tuple[torch.Tensor, torch.Tensor]:
        inputs = model.prepare_inputs_for_generation(
            tokens,
            next_sequence_length=None if first else 1,
            is_first_iteration=first,
            **model_kwargs,
        )
        outputs = model(**inputs, return_dict=True)
        model_kwargs.update(with_one_more_token(model, outputs, model_kwargs))
        states = outputs.decoder_hidden_states if is_encoder_decoder else outputs.hidden_states
        return (
            outputs.logits[:, -1].to(device, torch.float32),
            normalize(states[-1].to(device, torch.float32), dim=-1),
        )

    attended = model_kwargs.get(
        "decoder_attention_mask" if is_encoder_decoder else "attention_mask"
    )
    logits, context = forward(input_ids, first=True)
    is_padding = (torch.ones_like(input_ids) if attended is None else attended) == 0
    cache = next((value for value in model_kwargs.values() if isinstance(value, Cache)), None)
    if cache is None:
        raise ValueError(f"contrastive search needs a cache, which {type(model).__name__} lacks")

    # From here on the model has a row for each candidate, and the winner's cache is copied to all.
    width = min(top_k, logits.shape[1])
    _, model_kwargs = with_rows_repeated(model, width, None, model_kwargs)
    winners = torch.arange(rows, device=device)
    first_candidates = winners * width
    finished = torch.zeros(rows, dtype=torch.bool, device=device)
    while not finished.all():
        cache.reorder_cache(winners.repeat_interleave(width))  # type: ignore[arg-type]
        scores = logits_processor(input_ids, logits)
        probabilities, candidates = scores.softmax(dim=-1).topk(width)
        logits, states = forward(candidates.view(-1, 1), first=False)
        similarity = states.view(rows, width, -1) @ context.transpose(1, 2)
        penalty = similarity.masked_fill(is_padding[:, None], -1).amax(dim=-1)
        ranking = (1 - alpha) * probabilities - alpha * penalty
        # Where fewer than `top_k` tokens are legal, the other candidates are masked ones.
        winners = first_candidates + ranking.masked_fill(probabilities == 0, -torch.inf).argmax(1)

        tokens = candidates.view(-1)[winners].masked_fill(finished, generation_config.pad_token_id)
        input_ids = torch.cat([input_ids, tokens[:, None]], dim=1)
        logits = logits[winners]
        context = torch.cat([context, states[winners]], dim=1)
        is_padding = torch.cat([is_padding, is_padding.new_zeros(rows, 1)], dim=1)
        finished |= stopping_criteria(input_ids, None)
        if streamer is not None:
            streamer.put(tokens.cpu())
    if streamer is not None:
        streamer.end()
    return input_ids
