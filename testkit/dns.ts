import { type DnsServer, type Records, serveDns } from "./dns-server.ts";
import { atEnd } from "./lifetime.ts";

/** A DNS server on loopback for the length of the current test. The TTL is in seconds, 60 by default. */
export async function startDns(records: Record<string, Records>, options?: { ttl?: number }): Promise<DnsServer> {
  const server = await serveDns(records, options);
  atEnd(() => server.close());
  return server;
}
