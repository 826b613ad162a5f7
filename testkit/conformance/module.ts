// module.py is the same module. bindings/conformance.test.ts holds them to one behaviour.
import { once } from "node:events";
import { Effect, Module, ModuleError } from "pcx-mesh/module";

interface Errand {
  readonly name: string;
  readonly input?: object;
}

const module = new Module({
  id: "shop",
  version: "1.0.0",
  proto: "shop/v1/shop.proto",
  description: "Sells.",
  uses: ["post-cortex.memory"],
  connections: ["stock", { name: "bank", allow: ["GET /rates/**"] }],
  events: { placed: "shop.v1.Order" },
  concurrency: 16,
});

module.tool("/shop.v1.Shop/Echo", { effect: Effect.READ }, async (_ctx, order) => order);

module.tool("/shop.v1.Shop/Who", { effect: Effect.READ, name: "whoami" }, async (ctx) => {
  const { id, workspace, caller, sender, run, step, dry, idempotencyKey, timeLeftMs } = ctx;
  return {
    id,
    workspace,
    caller,
    sender: sender.name,
    run,
    step,
    dry,
    idempotencyKey,
    timeLeftMs,
    ...ctx.traceHeaders,
  };
});

module.tool<Errand>(
  "/shop.v1.Shop/Relay",
  { effect: Effect.EXTERNAL, idempotent: true, reach: ["name"], required: ["name"] },
  async (ctx, { name, input }) => {
    ctx.log.warn("relaying", { to: name });
    await ctx.publish("placed", { gift: true });
    return ctx.host.call(name, input, { idempotencyKey: "once", timeoutMs: 20_000 });
  },
);

module.tool<Errand>("/shop.v1.Shop/Fail", { effect: Effect.WRITE }, async (ctx, { name }) => {
  if (name === "with a kind") throw new ModuleError("conflict", "sold out");
  if (name === "by a bug") throw new Error("oops");
  if (name === "by an unknown event") await ctx.publish("lost");
  if (name === "by too long a reply") return { buyerName: "x".repeat(25 * 2 ** 20) };
  return { gift: "yes" };
});

module.tool<Errand>("/shop.v1.Shop/Wait", { effect: Effect.READ }, async (ctx) => {
  ctx.log("waiting");
  await once(ctx.signal, "abort");
  console.log("gave up");
});

module.run();
