from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any, SupportsIndex, overload

UNBOUNDED: int
"""Stands for no limit on a length, a count or a number of tokens."""

class Dfa:
    """A minimal automaton over characters. `max_states` bounds the work of building one."""

    @staticmethod
    def of_pattern(
        nodes: Sequence[tuple[int, Sequence[int], int, int]],
        sets: Sequence[Sequence[tuple[int, int]]],
        first_match: bool,
        max_states: int,
        /,
    ) -> Dfa: ...
    @staticmethod
    def of_strings(strings: Sequence[str], max_states: int, /) -> Dfa: ...
    def intersection(self, other: Dfa, max_states: int, /) -> Dfa: ...
    def complement(self) -> Dfa: ...
    def after(self, state: int, character: int, /) -> int:
        """State 0 is the start. The result is negative if no text goes on so."""

    def accepts(self, state: int, /) -> bool: ...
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

class Substrings:
    """The suffix automaton of a text in UTF-8, which is cut wherever `within` could not go on."""

    def __init__(self, text: bytes, within: Dfa, /) -> None: ...
    def rule(self, minimum: int, maximum: int, /) -> TextRule: ...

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

class Lexicon:
    """A vocabulary's tokens, and the masks that are cached for it."""

    def __init__(
        self,
        tokens: list[bytes | None],
        first_tokens: list[bytes | None] | None,
        eos: Sequence[int],
        cache_bytes: int,
    ) -> None: ...
    def count_tokens(self, text: str, /) -> int: ...
    def has_single(self, byte: int, /) -> bool: ...
    def lacks(self, character: int, /) -> bool: ...
    @property
    def cached_bytes(self) -> int: ...

_Member = int | Sequence[tuple[int, int]]
"""A node, or options: pairs of a node and the quotas, as bits, that it counts towards."""

class Tables:
    """The shapes and nodes of a schema, each numbered in the order in which it is added.

    A quota is the least and the most members that may count towards it.
    """

    def add_keyword(self, keyword: str, /) -> None: ...
    def add_number(self, rule: NumberRule, /) -> None: ...
    def add_text(self, rule: TextRule, /) -> None: ...
    def copy(self) -> Tables: ...
    def replace_text(self, shape: int, rule: TextRule, /) -> None: ...
    def add_words(self, words: Sequence[str], /) -> None: ...
    def add_array(
        self,
        minimum: int,
        maximum: int,
        items: Sequence[_Member],
        quotas: Sequence[tuple[int, int]],
        unique: bool,
    ) -> None:
        """The last of `items` stands for all further ones."""

    def add_object(
        self,
        minimum: int,
        maximum: int,
        names: Sequence[str],
        members: Sequence[_Member],
        required: Sequence[bool],
        classes: Sequence[tuple[TextRule, _Member]],
        quotas: Sequence[tuple[int, int]],
    ) -> None:
        """`members` and `required` go with `names`, and `classes` are the undeclared keys."""

    def add_node(self, shapes: Sequence[int], /) -> None: ...

class KeyOrder(Enum):
    SCHEMA = 0
    REQUIRED = 1
    ANY = 2

class Quoting(Enum):
    """How a string is written. A plain one escapes only what has to be escaped."""

    BARE = 0
    ESCAPED = 1
    PLAIN = 2

class Machine:
    """A language, as matchers and the cache of masks see it."""

class JsonMachine(Machine):
    def __init__(
        self,
        lexicon: Lexicon,
        tables: Tables,
        *,
        root: int,
        quoted: Quoting,
        counts_bytes: bool,
        key_order: KeyOrder,
        whitespace: bool,
        max_depth: int,
        max_indent: int,
        mask_steps: int,
    ) -> None:
        """It takes the tables' contents, and leaves them empty."""

    def has_value(self, node: int, /) -> bool: ...
    def shape_has_value(self, shape: int, /) -> bool: ...
    def has_hard_quotas(self, shape: int, /) -> bool: ...
    @property
    def too_deep(self) -> bool: ...
    @property
    def abandoned(self) -> bool: ...

