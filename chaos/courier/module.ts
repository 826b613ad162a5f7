// A call of this module crosses every tier: host, node agent, host again, and gateway.
import { Effect, Module } from "pcx-mesh/module";

const module = new Module({
  id: "courier",
  version: "1.0.0",
  proto: "courier.proto",
  uses: ["post-cortex.http"],
  concurrency: 256,
});

module.tool<{ path: string }>("/Courier/Send", { effect: Effect.EXTERNAL }, async (ctx, { path }) => {
  const { body } = await ctx.host.call("http.request", { connection: "api", method: "POST", path });
  ctx.log("sent", { body });
  return { receipt: (body as { receipt: string }).receipt };
});

module.run();
