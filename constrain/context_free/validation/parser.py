"""Reads a text from row to row, by characters, terminals, whole tokens and documents."""

import heapq
from collections.abc import Hashable, Iterable, Iterator
from functools import partial

from constrain.context_free.form import Document, Form, Terminal, Token
from constrain.context_free.validation.faults import Farthest, expected_in
from constrain.context_free.validation.leaves import Leaves
from constrain.context_free.validation.rows import Item, Row, Rows
from constrain.support.pausing import may_pause

# What ambiguity may cost, in steps of a microsecond or two.
_WORK, _WORK_A_CHARACTER = 50_000, 100
_DOCUMENT_WORK_A_CHARACTER = 4

_Kernel = tuple[frozenset[Item], bool]
"""The items that a row follows from, and whether ignored text may come next."""


class Parser:
    def __init__(self, form: Form, leaves: Leaves, text: str) -> None:
        self.farthest = Farthest(text)
        self._leaves, self._text = leaves, text
        self._rows = Rows(form, leaves, len(text))
        self._rows.work_left = _WORK
        self._paid = 0
        """The offset up to which characters have added to the work that is left."""
        self._agenda: dict[int, set[_Kernel]] = {}
        self._offsets: list[int] = []
        self._documents: list[tuple[Iterator[int], set[Item]]] = []
        """The ends of each that have not been tried, and the items after it."""
        self._schedule(0, {self._rows.start()}, form.may_begin_ignored)

    def accepts(self) -> bool:
        """Raises `TooAmbiguous` if it cannot tell."""
        while self._offsets or self._try_another_end():
            offset = heapq.heappop(self._offsets)
            may_pause()
            self._pay_up_to(offset)
            for items, may_ignore in self._kernels_at(offset):
                row = self._rows.row(items)
                if offset == len(self._text) and row.is_complete:
                    return True
                self._rows.spend(1)
                self.farthest.note(offset, partial(expected_in, row))
                if row.characters and offset < len(self._text):
                    self._schedule(offset + 1, self._rows.after(row, self._text[offset]))
                if row.leaves:
                    self._read_terminals(row, offset, items, may_ignore)
                    self._read_tokens(row, offset)
                    self._read_documents(row, offset)
        return False

    def _pay_up_to(self, offset: int) -> None:
        if offset > self._paid:
            self._rows.work_left += _WORK_A_CHARACTER * (offset - self._paid)
            self._paid = offset

    def _kernels_at(self, offset: int) -> Iterable[_Kernel]:
        kernels = self._agenda.pop(offset)
        if len(kernels) == 1:
            return kernels
        # The terminals of one row read on for one another, so only rows with the same ones unite.
        united: dict[Hashable, _Kernel] = {}
        for items, may_ignore in kernels:
            key = None
            if self._rows.has_terminals:
                leaves = self._rows.row(items).leaves
                terminals = frozenset(one for one in leaves if isinstance(one, Terminal))
                key = terminals, frozenset(one.ignoring for one in leaves), may_ignore
            others, may_others = united.get(key, (frozenset(), False))
            united[key] = items | others, may_ignore or may_others
        return united.values()

    def _schedule(self, offset: int, items: Iterable[Item], may_ignore: bool = True) -> None:
        if not (kernel := frozenset(items)):
            return
        if offset not in self._agenda:
            self._agenda[offset] = set()
            heapq.heappush(self._offsets, offset)
        self._agenda[offset].add((kernel, may_ignore))

    def _read_terminals(
        self, row: Row, start: int, kernel: frozenset[Item], may_ignore: bool
    ) -> None:
        ignorings = {leaf.ignoring for leaf in row.leaves if may_ignore}
        ignored = {one: each.once for each in ignorings if each for one in each.terminals}
        terminals = [*ignored, *(leaf for leaf in row.leaves if isinstance(leaf, Terminal))]
        automata = ((one, self._leaves.automaton(one), 0) for one in terminals)
        live = [entry for entry in automata if entry[1].size > 0]
        matched: list[Terminal] = []

        def after(ended: Iterable[Terminal]) -> frozenset[Item]:
            return frozenset().union(
                *(kernel if one in ignored else row.leaves[one] for one in ended)
            )

        offset = start
        while offset < len(self._text) and not any(one.lazy for one in matched):
            if matched and self._leaves.tokens:  # A whole token ends even a greedy terminal.
                self._read_tokens(self._rows.row(after(matched)), offset)
            code = ord(self._text[offset])
            moved = [(one, dfa, dfa.after(state, code)) for one, dfa, state in live]
            if not (moved := [entry for entry in moved if entry[2] >= 0]):
                break
            live, offset = moved, offset + 1
            matched = [one for one, dfa, state in live if dfa.accepts(state)]
        self._pay_up_to(offset)
        self._rows.spend(offset - start)
        matched = [one for one in matched if one.lazy] or matched
        if not matched and offset > start:
            self.farthest.note(offset, lambda: (f"the rest of {one.name}" for one, _, _ in live))
        elif matched:
            is_tight = all(ignored.get(one) for one in matched)
            self._schedule(offset, after(matched), not is_tight)

    def _read_tokens(self, row: Row, start: int) -> None:
        for leaf, items in row.leaves.items():
            if isinstance(leaf, Token):
                for length in self._leaves.token_lengths(leaf, self._text, start):
                    self._schedule(start + length, items)

    def _read_documents(self, row: Row, start: int) -> None:
        """Arguments in a style may end after any of them, and checking each end would take
        quadratic time. The longest nearly always leads on, so the others wait until it has not."""
        for leaf, items in row.leaves.items():
            if isinstance(leaf, Document):
                ends = self._valid_ends(leaf, start)
                if end := next(ends, None):
                    self._schedule(end, items)
                    self._documents.append((ends, items))

    def _try_another_end(self) -> bool:
        while self._documents:
            ends, items = self._documents[-1]
            if end := next(ends, None):
                self._schedule(end, items)
                return True
            self._documents.pop()
        return False

    def _valid_ends(self, document: Document, start: int) -> Iterator[int]:
        for end, fault in self._leaves.document_ends(document, self._text, start):
            if fault:
                self.farthest.note(start, lambda fault=fault: [f"other JSON ({fault})"])  # type: ignore[misc]
            self._pay_up_to(end)
            self._rows.spend(_DOCUMENT_WORK_A_CHARACTER * (end - start))
            if not fault and end > start:
                yield end
