import { PcxError } from "../../proto/failure.ts";
import type { FetchRequest } from "../../proto/gateway/rpc.ts";
import type { HttpOutcome } from "../../proto/module/http-port.ts";
import { MiB } from "../../proto/units.ts";
import type { Fetcher, FetchOptions } from "../pipeline/fetch.ts";
import { toConnection } from "../pipeline/route.ts";
import type { Policy } from "../policy/policy.ts";

export interface ConnectionFetchDeps {
  readonly policy: Policy;
  readonly fetcher: Fetcher;
}

/** Sends pcx's own request by the same path as any other: the connection's rules and credential, the guard, and the log. */
export async function fetchOnConnection(
  { workspace, connection, purpose, method, target, headers = [], body, timeoutMs }: Omit<FetchRequest, "op">,
  { policy, fetcher }: ConnectionFetchDeps,
  options: Pick<FetchOptions, "hidesPath"> = {},
): Promise<HttpOutcome> {
  if (!policy.connections.get(workspace, connection))
    throw new PcxError(
      "not_found",
      `${purpose} names the connection ${connection}, which workspace ${workspace} lacks; add it`,
    );
  return fetcher.fetch(
    { method, target, headers: [...headers.flat(), "User-Agent", "pcx"], body },
    {
      ...options,
      principal: policy.internalPrincipal(workspace, `(${purpose})`, [connection]),
      router: toConnection(connection),
      timeout: { ms: timeoutMs, detail: `connection ${connection} gave ${purpose} no reply within ${timeoutMs} ms` },
      maxReplyBytes: MiB,
    },
  );
}
