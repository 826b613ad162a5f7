import { randomUUID } from "node:crypto";
import type { SecureContext } from "node:tls";
import type { Target } from "../../netguard/guard.ts";

/** Where a request goes, and on what terms. */
export interface Destination extends Target {
  readonly origin: string;
  readonly secure: boolean;
  readonly secureContext?: SecureContext | undefined;
  /** Sockets are shared only under one key, so one opened under a `private` exception serves nobody who lacks it. */
  readonly poolKey: string;
  /** Its socket carries one request. */
  readonly isSingleUse?: true;
}

/** For a request that must not meet a stale socket, because it could not be sent again. */
export function singleUse(url: URL, granted: Target["granted"], secureContext: SecureContext | undefined): Destination {
  return { ...endpointOf(url), granted, secureContext, poolKey: randomUUID(), isSingleUse: true };
}

const DEFAULT_PORTS: Readonly<Record<string, number>> = { "https:": 443, "smtp:": 587, "smtps:": 465 };

/** The host by value: `URL` has already read `127.1` and `0x7f000001` as the addresses that they are. */
export function endpointOf(url: URL): Pick<Destination, "origin" | "secure" | "host" | "port"> {
  const secure = url.protocol === "https:" || url.protocol === "smtps:";
  const port = url.port ? Number(url.port) : (DEFAULT_PORTS[url.protocol] ?? 80);
  return { origin: url.origin, secure, host: url.hostname.replace(/\.$/, ""), port };
}

/** The same for every spelling of one origin. */
export function originKey(url: URL): string {
  const { host, port } = endpointOf(url);
  return `${url.protocol}${host}:${port}`;
}
