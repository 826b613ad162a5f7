import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeVar, overload

from .errors import ModuleError
from .message_shapes import shape_of, to_json, write
from .messages import Message, proto_name
from .shapes import Mismatch, Shape

Reply = TypeVar("Reply", bound=Message)
Level = Literal["debug", "info", "warn", "error"]
Payload = Message | Mapping[str, Any]


class Outside(Protocol):
    """What is on the far side of a call's context: the stream to the node agent, or a test's host. Bytes are JSON."""

    async def call(self, tool: str, request: bytes, idempotency_key: str | None, timeout_ms: int | None) -> Any: ...

    async def publish(self, event: str, payload: bytes) -> None: ...

    def log(self, level: Level, message: str, fields: bytes | None) -> None: ...


@dataclass(frozen=True)
class Sender:
    kind: Literal["caller", "module", "workflow", "agent"]
    name: str


class Context:
    """One call of a tool."""

    def __init__(self, call: Mapping[str, Any], events: Mapping[str, Shape], outside: Outside) -> None:
        self.id: str = call["id"]
        self.workspace: str = call["workspace"]
        #: The caller who first asked.
        self.caller: str = call["caller"]
        #: Who made this very call: that caller, or a module, workflow or agent on the way.
        self.sender = Sender(call["sender"]["kind"], call["sender"]["name"])
        #: The workflow run and step that the call is part of.
        self.run: str | None = call.get("run")
        self.step: str | None = call.get("step")
        self.dry: bool = call.get("dry", False)
        self.idempotency_key: str | None = call.get("idempotencyKey")
        #: The caller gave up, or the time ran out. An `await` then raises `CancelledError`; a loop can look here.
        self.cancelled = False
        self._deadline: float = call["deadline"] / 1000
        self._trace: Mapping[str, str] | None = call.get("trace")
        self._events = events
        self._outside: Outside | None = outside

    @property
    def trace_headers(self) -> dict[str, str]:
        """`traceparent` and `tracestate`, for the requests that the module sends by itself. Empty outside a trace."""
        if not (trace := self._trace):
            return {}
        parent = {"traceparent": "00-{traceId}-{spanId}-{flags}".format_map(trace)}
        return {**parent, "tracestate": trace["state"]} if "state" in trace else parent

    @property
    def time_left(self) -> float:
        """In seconds."""
        return max(0.0, self._deadline - time.time())

    @property
    def host(self) -> "Host":
        return Host(self)

    @property
    def log(self) -> "Log":
        return Log(self)

    async def publish(self, event: str, payload: Payload | None = None) -> None:
        """Emits a declared event."""
        if event not in self._events:
            raise ModuleError("internal", f'the module does not declare the event "{event}"; add it to events')
        what = f"the event {event}"
        await self._live().publish(event, to_json(write(self._events[event], payload or {}, what), what))

    def _live(self) -> Outside:
        if self._outside is None:
            raise ModuleError("cancelled", "the call has ended, so its context can no longer be used")
        return self._outside


class Host:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @overload
    async def call(
        self,
        tool: str,
        request: Payload | None = ...,
        *,
        idempotency_key: str | None = ...,
        timeout: float | None = ...,
    ) -> dict[str, Any]: ...

    @overload
    async def call(
        self,
        tool: str,
        request: Payload | None = ...,
        *,
        reply: type[Reply],
        idempotency_key: str | None = ...,
        timeout: float | None = ...,
    ) -> Reply: ...

    async def call(
        self,
        tool: str,
        request: Payload | None = None,
        *,
        reply: type[Message] | None = None,
        idempotency_key: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Calls a tool of a module in `uses`, by `MODULE.TOOL` or by RPC path. Fails with a `ModuleError`.

        It gives a dict, or a message of the class `reply`. `timeout` is in seconds, and can only shorten the time left.
        """
        timeout_ms = None if timeout is None else int(max(0, min(timeout, self._ctx.time_left)) * 1000)
        encoded = to_json(request or {}, f"the request to {tool}")
        answer = await self._ctx._live().call(tool, encoded, idempotency_key, timeout_ms)
        if reply is None:
            return answer
        known = {name for each in reply.__fields__.values() for name in (each.json_name, proto_name(each.name))}
        try:
            return shape_of(reply).read({name: value for name, value in answer.items() if name in known}, 0)
        except Mismatch as mismatch:
            detail = f"the reply of {tool} is no {reply.__name__}: {mismatch.describe('it')}"
            raise ModuleError("internal", detail) from None


class Log:
    """`log(...)` is `log.info(...)`."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    def debug(self, message: str, /, **fields: Any) -> None:
        self._write("debug", message, fields)

    def info(self, message: str, /, **fields: Any) -> None:
        self._write("info", message, fields)

    def warn(self, message: str, /, **fields: Any) -> None:
        self._write("warn", message, fields)

    def error(self, message: str, /, **fields: Any) -> None:
        self._write("error", message, fields)

    __call__ = info
    warning = warn

    def _write(self, level: Level, message: str, fields: Mapping[str, Any]) -> None:
        if outside := self._ctx._outside:
            # JSON has no NaN or Infinity, so they are logged as text.
            plain = json.loads(json.dumps(fields, default=str), parse_constant=str)
            outside.log(level, str(message), json.dumps(plain).encode() if fields else None)
