"""module.ts is the same module. bindings/conformance.test.ts holds them to one behaviour."""

import asyncio
from typing import Any

from pcx_module import Context, Effect, Message, Module, ModuleError
from shop.v1 import shop_pb2 as pb

module = Module(
    id="shop",
    version="1.0.0",
    proto="shop/v1/shop.proto",
    description="Sells.",
    uses=["post-cortex.memory"],
    connections=["stock", {"name": "bank", "allow": ["GET /rates/**"]}],
    events={"placed": "shop.v1.Order"},
    concurrency=16,
)


@module.tool("/shop.v1.Shop/Echo", effect=Effect.READ)
async def echo(ctx: Context, order: pb.Order) -> pb.Order:
    return order


@module.tool("/shop.v1.Shop/Who", effect=Effect.READ, name="whoami")
async def who(ctx: Context, request: Message) -> dict[str, Any]:
    same = {name: getattr(ctx, name) for name in ("id", "workspace", "caller", "run", "step", "dry")}
    same |= ctx.trace_headers
    return same | {"sender": ctx.sender.name, "idempotencyKey": ctx.idempotency_key, "timeLeftMs": ctx.time_left * 1000}


@module.tool("/shop.v1.Shop/Relay", effect=Effect.EXTERNAL, idempotent=True, reach=["name"], required=["name"])
async def relay(ctx: Context, errand: pb.Errand) -> dict[str, Any]:
    ctx.log.warn("relaying", to=errand.name)
    await ctx.publish("placed", pb.Order(gift=True))
    return await ctx.host.call(errand.name, errand.input, idempotency_key="once", timeout=20)


@module.tool("/shop.v1.Shop/Fail", effect=Effect.WRITE)
async def fail(ctx: Context, errand: pb.Errand) -> pb.Order:
    if errand.name == "with a kind":
        raise ModuleError("conflict", "sold out")
    if errand.name == "by a bug":
        raise RuntimeError("oops")
    if errand.name == "by an unknown event":
        await ctx.publish("lost")
    if errand.name == "by too long a reply":
        return pb.Order(buyer_name="x" * 25 * 2**20)
    return pb.Order(gift="yes")


@module.tool("/shop.v1.Shop/Wait", effect=Effect.READ)
async def wait(ctx: Context, errand: pb.Errand) -> None:
    ctx.log("waiting")
    try:
        await asyncio.Event().wait()
    finally:
        if ctx.cancelled:
            print("gave up")


module.run()
