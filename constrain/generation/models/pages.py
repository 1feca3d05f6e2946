"""Who holds which part of our cache.

The cache is cut into pages of a few tokens. A full page is filed under a digest of all tokens from
the start of its row, so another row that begins the same way can use it without reading them. It
stays on file after its rows have ended, until its room is needed.
"""

from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import TypeAlias

PAGE_TOKENS = 16

Numbers: TypeAlias = "array[int]"
"""Token ids or page numbers, in a form that NumPy reads without a loop."""


def numbers(values: Sequence[int] = ()) -> Numbers:
    return array("q", values)


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


@dataclass(slots=True)
class Lease:
    """One row's part of the cache."""

    pages: Numbers = field(default_factory=numbers)
    read: int = 0
    """How many of the row's tokens have their keys in it."""
    filed: int = 0
    """How many of the pages `digest` covers."""
    digest: bytes = b""


class Pages:
    """Page 0 is never handed out: a pass writes its padding there."""

    def __init__(self, count: int) -> None:
        self._free = list(range(count, 0, -1))
        self._holders = [0] * (count + 1)
        self._by_digest: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}
        self._unheld: OrderedDict[int, None] = OrderedDict()  # on file, the oldest first

    @property
    def available(self) -> int:
        return len(self._free) + len(self._unheld)

    def adopt(self, lease: Lease, tokens: Numbers) -> None:
        """Skip what is on file. The last token is always left, since its logits are wanted."""
        while len(lease.pages) == lease.filed and lease.read + PAGE_TOKENS < len(tokens):
            digest = _next_digest(lease, tokens)
            if (page := self._by_digest.get(digest)) is None:
                return
            self._unheld.pop(page, None)
            self._hold(lease, page)
            lease.read, lease.filed, lease.digest = (
                lease.read + PAGE_TOKENS,
                lease.filed + 1,
                digest,
            )

    def extend(self, lease: Lease, length: int) -> None:
        """The caller has seen to it that enough pages are available."""
        while len(lease.pages) * PAGE_TOKENS < length:
            if self._free:
                page = self._free.pop()
            else:
                page, _ = self._unheld.popitem(last=False)
                del self._by_digest[self._digests.pop(page)]
            self._hold(lease, page)

    def file(self, lease: Lease, tokens: Numbers) -> None:
        """Offer other rows the full pages among those that were read."""
        while (lease.filed + 1) * PAGE_TOKENS <= lease.read:
            lease.digest, page = _next_digest(lease, tokens), lease.pages[lease.filed]
            if self._by_digest.setdefault(lease.digest, page) == page:
                self._digests[page] = lease.digest
            lease.filed += 1

    def release(self, lease: Lease) -> None:
        for page in reversed(lease.pages):  # so that a beginning outlasts what follows it
            self._holders[page] -= 1
            if self._holders[page]:
                continue
            if page in self._digests:
                self._unheld[page] = None
            else:
                self._free.append(page)

    def forget(self) -> None:
        """Take everything off file, since its keys may be wrong."""
        self._free += self._unheld
        for table in (self._by_digest, self._digests, self._unheld):
            table.clear()

    def _hold(self, lease: Lease, page: int) -> None:
        self._holders[page] += 1
        lease.pages.append(page)


def _next_digest(lease: Lease, tokens: Numbers) -> bytes:
    start = lease.filed * PAGE_TOKENS
    page = tokens[start : start + PAGE_TOKENS].tobytes()
    return blake2b(lease.digest + page, digest_size=16).digest()
