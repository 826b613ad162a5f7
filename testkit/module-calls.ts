import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { PcxError } from "../proto/failure.ts";
import type { CallContext, CallHooks, RunningModule } from "../proto/module/call.ts";
import type { Json, JsonObject } from "../proto/module/json.ts";
import { SECOND } from "../proto/units.ts";
import { scratchFolder } from "./scratch.ts";

export type CallOverrides = Partial<CallContext> & { readonly hooks?: Partial<CallHooks> };

/** Calls a tool as the host would for a caller named `tester`. */
export function callTool(
  module: Pick<RunningModule, "call">,
  tool: string,
  input: Json = {},
  { hooks, ...context }: CallOverrides = {},
): Promise<JsonObject> {
  const refuse = (): Promise<never> => Promise.reject(new PcxError("denied", "this test has no host"));
  const sender = { kind: "caller", name: "tester" } as const;
  const deadline = Date.now() + 30 * SECOND;
  return module.call(
    { tool, input, context: { id: "call-1", workspace: "default", caller: "tester", sender, deadline, ...context } },
    { signal: new AbortController().signal, call: refuse, publish: refuse, log: () => {}, ...hooks },
  );
}

/** A scratch folder that holds these files. */
export function folderWith(files: Readonly<Record<string, string | Uint8Array>>): string {
  const folder = scratchFolder();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), content);
  }
  return folder;
}
