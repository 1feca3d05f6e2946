"""What every entry point does: use the cache, and store its options."""

from collections.abc import Callable, Hashable
from dataclasses import asdict
from typing import Any

from referencing import Registry

from constrain.limits import Limits
from constrain.replies.layout import After
from constrain.schema.source.registries import registry_recipe
from constrain.schema.tables.build import Built
from constrain.schema.tables.cache import cache_of
from constrain.schema.tables.options import Options
from constrain.schema.warning import Collected, warn
from constrain.stored import Recipe, makes
from constrain.vocabulary import Vocabulary

makes("Limits")(Limits)


def check_vocabulary(vocabulary: object) -> None:
    if not isinstance(vocabulary, Vocabulary):
        raise TypeError(
            f"expected a Vocabulary, not {type(vocabulary).__name__}; see Vocabulary.from_tokenizer"
        )


def check_source(source: object) -> None:
    if not isinstance(source, str | None):
        raise TypeError(f"source must be a string, not {type(source).__name__}")


def stored_options(
    vocabulary: Vocabulary,
    options: Options,
    registry: Registry[Any] | None,
    after: After,
    source: str | None,
) -> dict[str, Any]:
    return {
        "vocabulary": vocabulary,
        "whitespace": options.whitespace,
        "key_order": options.key_order,
        "extra_keys": options.extra_keys,
        "exact": options.exact,
        "registry": registry_recipe(registry),
        "limits": stored_limits(options.limits),
        "after": after,
        **({"all_keys": True} if options.all_keys else {}),
        **({} if source is None else {"source": source}),
    }


def stored_limits(limits: Limits) -> Recipe:
    return Recipe("Limits", **asdict(limits))


def cached(vocabulary: Vocabulary, key: Hashable, size: int, build: Callable[[], Built]) -> Built:
    """A build from the cache gives its warnings again."""

    def with_warnings() -> Built:
        with Collected() as messages:
            built = build()
        return built._replace(warnings=tuple(messages)) if messages else built

    built = cache_of(vocabulary).get(key, size, with_warnings)
    for message in built.warnings:
        warn(message)
    return built
