import { Effect, Module } from "pcx-mesh/module";

const module = new Module({ id: "greet", version: "0.1.0", proto: "greet/v1/greet.proto", description: "Says hello." });

module.tool<{ name: string }>("/example.greet.v1.Greeter/Greet", { effect: Effect.READ }, async (_ctx, { name }) => ({
  text: `Hello, ${name}`,
}));

module.run();
