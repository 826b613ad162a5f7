// The languages suite sets the id and the workers.
import { Effect, Module } from "pcx-mesh/module";

const module = new Module({
  id: "worker",
  workers: 0,
  version: "1.0.0",
  proto: "worker.proto",
  uses: ["post-cortex.memory"],
});

module.tool("/Worker/Wait", { effect: Effect.READ }, async (ctx) => {
  await ctx.host.call("memory.get", { key: "k" });
});

module.tool<{ steps: number }>("/Worker/Compute", { effect: Effect.READ }, async (_ctx, { steps }) => {
  let result = 1;
  for (let step = 0; step < steps; step++) result = (result * 31 + step) % 1_000_003;
  return { result };
});

module.run();
