import type { ExecOptions } from "../../bindings/typescript/context.ts";
import { Effect, Module } from "../../bindings/typescript/index.ts";

export function createProcessModule(): Module {
  return new Module({
    id: "post-cortex.process",
    version: "1.0.0",
    description: "Runs a granted program in one of the directories that you were given.",
    proto: new URL("proto/process.proto", import.meta.url),
    grants: { files: [{ name: "*", write: true }], processes: ["*"] },
  }).tool<{ program: string; args: string[] } & ExecOptions>(
    "/pcx.process.v1.Process/Run",
    { effect: Effect.WRITE, reach: ["program", "dir"], required: ["program", "dir"] },
    (ctx, { program, args, ...options }) => ctx.exec(program, args, options),
  );
}