class Operation(Enum):
    """`styled/program.hpp` says what each does."""

    TEXT = 0
    NAME = 1
    BLANKS = 2
    CHARACTER = 3
    COPY = 4
    END = 5
    SPLIT = 6
    WRITE = 7
    END_KEY = 8
    BEGIN_NUMBER = 9
    END_NUMBER = 10
    CALL = 11
    RETURN = 12

class Program:
    def __init__(
        self, instructions: Sequence[tuple[Operation, int, int, bytes]], start: int, /
    ) -> None:
        """Each has the next one, the other one, and its text or else its set of bytes."""

class StyledMachine(Machine):
    def __init__(
        self,
        lexicon: Lexicon,
        json: JsonMachine,
        program: Program,
        *,
        markers: Sequence[tuple[int, str]],
        value_tokens: int,
        byte_tokens: int,
    ) -> None: ...
    def translate(self, text: str, /) -> tuple[bytes, bytes | None]:
        """The JSON that the text is sure to begin, and that of its longest whole document."""

class Blueprint:
    """A grammar under construction. Expressions, terminals and rules have numbers of their own."""

    def sequence(self, parts: Sequence[int], /) -> int: ...
    def choice(self, parts: Sequence[int], /) -> int: ...
    def stretch(self, parts: Sequence[int], /) -> int:
        """Any run of neighbouring parts, or none."""

    def repeat(self, part: int, minimum: int, maximum: int | None) -> int: ...
    def text(self, text: str, /) -> int: ...
    def character(self, ranges: Sequence[tuple[int, int]], /) -> int: ...
    def automaton(self, dfa: Dfa, /) -> int: ...
    def name(self) -> int:
        """Text that is defined later, and may lead back to itself at its very end."""

    def define(self, name: int, body: int, /) -> None: ...
    def terminal(self, terminal: int, /) -> int: ...
    def rule(self, rule: int, /) -> int: ...
    def determinize(self, body: int, shortest: bool, max_states: int, /) -> Dfa:
        """With `shortest`, it lacks each text that another one begins."""

    def add_terminal(
        self,
        body: int,
        *,
        greedy: bool = False,
        lazy: bool = False,
        ignored: bool = False,
        tight: bool = False,
        after: Sequence[int] = (),
    ) -> int:
        """`after` has the ignored terminals that may come before it. None follows a `tight` one."""

    def add_document(self, document: Grammar, after: Sequence[int], /) -> int: ...
    def add_tokens(
        self, lexicon: Lexicon, tokens: Sequence[int], after: Sequence[int], /
    ) -> int: ...
    def add_rule(self) -> int:
        """The first is the start."""

    def define_rule(self, rule: int, body: int, /) -> None: ...

class ContextFreeMachine(Machine):
    def __init__(
        self,
        lexicon: Lexicon,
        draft: Blueprint,
        *,
        may_begin_ignored: bool,
        is_quoted: bool,
        markers: Sequence[tuple[int, str]],
        final_markers: Sequence[tuple[int, str]],
        most_nodes: int,
        most_threads: int,
        mask_steps: int,
    ) -> None:
        """It leaves the draft empty. Markers stand for their names, and final ones are EOS."""

    def example(self) -> str | None: ...
    def diagnose(self) -> tuple[tuple[int, int] | None, bool, bool]:
        """A terminal and one that it swallows, whether it is too ambiguous, whether it gave up."""

class Recognizer:
    """Reads one text by the machine's rules, and drops no parse. It is for one thread."""

    def __init__(self, machine: ContextFreeMachine, prefix: int | None) -> None:
        """The text comes after the terminal `prefix`."""

    def expected_tokens(self) -> list[int]:
        """The terminals of whole tokens that may begin here."""

    def note_token(self, terminal: int, characters: int, /) -> None:
        """Says that the next so many characters are the text of a token of that terminal."""

    def read(self, character: int, /) -> bool:
        """Whether some parse is left."""

    def is_complete(self) -> bool: ...
    @property
    def bytes(self) -> int: ...

