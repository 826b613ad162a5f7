import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import type { Mesh } from "../mesh/mesh.ts";
import { type NodeAgent, startNodeAgent } from "../node-agent/agent.ts";
import type { RunningModule } from "../proto/module/call.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import { packFolder } from "../proto/module/package.ts";
import type { ModuleSource, ModuleSpec } from "../proto/module/spec.ts";
import { callOnNode, describeOnNode, type Send } from "../proto/module/wire-client.ts";
import type { ModuleLogRecord } from "../proto/module/wire-server.ts";
import { recordingLog, startEmbeddedMesh } from "./mesh.ts";
import { scratchFolder } from "./scratch.ts";

export const GREET_FOLDER = fileURLToPath(new URL("../examples/modules/greet", import.meta.url));
export const HOSTILE_FOLDER = fileURLToPath(new URL("hostile-module", import.meta.url));

export interface RemoteModule extends Pick<RunningModule, "call"> {
  describe(): Promise<Declaration>;
}

export interface TestNode {
  readonly agent: NodeAgent;
  readonly mesh: Mesh;
  /** What it has put in the `modules` log. */
  readonly records: ModuleLogRecord[];
  pack(folder: string): Promise<ModuleSource>;
  /** For `callTool`. */
  module(spec: Partial<ModuleSpec> & Pick<ModuleSpec, "name">): RemoteModule;
}

/** By default, the built-in of that name in the workspace `default`, with no grant. */
export function moduleBehind(send: Send, given: Partial<ModuleSpec> & Pick<ModuleSpec, "name">): RemoteModule {
  const spec = { workspace: "default", source: { builtIn: given.name }, grants: {}, ...given };
  return { call: (call, hooks) => callOnNode(send, spec, call, hooks), describe: () => describeOnNode(send, spec) };
}

/** A real node agent in this process, which drains when the test ends. */
export async function startTestNode({
  name = "n1",
  mesh: given,
  protectedPaths = [],
}: {
  name?: string;
  mesh?: Mesh;
  protectedPaths?: string[];
} = {}): Promise<TestNode> {
  const mesh = given ?? (await startEmbeddedMesh());
  const records: ModuleLogRecord[] = [];
  const outbox = { add: (_log: string, record: object) => void records.push(record as ModuleLogRecord) };
  const { log } = recordingLog();
  const agent = await startNodeAgent({ name, mesh, outbox, folder: scratchFolder(), log, protectedPaths });
  onTestFinished(() => agent.drain(0));
  return {
    agent,
    mesh,
    records,
    pack: async (folder) => ({ package: await mesh.blobs.put(await packFolder(folder)) }),
    module: (spec) => moduleBehind((body, options) => mesh.requests.send({ tier: "node", name }, body, options), spec),
  };
}
