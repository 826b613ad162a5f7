import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { packFolder } from "../files/module-package.ts";
import { createRequests } from "../mesh/embedded/requests.ts";
import type { Blobs, Mesh } from "../mesh/mesh.ts";
import { hashOf } from "../mesh/rules.ts";
import { callOnNode, describeOnNode, type Send, trialOnNode } from "../module-rpc/client.ts";
import type { ModuleLogRecord } from "../module-rpc/server.ts";
import { type NodeAgent, type NodeAgentOptions, startNodeAgent } from "../node-agent/agent.ts";
import type { RunningModule } from "../proto/module/call.ts";
import type { Declaration } from "../proto/module/declaration.ts";
import type { ModuleSource, ModuleSpec } from "../proto/module/spec.ts";
import type { Trial } from "../proto/module/trial.ts";
import { recordingLog, startEmbeddedMesh } from "./mesh.ts";
import { scratchFolder } from "./scratch.ts";

export const GREET_FOLDER = fileURLToPath(new URL("../examples/modules/greet", import.meta.url));
export const HOSTILE_FOLDER = fileURLToPath(new URL("hostile-module", import.meta.url));

export interface RemoteModule extends Pick<RunningModule, "call"> {
  describe(): Promise<Declaration>;
  trial(): Promise<Trial>;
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
  return {
    call: (call, hooks) => callOnNode(send, spec, call, hooks),
    describe: () => describeOnNode(send, spec),
    trial: () => trialOnNode(send, spec),
  };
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

export interface SharedNode extends Pick<TestNode, "agent" | "records" | "module"> {
  /** By hash. Unlike a real store, it gives back whatever a test puts here. */
  readonly blobs: Map<string, Uint8Array>;
  put(blob: Uint8Array): string;
}

/** A real node agent for several tests, which must drain it. */
export async function startSharedNode(
  options: Pick<NodeAgentOptions, "environment" | "trialMs"> = {},
): Promise<SharedNode> {
  const blobs = new Map<string, Uint8Array>();
  const mesh = { requests: createRequests(), blobs: { get: async (hash) => blobs.get(hash) } as Blobs };
  const records: ModuleLogRecord[] = [];
  const outbox = { add: (_log: string, record: object) => void records.push(record as ModuleLogRecord) };
  const folder = mkdtempSync(join(tmpdir(), "pcx-test-node-"));
  const { log } = recordingLog();
  const agent = await startNodeAgent({ name: "n1", mesh, outbox, folder, log, protectedPaths: [], ...options });
  return {
    agent: { ...agent, drain: (ms) => agent.drain(ms).finally(() => rmSync(folder, { recursive: true })) },
    records,
    blobs,
    put(blob) {
      blobs.set(hashOf(blob), blob);
      return hashOf(blob);
    },
    module: (spec) => moduleBehind((body, sent) => mesh.requests.send({ tier: "node", name: "n1" }, body, sent), spec),
  };
}
