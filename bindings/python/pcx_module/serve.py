"""Serves module.proto. The main thread reads the stream, and hands each call to a worker with an event loop."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import stat
import sys
import sysconfig
import threading
from typing import TYPE_CHECKING, Any, NoReturn, cast

from . import exact_json, frames
from .context import Level
from .errors import Kind, ModuleError
from .frames import Value
from .stream import Stream
from .worker import Worker

if TYPE_CHECKING:
    from .module import Module

SOCKET_FD = 3
MAX_TEXT_CHARACTERS = 64 * 1024
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def serve(module: Module) -> NoReturn:
    """Until the node agent hangs up."""
    try:
        is_socket = stat.S_ISSOCK(os.fstat(SOCKET_FD).st_mode)
    except OSError:
        is_socket = False
    if not is_socket:
        sys.exit("a module is started by pcx: try it with pcx module test")
    os.set_blocking(SOCKET_FD, True)
    Session(module, Stream(SOCKET_FD)).run()
    os._exit(0)


def has_gil() -> bool:
    return bool(getattr(sys, "_is_gil_enabled", lambda: True)())


class Session:
    def __init__(self, module: Module, stream: Stream) -> None:
        self.module = module
        self._stream = stream
        cores = 1 if has_gil() else len(os.sched_getaffinity(0))
        self._workers = [Worker(stream) for _ in range(min(module._workers or cores, max(module._concurrency, 1)))]
        self._lock = threading.Lock()
        self._calls: dict[int, Call] = {}
        self._requests: dict[int, tuple[Worker, asyncio.Future[dict[int, Any]]]] = {}
        self._last_request = 0

    def run(self) -> None:
        declaration: dict[int, Value] = {frames.DECLARATION: json.dumps(self.module._declare())}
        self._workers[0].post(lambda: self.send(declaration))
        for message in self._stream.messages():
            self._receive(frames.decode(message))

    def send(self, frame: dict[int, Value], worker: Worker | None = None) -> None:
        """With the rest of a worker's turn, or else at once."""
        # A package can turn it on at any import.
        if FREE_THREADED and has_gil():
            frame[frames.GIL_TURNED_ON] = True
        if worker:
            worker.send(frames.encode(frame))
        else:
            self._stream.send([frames.encode(frame)])

    def finish(self, call: Call, result: dict[int, Value]) -> None:
        """Only a call's first result is sent."""
        with self._lock:
            if self._calls.get(call.id) is not call:
                return
            del self._calls[call.id]
            call.worker.calls -= 1
        self.send({frames.ID: call.id, **result}, call.worker)

    async def request(self, call: Call, frame: dict[int, Value]) -> Any:
        answered = asyncio.get_running_loop().create_future()
        with self._lock:
            id = self._last_request = self._last_request % 0xFFFF_FFFF + 1
            self._requests[id] = call.worker, answered
        self.send({frames.ID: id, frames.PARENT: call.id, **frame}, call.worker)
        answer = await answered
        if frames.FAILURE in answer:
            raise _error_in(answer[frames.FAILURE])
        return exact_json.loads(answer[frames.OUTPUT])

    def _receive(self, frame: dict[int, Any]) -> None:
        id = frame.get(frames.ID, 0)
        with self._lock:
            if frames.CALL in frame:
                worker = min(self._workers, key=lambda each: each.calls)
                worker.calls += 1
                self._calls[id] = Call(self, worker, id, frame[frames.CALL])
            elif frames.CANCEL in frame:
                if call := self._calls.get(id):
                    call.cancel(_error_in(frame[frames.CANCEL]))
            elif id in self._requests:
                worker, answered = self._requests.pop(id)
                if answered.get_loop() is worker.loop:
                    worker.post(lambda: _settle(answered, frame))
                else:
                    # A handler asked from a loop of its own, which may have closed since.
                    with contextlib.suppress(RuntimeError):
                        answered.get_loop().call_soon_threadsafe(_settle, answered, frame)


class Call:
    """One open call, and its `Outside`."""

    def __init__(self, session: Session, worker: Worker, id: int, message: memoryview) -> None:
        self.worker = worker
        self.id = id
        self._session = session
        tool, arguments, context = frames.texts(message, 3)
        self._ctx = session.module._context(json.loads(context), self)
        worker.post(lambda: self._start(tool, arguments))

    def cancel(self, reason: ModuleError) -> None:
        """From the reading thread, so that a handler which never awaits can see it too."""
        self._ctx.cancelled = True
        self.worker.post(lambda: self._stop(reason))

    def _start(self, tool: str, arguments: str) -> None:
        self._task = self.worker.loop.create_task(self._answer(tool, arguments))

    def _stop(self, reason: ModuleError) -> None:
        self._fail(reason)
        self._task.cancel()

    async def _answer(self, tool: str, arguments: str) -> None:
        try:
            reply = await self._session.module._answer(tool, exact_json.loads(arguments), self._ctx)
            self._session.finish(self, {frames.OUTPUT: reply})
        except ModuleError as error:
            self._fail(error)
        except (Exception, asyncio.CancelledError) as error:
            self._fail(ModuleError("internal", f"{tool} failed: {error!r}"))

    def _fail(self, error: ModuleError) -> None:
        self._session.finish(self, {frames.FAILURE: frames.in_order(error.kind, error.message[:MAX_TEXT_CHARACTERS])})

    async def call(self, tool: str, request: bytes, idempotency_key: str | None, timeout_ms: int | None) -> Any:
        nested = frames.in_order(tool, request, idempotency_key, timeout_ms)
        return await self._session.request(self, {frames.TOOL_CALL: nested})

    async def publish(self, event: str, payload: bytes) -> None:
        await self._session.request(self, {frames.EVENT: frames.in_order(event, payload)})

    def log(self, level: Level, message: str, fields: bytes | None) -> None:
        line = frames.in_order(level, message[:MAX_TEXT_CHARACTERS], fields)
        self._session.send({frames.PARENT: self.id, frames.LOG: line})


def _settle(answered: asyncio.Future[dict[int, Any]], frame: dict[int, Any]) -> None:
    if not answered.cancelled():
        answered.set_result(frame)


def _error_in(failure: memoryview) -> ModuleError:
    kind, message = frames.texts(failure, 2)
    return ModuleError(cast(Kind, kind), message)
