from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex, overload

UNBOUNDED: int
"""Stands for no limit on a length, a count or a number of tokens."""

MARKER_BYTES: bytes
"""Bytes that UTF-8 never has. In an outline, they stand for the grammar's special tokens."""

class Dfa:
    """A minimal automaton over characters. `max_states` bounds the work of building one."""

    @staticmethod
    def of_pattern(
        nodes: Sequence[tuple[int, Sequence[int], int, int]],
        sets: Sequence[Sequence[tuple[int, int]]],
        max_states: int,
        /,
    ) -> Dfa: ...
    @staticmethod
    def of_strings(strings: Sequence[str], max_states: int, /) -> Dfa: ...
    def intersection(self, other: Dfa, max_states: int, /) -> Dfa: ...
    def complement(self) -> Dfa: ...
    def matches(self, text: str, /) -> bool: ...
    @property
    def size(self) -> int:
        """The number of states, which is 0 for the empty language."""

    @property
    def steps(self) -> int:
        """The work that building it took."""

class TextRule:
    def __init__(self, dfa: Dfa, minimum: int, maximum: int, max_states: int, /) -> None: ...
    @property
    def empty(self) -> bool: ...
    @property
    def size(self) -> int: ...
    @property
    def steps(self) -> int: ...

_Decimal = tuple[str, int]
_Intervals = Sequence[tuple[_Decimal, _Decimal]]

class NumberRule:
    def __init__(
        self,
        whole: tuple[_Intervals, _Intervals, bool],
        real: tuple[_Intervals, _Intervals, bool],
        exponents: bool,
        whole_digits: int,
        multiple: tuple[int, int] | None,
        non_multiples: Sequence[tuple[int, int]],
    ) -> None: ...
    @property
    def empty(self) -> bool: ...
    @property
    def steps(self) -> int: ...

class TokenIndex:
    """A vocabulary's tokens, and the masks that are cached for it."""

    def __init__(
        self,
        tokens: list[bytes | None],
        first_tokens: list[bytes | None] | None,
        eos: Sequence[int],
        cache_bytes: int,
    ) -> None: ...
    def lacks(self, character: int, /) -> bool: ...
    @property
    def cached_bytes(self) -> int: ...

class Outline:
    def __init__(self, rows: list[tuple[dict[int, int], bool, int, int, bytes]]) -> None: ...

class Automaton:
    def __init__(
        self,
        index: TokenIndex,
        shapes: list[tuple[Any, ...]],
        nodes: list[list[int]],
        *,
        documents: Sequence[int],
        outline: Outline | None,
        markers: Sequence[int],
        quoted: bool,
        ordered: bool,
        whitespace: bool,
        max_depth: int,
        max_indent: int,
        mask_steps: int,
    ) -> None: ...
    def has_value(self, node: int, /) -> bool: ...
    def shape_has_value(self, shape: int, /) -> bool: ...
    def example(self) -> str | None: ...
    def precompute(self) -> bool: ...
    @property
    def too_deep(self) -> bool: ...
    @property
    def abandoned(self) -> bool: ...
    @property
    def needs_plan(self) -> bool: ...
    @property
    def masks_computed(self) -> int: ...

class Matcher:
    @overload
    def __init__(self, automaton: Automaton, limit: int, /) -> None: ...
    @overload
    def __init__(self, other: Matcher, /) -> None: ...
    def fill_mask(self, mask: Any, row: int = 0) -> None:
        """Overwrite one row of an int32 NumPy array or CPU tensor with the allowed tokens."""

    def accept(self, token: SupportsIndex) -> bool:
        """Take a token if its bit is set. Otherwise return False and change nothing."""

    def count_valid(self, draft: Iterable[SupportsIndex]) -> int:
        """How many of the tokens `accept` would take in a row. The state does not change."""

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` accepted tokens, EOS included."""

    def reset(self) -> None:
        """Go back to the start."""

    @property
    def is_complete(self) -> bool:
        """Whether EOS is allowed."""

    @property
    def is_terminated(self) -> bool:
        """Whether EOS was accepted."""

    def _fill_unlimited(self, mask: Any, row: int, /) -> None: ...
    def _forced_bytes(self) -> bytes: ...
    def _allows_longer_than(self, text: bytes, /) -> bool: ...
    @property
    def _limit_binds(self) -> bool: ...
    @property
    def _planned_tokens(self) -> int | None: ...
    @property
    def _slack(self) -> int: ...

def fill_masks(matchers: Iterable[Matcher | None], mask: Any) -> None: ...
def mask_logits(
    logits: Any, mask: Any, rows: Sequence[int] | None = None, simd: bool = True
) -> None:
    """Write minus infinity over each logit in host memory that its row of the mask bans."""

class MaskSlots:
    """Which mask lies in which row of `known`, an int32 matrix that mirrors a table on a device."""

    def __init__(self, known: Any) -> None: ...
    def place(self, mask: Any, rows: Sequence[int]) -> tuple[list[int], list[int]]:
        """A slot for each of the rows, and the least recently used ones that were rewritten."""

    def clear(self) -> None: ...