class Grammar:
    """A machine, with the masks of the states met so far."""

    def __init__(self, machine: Machine, lexicon: Lexicon, /) -> None: ...
    def tokens_needed(self) -> int | None:
        """The length of the cheapest output, or None if none can be written out."""

    def example(self) -> str | None: ...
    def takes(self, text: str, /) -> bool: ...
    def may_begin_with(self, text: str, /) -> bool: ...
    def precompute(self) -> bool: ...
    @property
    def needs_plan(self) -> bool: ...
    @property
    def masks_computed(self) -> int: ...

class Ban(Enum):
    """Why a token may not come next. `support/ban.hpp` explains each."""

    NONE = 0
    GRAMMAR = 1
    VALUE = 2
    LIMIT = 3
    RESERVE = 4
    DIGITS = 5
    FRACTION = 6
    DEPTH = 7
    WORK = 8

class Matcher:
    @overload
    def __init__(self, grammar: Grammar, limit: int, reserve: bool, /) -> None: ...
    @overload
    def __init__(self, other: Matcher, /) -> None: ...
    def fill_mask(self, mask: Any, row: int = 0, *, ignore_limit: bool = False) -> None:
        """Overwrite one row of an int32 NumPy array or CPU tensor with the allowed tokens.

        With `ignore_limit`, those that would be allowed without a token limit.
        """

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

    @property
    def limit_binds(self) -> bool:
        """Whether the token limit bans some token here. Far from the limit, this is a lookup."""

    @property
    def spare_tokens(self) -> int | None:
        """How many tokens the cheapest ending would leave unused, or None without a limit."""

    @property
    def mask_is_partial(self) -> bool:
        """Whether this mask may lack valid tokens, because its work ran out or a search gave up."""

    def _forced_bytes(self) -> bytes: ...
    def _allows_longer_than(self, text: bytes, /) -> bool: ...
    def _why_banned(self, token: int, /) -> Ban: ...
    def _is_at_start(self) -> bool: ...
    def _lacks_point(self) -> bool: ...
    def _follow_thought(
        self,
        opener: str,
        closer: str,
        is_open: bool,
        has_other_messages: bool,
        markers: list[tuple[int, str]],
        tokens: int,
        latest_end: int,
        within: Grammar | None,
    ) -> None: ...
    def _is_within_value(self) -> bool: ...
    def _cost(self) -> int: ...
    def _dearest_next_cost(self) -> int: ...
    def _ending(self) -> list[int] | None: ...

class DraftGuide:
    def __init__(
        self,
        grammar: Grammar,
        keys: list[tuple[str, list[str]]],
        markers: list[tuple[int, str]],
        parts_indents: bool,
        is_document: bool,
        /,
    ) -> None: ...

class Habits: ...

class Drafter:
    def __init__(self, guide: DraftGuide, prompt: bytes, habits: Habits | None) -> None: ...
    def catch_up(self, tokens: Sequence[int], start: int = 0) -> None:
        """Take whatever is new of the output, which begins at `start`. It never goes back."""

def draft_all(
    drafters: Sequence[Drafter | None],
    matchers: Sequence[Matcher | None],
    most: Sequence[int],
    least_chance: float,
    /,
) -> list[tuple[list[int], list[float], float]]: ...
def remove_odd_tokens(
    matchers: Iterable[Matcher | None], mask: Any, cut: Callable[[Any, bytes, bool], list[int]], /
) -> tuple[list[tuple[int, int]], list[tuple[int, int, int]]]: ...
def fill_masks(matchers: Iterable[Matcher | None], mask: Any) -> None: ...
def mask_logits(
    logits: Any, mask: Any, rows: Sequence[int] | None = None, simd: bool = True
) -> None:
    """Write minus infinity over each logit in host memory that its row of the mask bans."""
