"""Plain torch for the kernels with which SGLang verifies drafts. Each must be a chain."""

import copy

import torch


def assign_extend_cache_locs_cpu(rows, table, starts, ends, places, _):
    found = torch.cat(
        [table[row, start:end] for row, start, end in zip(rows, starts, ends, strict=True)]
    )
    places[: len(found)] = found


def assign_req_to_token_pool_cpu(rows, table, starts, ends, places, _):
    counts = (ends - starts).tolist()
    for row, start, own in zip(rows, starts, places[: sum(counts)].split(counts), strict=True):
        table[row, start : start + len(own)] = own


def fill_accept_out_cache_loc_cpu(accepted, places, accepted_places):
    found = places[accepted[accepted >= 0].long()]
    accepted_places[: len(found)] = found


def reconstruct_indices_from_tree_mask(
    mask, lengths, positions, indices, children, siblings, count, width
):
    assert (mask.view(count, width, width) == torch.ones(width, width).tril()).all()
    steps = torch.arange(width)
    positions[:] = (lengths[:, None] + steps).flatten()
    indices[:] = torch.arange(count * width).view(count, width)
    children[:], siblings[:] = torch.where(steps + 1 < width, steps + 1, -1), -1


def verify_tree_greedy_cpu(
    *, predicts, accept_index, accept_token_num, candidates, retrive_index, target_predict, **_
):
    for row, (draft, picks, places) in enumerate(
        zip(candidates, target_predict, retrive_index, strict=True)
    ):
        count = int((draft[1:] == picks[:-1]).cumprod(0).sum())
        accept_token_num[row] = count
        accept_index[row, : count + 1] = places[: count + 1]
        predicts[places[: count + 1]] = picks[: count + 1].to(predicts.dtype)


KERNELS = (
    assign_extend_cache_locs_cpu,
    assign_req_to_token_pool_cpu,
    fill_accept_out_cache_loc_cpu,
    reconstruct_indices_from_tree_mask,
    verify_tree_greedy_cpu,
)


def teach_attention(backend):
    """The plain backend does not verify drafts, but a chain is only more of a prompt."""
    extend = backend.forward_extend

    def forward_extend(self, q, k, v, layer, batch, *arguments, **options):
        if batch.forward_mode.is_target_verify():
            batch, width = copy.copy(batch), batch.spec_info.draft_token_num
            batch.extend_prefix_lens = batch.seq_lens
            batch.extend_seq_lens = torch.full_like(batch.seq_lens, width)
            batch.seq_lens = batch.seq_lens + width
        return extend(self, q, k, v, layer, batch, *arguments, **options)

    backend.forward_extend = forward_extend
