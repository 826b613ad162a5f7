import { PcxError } from "../../proto/failure.ts";
import type { ConnectionSource } from "../../proto/module/on-connection.ts";
import type { ModuleSpec } from "../../proto/module/spec.ts";
import { formatDuration } from "../../proto/units.ts";
import { RemoteServer } from "../mcp/remote-server.ts";
import { MAX_WAIT_MS } from "../mcp/session.ts";
import type { Send } from "../mcp/transport.ts";
import { toConnection } from "../pipeline/route.ts";
import type { Connection } from "../policy/connection.ts";
import type { ConnectionModules, ToolDeps } from "./tools.ts";

/** The modules that are MCP servers on connections. Sessions end with any change of the connection or its login. */
export function remoteServers({ name: node, policy, fetcher, traffic, outbox, replica }: ToolDeps): ConnectionModules {
  const servers = new WeakMap<Connection, Map<string, RemoteServer>>();

  function serverOf(spec: ModuleSpec): RemoteServer {
    const { workspace, name } = spec;
    const connection = policy.connections.get(workspace, connectionOf(spec));
    if (!connection) {
      const why = `module ${name} names the connection ${connectionOf(spec)}, which workspace ${workspace} lacks; add it`;
      throw new PcxError("unavailable", why);
    }
    const byModule = servers.get(connection) ?? new Map<string, RemoteServer>();
    const server =
      byModule.get(name) ??
      new RemoteServer({
        name,
        connection: connectionOf(spec),
        sendOwn: ownSender(spec, connection),
        warn: (message) =>
          outbox.add("modules", {
            at: new Date().toISOString(),
            workspace,
            module: name,
            node,
            level: "warn",
            message,
          }),
      });
    servers.set(connection, byModule.set(name, server));
    return server;
  }

  function ownSender({ workspace, name: module }: ModuleSpec, { document }: Connection): Send {
    const { name, url } = document;
    const detail = `the MCP server of module ${module} gave no reply within ${formatDuration(MAX_WAIT_MS)}`;
    return async ({ headers, ...request }, signal) => {
      // A session's id is for the server that gave it.
      if (policy.connections.get(workspace, name)?.document.url !== url)
        throw new PcxError("unavailable", `connection ${name} has changed; try again`);
      return fetcher.stream(
        { ...request, target: "", headers: [...headers.flat(), "User-Agent", "pcx"] },
        {
          principal: { ...policy.internalPrincipal(workspace, "(mcp)", [name]), module },
          router: toConnection(name),
          timeout: { ms: MAX_WAIT_MS, detail },
        },
        signal,
      );
    };
  }

  return {
    async describe(spec) {
      // A host asks as soon as it has committed the module, or a login.
      await replica.catchUp();
      return serverOf(spec).describe();
    },
    call: async (spec, call, hooks) =>
      serverOf(spec).call(call, hooks, ({ headers, ...ask }, signal) =>
        traffic.stream(
          call.context,
          { ...ask, connection: connectionOf(spec), target: "", headers: [...headers, ["User-Agent", "pcx"]] },
          signal,
        ),
      ),
  };
}

function connectionOf({ source }: ModuleSpec): string {
  return (source as ConnectionSource).connection;
}
