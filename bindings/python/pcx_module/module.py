import enum
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .context import Context, Outside
from .errors import ModuleError
from .message_shapes import message_named, to_json, whole_message_shape, write
from .messages import RPCS
from .shapes import BUILT_IN_SHAPES, Mismatch, Shape

Handler = TypeVar("Handler", bound=Callable[[Context, Any], Awaitable[Any]])

NO_SETTINGS = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}


class Effect(enum.StrEnum):
    """What a tool does. A dry run calls a read for real, and simulates the others."""

    READ = "read"
    WRITE = "write"
    EXTERNAL = "external"


@dataclass(frozen=True)
class Tool:
    declaration: dict[str, Any]
    request: Shape
    reply: Shape
    handler: Callable[[Context, Any], Awaitable[Any]]


class Module:
    """
    module = Module(id="greet", version="0.1.0", proto="greet/v1/greet.proto")

    @module.tool("/example.greet.v1.Greeter/Greet", effect=Effect.READ)
    async def greet(ctx: Context, request: pb.GreetRequest) -> pb.GreetResponse:
        return pb.GreetResponse(text=f"Hello, {request.name}")

    module.run()
    """

    def __init__(
        self,
        *,
        id: str,
        version: str,
        proto: str,
        description: str = "",
        uses: Sequence[str] = (),
        grants: Mapping[str, Any] | None = None,
        connections: Sequence[str | Mapping[str, Any]] | None = None,
        dirs: Sequence[str] | None = None,
        events: Mapping[str, str] | None = None,
        concurrency: int = 8,
        workers: int | None = None,
    ) -> None:
        """
        `proto` is a file below `proto/`. `uses` names the modules that `ctx.host.call` may reach, and `connections`
        and `dirs` what it asks to reach through them. `events` gives each event's name, with the full name of its
        message. `concurrency` calls run at once, on `workers` threads that each have an event loop: by default one
        for each core, or only one under the GIL.
        """
        if workers is not None and workers < 1:
            raise ValueError("workers must be 1 or more")
        importlib.import_module(proto.removesuffix(".proto").replace("-", "_").replace("/", ".") + "_pb2")
        self._id = id
        self._concurrency = concurrency
        self._workers = workers
        self._tools: dict[str, Tool] = {}
        self._events = {name: whole_message_shape(message) for name, message in (events or {}).items()}
        self._declaration = {
            "id": id,
            "version": version,
            "description": description,
            "concurrency": concurrency,
            "events": [
                {"name": name, "description": _description_of(message), "payload": self._events[name].schema}
                for name, message in (events or {}).items()
            ],
            "grants": dict(grants or {}),
            "uses": list(uses),
            "settings": NO_SETTINGS,
            **{name: asked for name, asked in (("connections", connections), ("dirs", dirs)) if asked is not None},
        }

    def tool(
        self,
        rpc: str,
        *,
        effect: Effect,
        name: str | None = None,
        idempotent: bool = False,
        reach: Sequence[str] = (),
        required: Sequence[str] = (),
    ) -> Callable[[Handler], Handler]:
        """
        Serves an RPC of the proto as a tool, by default under the RPC's name with a small first letter.

        If it is `idempotent`, a second call with the same `ctx.idempotency_key` does nothing more. `reach` names the
        arguments that say what the tool acts on, and `required` those that a caller must give.
        """
        if rpc not in RPCS:
            raise ValueError(f"the proto has no unary RPC {rpc}; it has: {', '.join(RPCS)}")
        method, last = RPCS[rpc], rpc.rpartition("/")[2]
        name = name or last[0].lower() + last[1:]
        if name in self._tools:
            raise ValueError(f"two tools are named {name}")
        required, reach = (_json_names(method.request, names, name) for names in (required, reach))
        request, reply = whole_message_shape(method.request, required), whole_message_shape(method.reply)
        declaration = {
            "name": name,
            "rpc": rpc,
            "description": method.description,
            "effect": effect,
            "idempotent": idempotent,
            "reach": reach,
            "input": request.schema,
            "output": reply.schema,
        }

        def add(handler: Handler) -> Handler:
            _require_async(handler, name)
            self._tools[name] = Tool(declaration, request, reply, handler)
            return handler

        return add

    def run(self) -> None:
        """Serves on the socket that the node agent gives. Does nothing when a test imports `module.py`."""
        if os.path.basename(sys.argv[0]) == "module.py":
            from .serve import serve

            serve(self)

    def _declare(self) -> dict[str, Any]:
        return self._declaration | {"tools": [tool.declaration for tool in self._tools.values()]}

    def _context(self, call: Mapping[str, Any], outside: Outside) -> Context:
        return Context(call, self._events, outside)

    async def _answer(self, tool_name: str, arguments: object, ctx: Context) -> bytes:
        """Runs one call, and gives its reply as JSON."""
        name = f"{self._id}.{tool_name}"
        tool = self._tools.get(tool_name)
        if tool is None:
            raise ModuleError("not_found", f"there is no tool {name}")
        try:
            request = tool.request.read(arguments, 0)
        except Mismatch as mismatch:
            raise ModuleError("invalid", f"{name}: {mismatch.describe('the arguments')}") from None
        try:
            reply = await tool.handler(ctx, request)
            what = f"the reply of {name}"
            return to_json(write(tool.reply, {} if reply is None else reply, what), what)
        except ModuleError:
            raise
        except Exception as error:
            ctx.log.error(traceback.format_exc())
            raise ModuleError("internal", f"{name} failed: {str(error) or type(error).__name__}") from error
        finally:
            ctx._outside = None


def _require_async(handler: object, tool: str) -> None:
    if not inspect.iscoroutinefunction(handler):
        raise TypeError(f"the handler of {tool} must be an async def")


def _description_of(message: str) -> str:
    return "" if message in BUILT_IN_SHAPES else message_named(message).__doc__ or ""


def _json_names(message: str, names: Sequence[str], tool: str) -> list[str]:
    """An author may name an argument as Python or as JSON does."""
    fields = [] if message in BUILT_IN_SHAPES else message_named(message).__fields__.values()
    known = {name: each.json_name for each in fields for name in (each.name, each.json_name)}
    for name in names:
        if name not in known:
            has = ", ".join(each.json_name for each in fields)
            raise ValueError(f'the tool {tool} has no argument "{name}"; it has: {has}')
    return [known[name] for name in names]
