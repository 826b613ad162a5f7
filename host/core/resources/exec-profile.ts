import { isDeepStrictEqual } from "node:util";
import { Rights } from "../../../access/rights.ts";
import type { CallerSpec } from "../../../proto/config/caller.ts";
import type { Documents, Named, Owner } from "../../../proto/config/documents.ts";
import { isMailUrl } from "../../../proto/config/mail.ts";
import { parseHostRule } from "../../../proto/config/rule-syntax.ts";
import { type ExecProfile, MAX_EXEC_ORIGINS } from "../../../proto/exec/api.ts";
import { placeholdersOf } from "../../../proto/exec/placeholders.ts";
import { PcxError } from "../../../proto/failure.ts";
import type { ProcessReport } from "../../../proto/fleet/report.ts";
import type { GatewayAddress } from "../../../proto/module/relay.ts";

const MAX_OFFERED_ADDRESSES = 16;
const LOOPBACK_BY_WILDCARD: Readonly<Record<string, string>> = { "0.0.0.0": "127.0.0.1", "[::]": "[::1]" };

/** A person's token can decide approvals, and an admin's reaches everything. */
export function requireNoPerson({ name, kind }: Named & CallerSpec): void {
  if (kind !== "person") return;
  const advice = "give the program a caller of its own, and name it with --caller";
  throw new PcxError("denied", `denied: no program runs as ${name}, who is a person; ${advice}`);
}

/** What a program needs to be told in order to use a caller's rights. */
export function surroundingsOf(
  documents: Documents,
  caller: Named & CallerSpec & { readonly owner?: Owner },
): Pick<ExecProfile, "env" | "origins"> {
  const rights = new Rights(caller);
  const connections = documents
    .list("connection", caller.workspace)
    .filter(({ name, reservedFor }) =>
      reservedFor ? rights.pathsOnReserved(name, caller.owner) : rights.pathsOn(name),
    )
    .filter(({ url }) => !isMailUrl(url));
  const origins = [...connections.map(({ url }) => new URL(url).origin), ...(caller.hosts ?? []).flatMap(originsOf)];
  return { env: placeholdersOf(connections), origins: [...new Set(origins)].slice(0, MAX_EXEC_ORIGINS) };
}

/** On a port that is named, `https` stands for a tunnel, which carries any protocol. */
function originsOf(pattern: string): string[] {
  const { host = "*", port } = parseHostRule(pattern) ?? {};
  if (host.includes("*")) return [];
  return typeof port === "number" ? [`https://${host}:${port}`] : [`https://${host}`, `http://${host}`];
}

interface Vantage {
  /** Of the machine that asks. */
  readonly addresses: readonly string[];
  /** The name by which it reached this host. */
  readonly hostname: string;
  readonly publicUrl: string | undefined;
}

/**
 * Where a machine may find a gateway. On its network, one of the fleet's inside addresses may be a stranger's, so those
 * are offered only with a certificate to expect.
 */
export function gatewaysFor(fleet: readonly ProcessReport[], vantage: Vantage): GatewayAddress[] {
  const [local, remote]: [GatewayAddress[], GatewayAddress[]] = [[], []];
  for (const { proxy, ready, addresses } of fleet) {
    if (!proxy || !ready) continue;
    const bound = new URL(proxy.url).hostname;
    const loopback = LOOPBACK_BY_WILDCARD[bound];
    const at = (host: string): GatewayAddress => ({ ...proxy, url: proxy.url.replace(bound, host) });
    const own = loopback ? addresses.map((address) => (address.includes(":") ? `[${address}]` : address)) : [bound];
    if (isDeepStrictEqual(addresses, vantage.addresses)) local.push(at(loopback ?? bound));
    else remote.push(at(vantage.hostname), ...(proxy.fingerprint ? own.map(at) : []));
  }
  // A proxy is named by its origin alone.
  const balancer = URL.parse(vantage.publicUrl ?? "");
  const balanced = balancer?.pathname === "/" ? [{ url: balancer.origin }] : [];
  return [...local, ...balanced, ...remote].slice(0, MAX_OFFERED_ADDRESSES);
}
