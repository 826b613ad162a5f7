import type { Outbox } from "../../mesh/outbox.ts";
import { moduleHandler, type WireRequest } from "../../module-rpc/server.ts";
import { PcxError } from "../../proto/failure.ts";
import type { RunningModule } from "../../proto/module/call.ts";
import type { HttpPort } from "../../proto/module/http-port.ts";
import type { MailPort } from "../../proto/module/mail-port.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import type { ToolTraffic } from "./tool-traffic.ts";

/** The built-ins that run in a gateway, by name. Each is loaded on first use. */
export type GatewayModules = ReadonlyMap<string, (port: HttpPort & MailPort) => Promise<RunningModule>>;

/** Answers hosts' calls of the modules that dial out. */
export function toolHandler(
  node: string,
  modules: GatewayModules,
  traffic: ToolTraffic,
  outbox: Outbox,
): (request: WireRequest) => Promise<Uint8Array> {
  const loaded = new Map<string, Promise<RunningModule>>();

  function moduleFor({ name }: ModuleSpec): Promise<RunningModule> {
    const module = loaded.get(name) ?? modules.get(name)?.(traffic);
    if (!module) throw new PcxError("unavailable", `the gateway ${node} has no module ${name}; upgrade it`);
    loaded.set(name, module);
    return module;
  }

  return moduleHandler({
    node,
    record: (record) => outbox.add("modules", record),
    describe: async (spec) => (await moduleFor(spec)).declaration,
    call: (spec, call, hooks) =>
      traffic.during({ spec, context: call.context }, async () => (await moduleFor(spec)).call(call, hooks)),
  });
}
