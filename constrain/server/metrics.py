"""What `/metrics` reports."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

# From a cached compile to a long reply on a CPU.
_SECONDS = (0.005, 0.02, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)


class Metrics:
    """Each server has a registry of its own, so several can share a process."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter(
            "constrain_requests",
            "Requests by HTTP status; 499 is a client that hung up.",
            ["status"],
            registry=registry,
        )
        self.replies = Counter(
            "constrain_replies", "Finished choices.", ["finish_reason"], registry=registry
        )
        self.invalid_replies = Counter(
            "constrain_invalid_replies", "Choices that failed final validation.", registry=registry
        )
        self.prompt_tokens = Counter(
            "constrain_prompt_tokens", "Tokens of accepted prompts.", registry=registry
        )
        self.completion_tokens = Counter(
            "constrain_completion_tokens", "Generated tokens.", registry=registry
        )
        self.admitted = Gauge(
            "constrain_admitted_choices",
            "Choices that are compiling, waiting or running.",
            registry=registry,
        )
        self.mask_cache_bytes = Gauge(
            "constrain_mask_cache_bytes", "The size of the cached masks.", registry=registry
        )
        self.batch_rows = Histogram(
            "constrain_batch_rows",
            "Choices that got a token from one step of the model.",
            buckets=(1, 2, 4, 8, 16, 32, 64, 128),
            registry=registry,
        )
        self.preparation_seconds = Histogram(
            "constrain_preparation_seconds",
            "Time to encode a prompt and compile its constraint.",
            buckets=_SECONDS,
            registry=registry,
        )
        self.request_seconds = Histogram(
            "constrain_request_seconds",
            "Time from the start of a request to its end.",
            buckets=_SECONDS,
            registry=registry,
        )
