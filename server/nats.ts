import type { Logger } from "pino";
import { readTextFile } from "../files/text-file.ts";
import { type NatsCredentials, type NatsMesh, openNatsMesh } from "../mesh/nats/open.ts";
import type { Settings } from "../proto/config/settings.ts";
import { PcxError } from "../proto/failure.ts";
import type { Tier } from "../proto/fleet/report.ts";

function credentialsOf({ user, password, creds }: Settings["nats"]): NatsCredentials | undefined {
  if (creds !== undefined) return { creds: readTextFile(creds) };
  return user === undefined || password === undefined ? undefined : { user, password };
}

export function openNats(nats: Settings["nats"], role: Tier, name: string, log: Logger): Promise<NatsMesh> {
  const { servers = [], tls } = nats;
  if (servers.length === 0)
    throw new PcxError("invalid", "no NATS server is named; give --nats URL, or run everything with `pcx up`");
  const pem = tls && Object.fromEntries(Object.entries(tls).map(([part, path]) => [part, readTextFile(path)]));
  return openNatsMesh({ servers, name, role, credentials: credentialsOf(nats), tls: pem, log });
}

export function natsUser({ user, servers = [] }: Settings["nats"]): string | undefined {
  const url = URL.parse(servers[0]?.split(",")[0] ?? "");
  return user ?? (url?.password ? decodeURIComponent(url.username) : undefined);
}
