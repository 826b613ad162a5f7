import type { Outbox } from "../../mesh/outbox.ts";
import type { Replica } from "../../mesh/replica.ts";
import { moduleHandler, type WireRequest } from "../../module-rpc/server.ts";
import { lazy } from "../../platform/descriptors.ts";
import { PcxError } from "../../proto/failure.ts";
import type { Call, CallHooks, RunningModule } from "../../proto/module/call.ts";
import type { Declaration } from "../../proto/module/declaration.ts";
import type { HttpPort } from "../../proto/module/http-port.ts";
import type { JsonObject } from "../../proto/module/json.ts";
import type { MailPort } from "../../proto/module/mail-port.ts";
import type { ConnectionSource } from "../../proto/module/on-connection.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { ToolTraffic, ToolTrafficDeps } from "./tool-traffic.ts";

const loadRemoteServers = lazy(() => import("./remote-servers.ts"));

/** The built-ins that run in a gateway, by name. Each is loaded on first use. */
export type GatewayModules = ReadonlyMap<string, (port: HttpPort & MailPort) => Promise<RunningModule>>;

export interface ToolDeps extends ToolTrafficDeps {
  /** This gateway's. */
  readonly name: string;
  readonly replica: Replica;
  readonly outbox: Outbox;
  readonly traffic: ToolTraffic;
}

/** Runs every module of one kind that works on a connection. */
export interface ConnectionModules {
  describe(spec: ModuleSpec): Promise<Declaration>;
  /** Behaves as `RunningModule.call`. Meanwhile it may send through `traffic`, on the module's connection. */
  call(spec: ModuleSpec, call: Call, hooks: CallHooks): Promise<JsonObject>;
}

type BuiltIn = (name: string) => Promise<RunningModule>;

/** Each is loaded on first use. */
const KINDS: Readonly<
  Record<ConnectionSource["kind"], (deps: ToolDeps, builtIn: BuiltIn) => Promise<ConnectionModules>>
> = {
  // The host has turned the call's arguments into those of `http.request`.
  openapi: async (_, builtIn) => {
    const http = await builtIn("http");
    return {
      describe: async () => http.declaration,
      call: (_, call, hooks) => http.call({ ...call, tool: "request" }, hooks),
    };
  },
  mcp: async (deps) => (await loadRemoteServers()).remoteServers(deps),
};

/** Answers hosts' calls of the modules that dial out. */
export function toolHandler(deps: ToolDeps, modules: GatewayModules): (request: WireRequest) => Promise<Uint8Array> {
  const { name: node, traffic, outbox } = deps;
  const builtIns = new Map<string, Promise<RunningModule>>();
  const kinds: Partial<Record<ConnectionSource["kind"], Promise<ConnectionModules>>> = {};

  function builtIn(name: string): Promise<RunningModule> {
    const module = builtIns.get(name) ?? modules.get(name)?.(traffic);
    if (!module) throw new PcxError("unavailable", `the gateway ${node} has no module ${name}; upgrade it`);
    builtIns.set(name, module);
    return module;
  }

  function runnerOf({ kind }: ConnectionSource): Promise<ConnectionModules> {
    kinds[kind] ??= KINDS[kind](deps, builtIn);
    return kinds[kind];
  }

  return moduleHandler({
    node,
    record: (record) => outbox.add("modules", record),
    describe: async (spec) =>
      "connection" in spec.source
        ? (await runnerOf(spec.source)).describe(spec)
        : (await builtIn(spec.name)).declaration,
    call: (spec, call, hooks) =>
      traffic.during({ spec, context: call.context }, async () =>
        "connection" in spec.source
          ? (await runnerOf(spec.source)).call(spec, call, hooks)
          : (await builtIn(spec.name)).call(call, hooks),
      ),
  });
}
