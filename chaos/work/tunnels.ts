/** A program that knows the gateway only as its proxy, and has no real key. */
import { randomUUID } from "node:crypto";
import { ProxyAgent, request } from "undici";
import { type Fleet, REPLY_MS } from "../fleet/fleet.ts";
import type { Name } from "../fleet/names.ts";
import { HOSTS } from "../fleet/outside.ts";

export const SECURE = "secure";
const REQUESTS_A_TUNNEL = 3;

/** It trusts only `ca`, which is pcx's. Rejects unless each request gets 200 and its own reply. */
export async function useTunnel(fleet: Fleet, gateway: Name, ca: string): Promise<void> {
  const token = `Bearer ${fleet.credentials.tokens.shop}`;
  const dispatcher = new ProxyAgent({ uri: fleet.urlAt(gateway, "/"), token, requestTls: { ca }, connections: 1 });
  const options = { dispatcher, headers: { authorization: "Bearer unused" }, signal: AbortSignal.timeout(REPLY_MS) };
  try {
    for (let sent = 0; sent < REQUESTS_A_TUNNEL; sent++) {
      const path = `/tunnels/${randomUUID()}`;
      const { statusCode, headers, body } = await request(`https://${HOSTS.secure}${path}`, options);
      const text = await body.text();
      fleet.inspect(`a tunnel through ${gateway}`, JSON.stringify(headers) + text);
      if (statusCode !== 200) throw new Error(`status ${statusCode}`);
      if (JSON.parse(text).path !== path) throw new Error("the reply to another request");
    }
  } finally {
    await dispatcher.destroy();
  }
}
