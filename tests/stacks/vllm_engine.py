"""vLLM's own admission, request state and samplers around a model that gives random logits.

The Triton kernels run in Triton's interpreter. Only the scheduling is written here.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401  (vLLM's replacements for pinned memory and streams)
from vllm.v1.engine import EngineCoreRequest
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder
from vllm.v1.worker.gpu.input_batch import post_update
from vllm.v1.worker.gpu.sample.logits_processor import build_custom_logits_processors
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler
from vllm.v1.worker.gpu.states import RequestState

CPU = torch.device("cpu")
DRAFT_LENGTH = 3


@dataclass(eq=False)
class Request:
    name: str
    prompt: list[int]
    parameters: object
    output: list[int] = field(default_factory=list)
    computed: int = 0
    finish_reason: str | None = None
    favourite: list[int] = field(default_factory=list)  # The model's top choice at each position.

    @property
    def tokens(self):
        return self.prompt + self.output


class Engine:
    def __init__(self, config, admission, *, slots=4):
        self.admission = admission
        self.context_length = config.model_config.max_model_len
        self.width = config.model_config.get_vocab_size()
        self.states = RequestState(slots, self.context_length, 256, DRAFT_LENGTH, self.width, CPU)
        processors = build_custom_logits_processors(
            config, self.states, False, config.model_config.logits_processors
        )
        self.sampler = Sampler(
            config,
            slots,
            self.width,
            CPU,
            self.states,
            logprobs_mode="processed_logits",
            num_speculative_tokens=DRAFT_LENGTH + 1,
            custom_logits_processors=processors,
        )
        speculation = SimpleNamespace(
            num_speculative_tokens=DRAFT_LENGTH,
            enable_adaptive_verification=False,
            rejection_sample_method="standard",
            fly_entropy_threshold=0.0,
            fly_entropy_top_k=1,
        )
        self.verifier = RejectionSampler(self.sampler, speculation, CPU)
        self.running = []
        self.admitted = 0
        self.random = torch.Generator().manual_seed(0)

    def admit(self, parameters, prompt=(40, 41, 42)):
        """Take a request through the front end, and over the wire to the worker."""
        self.admitted += 1
        name = str(self.admitted)
        rendered = {"type": "token", "prompt_token_ids": list(prompt)}
        sent = self.admission.process_inputs(name, rendered, parameters, ("generate",))
        sent.prompt_token_ids = np.array(prompt, np.int32)
        received = MsgpackDecoder(EngineCoreRequest).decode(MsgpackEncoder().encode(sent))
        return Request(name, list(prompt), received.sampling_params)

    def schedule(self, request):
        parameters, request.computed = request.parameters, 0
        self.states.add_request(
            request.name, len(request.prompt), request.tokens, 0, parameters.max_tokens
        )
        self.sampler.add_request(self.slot(request), parameters)
        self.states.apply_staged_writes()
        self.sampler.apply_staged_writes()
        self.running.append(request)
        return request

    def add(self, parameters, prompt=(40, 41, 42)):
        return self.schedule(self.admit(parameters, prompt))

    def remove(self, request):
        self.states.remove_request(request.name)
        self.running.remove(request)

    def slot(self, request):
        return self.states.req_id_to_index[request.name]

    def run(self):
        while self.running:
            self.step()

    def step(self, requests=None, *, drafts=None, chunk=256):
        """Sample for `requests`, in that order. `drafts` maps some of them to draft tokens."""
        requests = list(self.running if requests is None else requests)
        drafts = [(drafts or {}).get(request, []) for request in requests]
        batch = self._batch(requests, drafts, chunk)
        logits = torch.randn((len(batch.input_ids), self.width), generator=self.random)
        for request, draft, start in zip(requests, drafts, batch.cu_num_logits_np, strict=False):
            favourites = request.favourite[len(request.output) :][: len(draft) + 1]
            for row, token in enumerate(favourites, start):
                logits[row, token] = 50
        result = (self.verifier if any(drafts) else self.sampler)(logits, batch)
        post_update(
            batch.idx_mapping,
            self.states.num_computed_tokens.gpu,
            self.states.last_sampled_tokens,
            None,
            result.sampled_token_ids,
            result.num_sampled,
            result.num_rejected,
            None,
            self.states.all_token_ids.gpu,
            self.states.total_len.gpu,
        )
        for request, tokens, count in zip(
            requests, result.sampled_token_ids.tolist(), result.num_sampled.tolist(), strict=True
        ):
            self._commit(request, tokens[:count])

    def _batch(self, requests, drafts, chunk):
        slots, offsets, inputs, positions, lengths = [], [], [], [], []
        for request, draft in zip(requests, drafts, strict=True):
            request.computed = min(request.computed + chunk, len(request.tokens))
            lengths.append(request.computed + len(draft))
            for offset, token in enumerate([request.tokens[request.computed - 1], *draft]):
                slots.append(self.slot(request))
                offsets.append(offset)
                inputs.append(token)
                positions.append(request.computed - 1 + offset)
        mapping = np.array([self.slot(request) for request in requests])
        starts = np.cumsum([0, *(len(draft) + 1 for draft in drafts)], dtype=np.int32)
        return SimpleNamespace(
            num_reqs=len(requests),
            idx_mapping=torch.tensor(mapping),
            idx_mapping_np=mapping,
            expanded_idx_mapping=torch.tensor(slots),
            expanded_local_pos=torch.tensor(offsets, dtype=torch.int32),
            input_ids=torch.tensor(inputs, dtype=torch.int32),
            positions=torch.tensor(positions),
            logits_indices=torch.arange(len(inputs)),
            cu_num_logits=torch.tensor(starts),
            cu_num_logits_np=starts,
            seq_lens=torch.tensor(lengths, dtype=torch.int32),
            seq_lens_cpu_upper_bound=torch.tensor(lengths, dtype=torch.int32),
        )

    def _commit(self, request, tokens):
        parameters = request.parameters
        for token in tokens:
            request.output.append(token)
            request.computed = len(request.tokens) - 1
            if token == parameters.eos_token_id or token in parameters.stop_token_ids_set:
                request.finish_reason = "stop"
            elif (
                len(request.output) >= parameters.max_tokens
                or len(request.tokens) >= self.context_length
            ):
                request.finish_reason = "length"
            if request.finish_reason:
                self.remove(request)
                return
