"""Calls a module's tools in a test, with no pcx."""

import inspect
import time
from collections.abc import Callable, Mapping
from typing import Any

from .context import Level, Payload
from .errors import ModuleError
from .exact_json import loads
from .message_shapes import to_json
from .module import Module

CALL_SECONDS = 30


class FakeHost:
    """
    host = FakeHost(module, tools={"memory.get": lambda request: {"value": 1}})
    reply = await host.call("greet", pb.GreetRequest(name="Ada"))

    `tools` stands in for other modules, by the name that the handler gives to `ctx.host.call`.
    """

    def __init__(self, module: Module, tools: Mapping[str, Callable[[dict[str, Any]], Any]] | None = None) -> None:
        self._module = module
        self._outside = _Outside(tools or {})
        #: What handlers did, in order: `(tool, request)`, `(event, payload)` and `(level, message, fields)`.
        self.calls = self._outside.calls
        self.events = self._outside.events
        self.logs = self._outside.logs

    async def call(self, tool: str, request: Payload | None = None, *, caller: str = "tester", **context: Any) -> Any:
        """Gives the reply's message, or raises a `ModuleError`. `context` sets members of `ctx`, such as `dry`."""
        call = {
            "id": "test",
            "workspace": "default",
            "caller": caller,
            "sender": {"kind": "caller", "name": caller},
            "deadline": (time.time() + context.pop("time_left", CALL_SECONDS)) * 1000,
            "idempotencyKey": context.pop("idempotency_key", None),
        }
        arguments = loads(to_json(request or {}, "the request"))
        reply = await self._module._answer(tool, arguments, self._module._context(call | context, self._outside))
        return self._module._tools[tool].reply.read(loads(reply), 0)


class _Outside:
    def __init__(self, tools: Mapping[str, Callable[[dict[str, Any]], Any]]) -> None:
        self._tools = tools
        self.calls: list[tuple[str, dict[str, Any]]] = []
        self.events: list[tuple[str, dict[str, Any]]] = []
        self.logs: list[tuple[Level, str, dict[str, Any]]] = []

    async def call(self, tool: str, request: bytes, idempotency_key: str | None, timeout_ms: int | None) -> Any:
        self.calls.append((tool, loads(request)))
        if tool not in self._tools:
            raise ModuleError("not_found", f"the fake host has no tool {tool}; add it to its tools")
        answer = self._tools[tool](loads(request))
        return loads(to_json((await answer if inspect.isawaitable(answer) else answer) or {}, "the answer"))

    async def publish(self, event: str, payload: bytes) -> None:
        self.events.append((event, loads(payload)))

    def log(self, level: Level, message: str, fields: bytes | None) -> None:
        self.logs.append((level, message, loads(fields or b"{}")))
