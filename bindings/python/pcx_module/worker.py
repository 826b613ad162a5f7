import asyncio
import os
import threading
import time
import traceback
from collections.abc import Callable

from .stream import Stream

#: A turn that has run for longer is computing, and what it sends should not wait for its end.
SHORT_TURN_SECONDS = 0.002


class Worker:
    """A thread with an event loop. It is woken once, and writes once, for all that falls in one turn."""

    def __init__(self, stream: Stream) -> None:
        self.loop = asyncio.new_event_loop()
        self.calls = 0
        self._stream = stream
        self._lock = threading.Lock()
        self._inbox: list[Callable[[], object]] = []
        self._outbox: list[bytes] = []
        self._woken_at = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def post(self, work: Callable[[], object]) -> None:
        """From any thread."""
        with self._lock:
            self._inbox.append(work)
            if len(self._inbox) > 1:
                return
        self.loop.call_soon_threadsafe(self._wake)

    def send(self, message: bytes) -> None:
        if threading.get_ident() != self._thread.ident:
            return self._stream.send([message])
        self._outbox.append(message)
        if time.monotonic() - self._woken_at > SHORT_TURN_SECONDS:
            self._flush()
        elif len(self._outbox) == 1:
            self.loop.call_soon(self._flush)

    def _wake(self) -> None:
        self._woken_at = time.monotonic()
        with self._lock:
            inbox, self._inbox = self._inbox, []
        for work in inbox:
            work()

    def _flush(self) -> None:
        outbox, self._outbox = self._outbox, []
        self._stream.send(outbox)

    def _run(self) -> None:
        try:
            self.loop.run_forever()
        except BaseException:
            traceback.print_exc()
        # A handler called `sys.exit`, or stopped the loop. Its calls would never end.
        os._exit(1)
