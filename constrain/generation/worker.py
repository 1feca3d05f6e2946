"""A decoding loop on a thread of its own."""

import contextvars
import threading
from contextlib import nullcontext

import torch

from constrain.generation.loop.loop import Closed, Loop


class Worker:
    """Every row that the loop takes gets its last news, unless it is cancelled."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self._thread = threading.Thread(
            target=contextvars.copy_context().run, args=[self._run], name="constrain", daemon=True
        )
        self._thread.start()

    def check(self) -> None:
        """Raise unless the calling thread may wait for the loop."""
        if self.loop.is_stopped:
            raise Closed
        if not self._thread.is_alive():
            raise Closed("an engine does not survive a fork; make a new one in this process")
        if threading.current_thread() is self._thread:
            raise RuntimeError("an engine cannot be called from one of its own callbacks")

    def close(self) -> None:
        """Whatever is under way fails, once the present pass has ended."""
        self.loop.stop()
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        loop, closed = self.loop, Closed()
        try:
            is_cuda = loop.model.device.type == "cuda"
            with torch.cuda.device(loop.model.device) if is_cuda else nullcontext():
                while loop.wait_for_rows():
                    loop.advance()
        except BaseException as error:  # The loop itself deals with the errors of a pass.
            closed.__cause__ = error
        loop.stop()
        loop.end(closed)
