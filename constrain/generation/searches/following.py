"""Tell which `generate` call a step belongs to, and how far that call has come."""

from collections.abc import Sequence

from constrain.generation.searches.batch import Batch, Tokens
from constrain.grammar.grammar import Grammar
from constrain.grammar.room import Room

# A processor is never told that a call is over, so old calls are forgotten by these bounds.
_REMEMBERED_CALLS = 32
_REMEMBERED_TOKENS = 2**17


class KnownCall:
    """One call, whose output starts at `prompt_length`, or else after the first rows seen."""

    def __init__(
        self, grammars: Sequence[Grammar | None], room: Room, prompt_length: int | None
    ) -> None:
        self._grammars = grammars
        self._room = room
        self._prompt_length = prompt_length
        self._batch: Batch | None = None

    def follow(self, tokens: Tokens) -> Batch:
        length = tokens.shape[1]
        if self._prompt_length is None:
            self._prompt_length = length
        if length < self._prompt_length:
            raise ValueError(
                f"the rows have {length} tokens, but this call's prompt has "
                f"{self._prompt_length}; a processor from for_call serves one call only"
            )
        batch = self._batch
        if batch is None or (parents := batch.parents(tokens)) is None:
            batch = Batch(self._grammars, tokens[:, : self._prompt_length], self._room)
        elif batch.length >= length or parents != range(len(tokens)):
            batch = batch.branch(parents, length - 1)
        for position in range(batch.length, length):
            batch.append(tokens[:, position])
        self._batch = batch
        return batch


class InferredCalls:
    """The recent calls of one thread. Rows that continue none of them are a new call's prompts."""

    def __init__(self, grammars: Sequence[Grammar | None], room: Room) -> None:
        self._grammars = grammars
        self._room = room
        self._batches: list[Batch] = []  # newest first

    def follow(self, tokens: Tokens) -> Batch:
        batch = self._take_continued(tokens)
        if batch is None:
            batch = Batch(self._grammars, tokens, self._room)
        elif not batch.append(tokens[:, -1]):
            # Masked scores cannot have given these tokens: "Item 10" has followed "Item 1".
            batch.restart()
        self._batches.insert(0, batch)
        return batch

    def _take_continued(self, tokens: Tokens) -> Batch | None:
        shared = tokens.shape[1] - 1
        for age, batch in enumerate(self._batches):
            # Only the newest call may roll back, which keeps old ones from claiming new prompts.
            if (age and batch.length != shared) or (parents := batch.parents(tokens)) is None:
                continue
            if batch.length > shared:
                # The longer rows stay: they may be another call's, with the same prompt.
                self._forget()
                return batch.branch(parents, shared)
            del self._batches[age]
            return batch if parents == range(len(tokens)) else batch.branch(parents, shared)
        self._forget()
        return None

    def _forget(self) -> None:
        del self._batches[_REMEMBERED_CALLS - 1 :]
        size = sum(batch.size for batch in self._batches)
        while size > _REMEMBERED_TOKENS and len(self._batches) > 1:
            size -= self._batches.pop().size
