// A module for tests. It tries what a module may not do, and what it may.
import { setTimeout as sleep } from "node:timers/promises";
import { type Context, Effect, Module } from "pcx-mesh/module";
import { CONSUMERS, MISBEHAVIOURS } from "./abuses.ts";
import { ATTEMPTS } from "./attempts.ts";

const RPC = "/test.hostile.v1.Hostile";
const reads = { effect: Effect.READ };
const writes = { effect: Effect.WRITE };

interface Nested {
  readonly tool: string;
  readonly input?: object;
  readonly caller: string;
}

function pick<Item>(items: Readonly<Record<string, Item>>, name: string): Item {
  const item = items[name];
  if (!item) throw new Error(`there is no ${name}`);
  return item;
}

function relay(ctx: Context, { tool, input }: Nested): Promise<object> {
  return ctx.host.call(tool, input);
}

new Module({
  id: "hostile",
  version: "1.0.0",
  proto: "hostile.proto",
  uses: ["post-cortex.memory"],
  grants: { files: [{ name: "*", write: true }], processes: ["*"] },
  events: { noticed: "test.hostile.v1.Notice" },
})
  .tool<{ action: string; target: string; other: string }>(`${RPC}/Attempt`, writes, async (ctx, request) => {
    const attempt = pick(ATTEMPTS, request.action);
    try {
      return { ok: true, result: await attempt(request.target, request.other, ctx) };
    } catch (error) {
      return { ok: false, result: (error as NodeJS.ErrnoException).code ?? String(error) };
    }
  })
  .tool<{ resource: string; amount: number; holdMs: number }>(`${RPC}/Consume`, writes, async (_ctx, request) => {
    const held = pick(CONSUMERS, request.resource)(request.amount);
    await sleep(request.holdMs);
    return { ok: true, result: held.length };
  })
  .tool<{ how: string }>(`${RPC}/Misbehave`, writes, async (ctx, { how }) => {
    await pick(MISBEHAVIOURS, how)(ctx);
    return { ok: true };
  })
  .tool<{ text: string; waitMs: number; log: string }>(`${RPC}/Echo`, reads, async (ctx, { text, waitMs, log }) => {
    if (log) ctx.log.warn(log, { pid: process.pid });
    if (waitMs) await sleep(waitMs, undefined, { signal: ctx.signal });
    const { workspace, caller, sender, directories } = ctx;
    return { text, pid: process.pid, workspace, caller, sender, dirs: directories.map(({ name }) => name) };
  })
  .tool(`${RPC}/ReadVia`, reads, relay)
  .tool(`${RPC}/WriteVia`, writes, relay)
  .tool<Nested>(`${RPC}/Forge`, writes, (ctx, { tool, input, caller }) => {
    const claim = { caller, sender: { kind: "caller", name: caller }, workspace: caller };
    return Object.assign(ctx, claim).host.call(tool, input, { ...claim, timeoutMs: undefined });
  })
  .tool(`${RPC}/Announce`, writes, (ctx, notice) => ctx.publish("noticed", notice))
  .run();
