"""vLLM's CPU worker, with plain torch for the kernels that cannot run from its CUDA wheel.

Name it with `--worker-cls vllm_worker.Worker`. The HTTP server, engine core, scheduler, model
runner and model stay vLLM's, and its other Triton kernels run in Triton's interpreter.
"""

import numpy as np
import torch
from vllm import _cpu_ops
from vllm.v1.worker.cpu_worker import CPUWorker
from vllm.v1.worker.gpu.sample import sampler
from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker


def store_keys_and_values(key, value, key_cache, value_cache, slots, *_, **__):
    """Replaces `cpu_attn_reshape_and_cache`. A cache is (block, head, position, feature)."""
    used = slots >= 0
    block_size = key_cache.shape[2]
    place = (slots[used] // block_size, slice(None), slots[used] % block_size)
    key_cache[place] = key[used]
    value_cache[place] = value[used]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, **rest):
    """Replaces `cpu_attention_with_kv_cache`, for causal attention without a window."""
    bounds, (_, heads, block_size, features) = query_start_loc.tolist(), key_cache.shape
    for table, length, start, end in zip(
        rest["block_table"].tolist(), seq_lens.tolist(), bounds, bounds[1:], strict=False
    ):
        if start == end:
            continue
        blocks = table[: -(-length // block_size)]
        keys, values = (
            torch.cat([cache[block] for block in blocks], dim=1)[:, :length].float()
            for cache in (key_cache, value_cache)
        )
        # The queries that share a head of keys become rows of one matrix.
        count = end - start
        queries = query[start:end].transpose(0, 1).reshape(heads, -1, features).float()
        scores = torch.bmm(queries * rest["scale"], keys.transpose(1, 2))
        if count > 1:
            future = torch.full((count, length), -torch.inf).triu_(length - count + 1)
            scores.view(-1, count, length).add_(future)
        mixed = torch.bmm(scores.softmax(2), values)
        output[start:end] = mixed.view(-1, count, features).transpose(0, 1)


def apply_grammar_bitmask(self, logits, batch, request_ids, bitmask):
    """Replaces the Triton kernel that applies the masks, which the interpreter cannot run."""
    bounds = batch.cu_num_logits.tolist()
    for masks, request_id in zip(
        bitmask.reshape(len(request_ids), self.mask_stride, -1), request_ids, strict=True
    ):
        index = batch.req_ids.index(request_id)
        rows = logits[bounds[index] : bounds[index + 1]]
        bits = np.unpackbits(masks[: len(rows)].view(np.uint8), axis=1, bitorder="little")
        rows.masked_fill_(torch.from_numpy(bits[:, : rows.shape[1]] == 0), -torch.inf)


def gumbel_sample(logits, slots, temperatures, seeds, positions, **_):
    """Replaces the Triton kernel of that name, which is slow in the interpreter.

    The distribution is the same, but a seed gives other tokens than on a GPU.
    """
    scores = logits.float().numpy().copy()
    for row, slot, position in zip(scores, slots.tolist(), positions.tolist(), strict=True):
        if temperatures[slot]:
            generator = np.random.default_rng([int(seeds[slot]) % 2**64, position])
            row -= np.log(generator.standard_exponential(len(row), np.float32) + 1e-30)
    return torch.from_numpy(scores.argmax(axis=1))


_cpu_ops.cpu_attn_reshape_and_cache = store_keys_and_values
_cpu_ops.cpu_attention_with_kv_cache = attend
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None  # It splits attention among threads.
torch.ops._C.init_cpu_memory_env = lambda nodes: None  # It binds memory to a NUMA node.
torch.ops._C.silu_and_mul = None  # A layer looks it up, but with custom ops off never calls it.
StructuredOutputsWorker.apply_grammar_bitmask = apply_grammar_bitmask
sampler.gumbel_sample = gumbel_sample


class Worker(CPUWorker):
    """Importing this class is what puts the stand-ins into the worker's process."""
