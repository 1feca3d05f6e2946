"""A call under way. It gives the loop a few rows at a time, and makes results of those that end.

The loop only *posts* what has happened, as a function to be run. Whoever waits for the call runs
those, one after another. So validation, streamers and encoding stay off the loop's thread, and the
same job serves a thread that blocks, a generator and a coroutine.
"""

import asyncio
import contextvars
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from functools import partial
from itertools import islice

from constrain.generation.call import Call
from constrain.generation.inputs.faults import AboutPrompt
from constrain.generation.inputs.requests import Task
from constrain.generation.loop.loop import Closed, Loop
from constrain.generation.loop.rows import News, Row
from constrain.generation.outputs.results import Result, report_conflicts, report_limits
from constrain.generation.outputs.streaming import Columns
from constrain.generation.outputs.transcript import Step
from constrain.generation.revision.reviser import Revisions
from constrain.schema.warning import warn
from constrain.support.progress import Progress

Event = Callable[[], object]

_SECONDS_BEFORE_PROGRESS = 2


class Job:
    def __init__(self, call: Call, loop: Loop) -> None:
        self.call = call
        self._loop = loop
        self._results: dict[int, Result] = {}
        self._with_nan: set[int] = set()
        self._error: BaseException | None = None
        self._is_cancelled = False
        self._cancel_rows: Event = lambda: None
        self._searcher: threading.Thread | None = None
        self.is_done = not call.requests
        self.post: Callable[[Event], object] = lambda event: event()
        """Until it is replaced, events are run at once, on the thread that posts them."""
        total = len(call.requests) * (1 if call.search else call.copies)
        # Bars from several threads would overwrite each other.
        is_shown = total > 1 and threading.current_thread() is threading.main_thread()
        self._progress = Progress("Generating", total, _SECONDS_BEFORE_PROGRESS, is_shown=is_shown)

    def results(self) -> list[Result]:
        """Once it is done. It raises what went wrong, and gives the warnings."""
        if self._error is not None:
            raise self._error
        for index in sorted(self._with_nan):
            warn(
                AboutPrompt(index, " held NaN, so its answer is not the model's", "the logits of ")
            )
        results = [self._results[place] for place in sorted(self._results)]
        report_limits(results, self.call.on_limit)
        report_conflicts(results, self.call.on_conflict)
        return results

    def cancel(self) -> None:
        """Frees its places. Any thread may call it, and more than once."""
        self._is_cancelled = True
        self._cancel_rows()
        self._progress.close()

    def run_here(self) -> list[Result]:
        """Does all the work on this thread. Unless it is a search, no other may run the loop."""
        try:
            if self.call.search:
                self._search()
            elif not self.is_done:
                self._start_rows()
            while not self.is_done:
                self._loop.advance()
        finally:
            self.cancel()
        return self.results()

    def follow(self) -> Generator[None, None, None]:
        """Yields after each event, while another thread does the work."""
        inbox: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self.post = inbox.put
        try:
            self._start()
            while not self.is_done:
                inbox.get()()
                yield
        finally:
            self.cancel()
            if self._searcher:
                self._searcher.join()

    async def follow_async(self) -> AsyncGenerator[None, None]:
        """The same for a coroutine. Nothing slow runs on its event loop."""
        inbox: asyncio.Queue[Event] = asyncio.Queue()
        soon = asyncio.get_running_loop().call_soon_threadsafe
        self.post = lambda event: soon(inbox.put_nowait, event)
        try:
            await asyncio.to_thread(self._start)
            while not self.is_done:
                await asyncio.to_thread(await inbox.get())
                yield
        finally:
            self.cancel()

    def _start(self) -> None:
        if self.call.search:
            run = contextvars.copy_context().run
            self._searcher = threading.Thread(target=run, args=[self._search], daemon=True)
            self._searcher.start()
        elif not self.is_done:
            self._start_rows()

    def _end(self, error: BaseException | None = None) -> None:
        self._error, self.is_done = error, True
        self.cancel()

    def _keep(self, place: int, result: Result, steps: Iterable[Step]) -> None:
        self._results[place] = result
        if any(step.had_nan for step in steps):
            self._with_nan.add(result.prompt_index)

    def _start_rows(self) -> None:
        call = self.call
        caller = call.caller(lambda news: self.post(partial(self._take, news)))
        self._cancel_rows = partial(setattr, caller, "is_cancelled", True)
        caller.is_cancelled = self._is_cancelled
        self._revisions = Revisions(self._loop.add, has_encoder=self._loop.has_encoder)
        self._unstarted = enumerate(call.rows(caller, self._revisions))
        self._running: dict[Row, tuple[int, Task, list[Step]]] = {}
        # Twice the places, so that a row is always ready when one ends.
        rows = self._feed(None if call.settings.is_tied_to_batch else 2 * self._loop.slots)
        streamer = call.settings["streamer"]
        padding = call.tokenizer.pad_token_id
        self._columns = None if streamer is None else Columns(streamer, rows, padding)

    def _feed(self, count: int | None) -> Sequence[Row]:
        new: dict[Row, tuple[int, Task, list[Step]]] = {
            row: (at, request, []) for at, (request, row) in islice(self._unstarted, count)
        }
        self._running |= new
        if new:
            self._loop.add(new)
        return list(new)

    def _take(self, news: News) -> None:
        if self.is_done:
            return
        try:
            if news.error is not None:
                raise news.error
            news = self._revisions.take(news)
            place, request, steps = self._running[news.row]
            steps += news.steps
            if self._columns:
                self._columns.take(news)
            if news.has_ended:
                self._feed(1)
                del self._running[news.row]
                self._keep(place, self.call.result(request, steps), steps)
                self._progress.advance(1)
        except Exception as error:
            self._end(error)
        else:
            if not self._running:
                self._end()

    def _search(self) -> None:
        call, error = self.call, None
        assert call.search is not None
        try:
            for requests, prompts in call.batches(self._loop.slots):
                found = call.search.run(requests, prompts, self._stop_if_cancelled)
                for request, sequences in zip(requests, found, strict=True):
                    first = request.prompt_index * call.copies
                    for place, result in enumerate(call.search_results(request, sequences), first):
                        self._keep(place, result, (step for steps in sequences for step in steps))
                self._progress.advance(len(requests))
        except BaseException as raised:  # It is raised again for whoever waits.
            error = raised
        if not self._is_cancelled:
            self.post(partial(self._end, error))

    def _stop_if_cancelled(self) -> None:
        if self._is_cancelled or self._loop.is_stopped:
            raise Closed
