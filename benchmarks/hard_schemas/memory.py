"""The memory that one matcher holds."""

import constrain
from benchmarks.hard_schemas.examples import Example
from benchmarks.heap import heap_bytes


def matcher_megabytes(
    vocabulary: constrain.Vocabulary, example: Example, token_ids: list[int]
) -> float | None:
    """What dropping the matcher frees, which leaves out the grammar and the cached masks."""
    grammar = constrain.compile(example.schema, vocabulary, key_order=example.key_order)
    matcher = grammar.matcher(max_tokens=example.max_tokens(len(token_ids)))
    mask = constrain.allocate_mask(1, vocabulary)
    for token in token_ids:
        matcher.fill_mask(mask, 0)
        matcher.accept(token)
    held = heap_bytes()
    del matcher
    left = heap_bytes()
    return None if held is None or left is None else (held - left) / 1e6
