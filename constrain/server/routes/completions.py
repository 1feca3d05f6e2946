"""`/v1/completions`: the prompt is used as it is, with no chat template."""

from collections import Counter
from collections.abc import Iterator, Sequence

from constrain.server.choices import Delta
from constrain.server.jobs import Order
from constrain.server.protocol import CompletionRequest
from constrain.server.routes.base import Fields, RouteWithChoices


class Completions(RouteWithChoices):
    def __init__(self, fields: Fields, model_name: str) -> None:
        self.request = CompletionRequest.from_fields(fields)
        self._begin("cmpl", model_name, "text_completion", "text_completion")
        self._offsets: Counter[int] = Counter()

    def first_events(self, job: Order) -> Iterator[bytes]:
        for index in range(job.request.choice_count):
            yield from self.events(
                job, Delta(index=index, content=job.echoes[index // job.request.n])
            )

    def _choice(self, job: Order, deltas: Sequence[Delta]) -> Fields:
        echo = job.echoes[deltas[0].index // job.request.n]
        return {"text": echo + "".join(delta.content for delta in deltas), **self._logprobs(deltas)}

    def _news(self, delta: Delta) -> Fields | None:
        return (
            {"text": delta.content, **self._logprobs([delta])}
            if delta.content or delta.tokens
            else None
        )

    def _no_news(self) -> Fields:
        return {"text": ""}

    def _logprobs(self, deltas: Sequence[Delta]) -> Fields:
        if self.request.alternatives is None:
            return {}
        tokens, index, offsets = (
            [token for delta in deltas for token in delta.tokens],
            deltas[0].index,
            [],
        )
        for token in tokens:
            offsets.append(self._offsets[index])
            # Each character has one byte that does not continue another.
            self._offsets[index] += sum(byte & 0xC0 != 0x80 for byte in token.data)
        columns = {
            "tokens": [token.text for token in tokens],
            "token_logprobs": [token.log_probability for token in tokens],
            "top_logprobs": [
                {one.text: one.log_probability for one in (*token.likeliest, token)}
                for token in tokens
            ],
            "text_offset": offsets,
        }
        return {"logprobs": columns}
