"""The rows that run over our cache: who gets a place, and what each gives to the next pass."""

from collections.abc import Callable, Sequence

from torch import Tensor

from constrain.generation.loop.resting import awake
from constrain.generation.loop.rows import Row
from constrain.generation.loop.waiting import Waiting, is_owed_a_place, may_join, places_of
from constrain.generation.models.layout import Piece
from constrain.generation.models.pace import Pace
from constrain.generation.models.pages import PAGE_TOKENS, Lease, numbers, pages_for
from constrain.generation.models.pool import Pool


class PooledRows:
    """`move_out` takes a row that has grown longer than the whole cache."""

    def __init__(self, pool: Pool, slots: int, pace: Pace, move_out: Callable[[Row], None]) -> None:
        self.pool = pool
        self._pages = pool.pages
        self._slots = slots
        self._pace = pace
        self._move_out = move_out
        self.waiting = Waiting()
        self.rows: list[Row] = []
        """Those that have a place, the newest last."""
        self._readers: list[Row] = []  # those that have not had logits yet, in their turn
        self._unread: dict[Row, int] = {}

    def __bool__(self) -> bool:
        return bool(self.rows or self.waiting)

    def schedule(self) -> list[Row]:
        """Plans a pass. Returns the rows that will have logits. Others may read their prompts."""
        if not self.rows:
            self.pool.notice_changes()
        self._give_places()
        self._unread, budget = {}, self._pace.prompt_tokens
        choosing, readers = [], set(self._readers)
        present = awake(self.rows)
        for row in present:
            if row not in readers:
                self._unread[row] = 1
                choosing.append(row)
        # A long prompt is read in pieces, which take turns with those of other prompts.
        for row in [row for row in self._readers if row in present]:
            lease, length = row.lease, len(row.tokens)
            self._pages.adopt(lease, row.tokens)
            end = min(length, lease.read + budget)
            end = end if end == length else end // PAGE_TOKENS * PAGE_TOKENS
            if end <= lease.read:
                break
            self._unread[row] = end - lease.read
            budget -= end - lease.read
            self._readers.remove(row)
            (choosing if end == length else self._readers).append(row)
            # A layer writes all keys before it fetches any, so this very pass can share them.
            self._pages.extend(lease, end)
            lease.read = end
            self._pages.file(lease, row.tokens)
        return choosing

    @property
    def in_pass(self) -> list[Row]:
        return list(self._unread)

    def launch(self, rows: Sequence[Row], drafts: Sequence[list[int]]) -> Tensor:
        """Starts the planned pass, with a draft for each row that `schedule` gave."""
        pieces, unread = [], dict(self._unread)
        for row, draft in zip(rows, drafts, strict=True):
            lease, length = row.lease, len(row.tokens)
            start, lease.read = length - unread.pop(row), length
            self._pages.extend(lease, length + len(draft))
            tokens = row.tokens[start:] + numbers(draft)
            pieces.append(Piece(tokens, start, lease.pages, len(draft) + 1))
        for row, count in unread.items():
            start = row.lease.read - count
            pieces.append(Piece(row.tokens[start : row.lease.read], start, row.lease.pages, 0))
        return self.pool.run(pieces)

    def after_pass(self, rows: Sequence[Row]) -> None:
        for row in rows:
            # All but the last have been read, unless that is an EOS which the model never chose.
            row.lease.read = max(row.lease.read, len(row.tokens) - 1 - row.has_ended)
        self._release([row for row in rows if row.has_ended])
        if any(row.steps[-1].had_nan for row in rows if row.steps):
            self._pages.forget()

    def after_failure(self) -> None:
        """What the pass was to write is missing, and other rows may have counted on it."""
        self._evict(self.rows)
        self._pages.forget()

    def _give_places(self) -> None:
        self._release([row for row in self.rows if not row.is_wanted])
        while (spare := self._spare_pages()) < 0:
            newest = self.rows[-1]
            if len(self.rows) > 1:
                self._evict([newest])
            else:
                self._release([newest])
                self._move_out(newest)
        places = places_of(self.rows) if self.waiting else places_of(())
        while (row := self.waiting.next(places)) and may_join(row, places):
            if self._pages_lacking(row) * PAGE_TOKENS > self.pool.capacity:
                self.waiting.take(row)
                self._move_out(row)
            elif len(self.rows) < self._slots and (left := self._make_room(row, spare)) is not None:
                self.waiting.take(row)
                self.rows.append(row)
                self._readers.insert(sum(not one.lease.read for one in self._readers), row)
                places[row.caller] += 1
                spare = left
            elif is_owed_a_place(row, places):
                richest = max(places, key=places.__getitem__)
                self._evict([one for one in self.rows if one.caller is richest][-1:])
                places[richest] -= 1
                spare = self._spare_pages()
            else:
                return

    def _make_room(self, row: Row, spare: int) -> int | None:
        """The spare pages if it joins, or None. What it shares with running rows costs nothing."""
        before = self._pages.available
        self._pages.adopt(row.lease, row.tokens)
        spare -= before - self._pages.available + self._pages_lacking(row)
        # A page is left for each running row, so that the newcomer is not put out at once.
        if spare >= len(self.rows):
            return spare
        self._pages.release(row.lease)
        row.lease = Lease()
        return None

    def _spare_pages(self) -> int:
        return self._pages.available - sum(map(self._pages_lacking, self.rows))

    def _pages_lacking(self, row: Row) -> int:
        """For its tokens so far and the longest draft."""
        ahead = min(self._pace.longest_draft, row.limit - len(row.steps) - 1)
        return max(0, pages_for(len(row.tokens) + ahead) - len(row.lease.pages))

    def _evict(self, rows: Sequence[Row]) -> None:
        """They go on later, and read again whatever has gone from the cache by then."""
        self._release(rows := list(rows))
        self.waiting.put_back(rows, goes_first=True)

    def _release(self, rows: Sequence[Row]) -> None:
        for row in rows:
            self._pages.file(row.lease, row.tokens)
            self._pages.release(row.lease)
            row.lease = Lease()
            self.rows.remove(row)
            if row in self._readers:
                self._readers.remove(row)
