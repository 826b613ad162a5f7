/** Load that does not slow down when the gateway does, from callers who give up, to an upstream behind TLS. */
import { Agent, get } from "node:http";
import { SECOND } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Name } from "../fleet/names.ts";
import { SECURE } from "./tunnels.ts";

const REQUESTS_A_SECOND = 250;
const WAVE_MS = 40;
const GIVE_UP_MS = SECOND;
const ENOUGH = 0.95;

export interface Sent {
  readonly at: number;
  /** Undefined while it is open. */
  isServed?: boolean;
}

/** The start of the first stretch of a second's requests, from `since` on, of which enough have been served. */
export function servedAgainAt(sent: readonly Sent[], since: number): number | undefined {
  const later = sent.filter(({ at }) => at >= since);
  const served = (from: number): number =>
    later.slice(from, from + REQUESTS_A_SECOND).filter(({ isServed }) => isServed).length;
  return later.find((_, index) => served(index) >= ENOUGH * REQUESTS_A_SECOND)?.at;
}

export function startSurge(fleet: Fleet, gateway: Name): { sent: readonly Sent[]; stop(): void } {
  const url = fleet.urlAt(gateway, `/c/${SECURE}/slow`);
  const agent = new Agent({ keepAlive: true });
  const headers = { authorization: `Bearer ${fleet.credentials.tokens.shop}` };
  const sent: Sent[] = [];

  function send(): void {
    const one: Sent = { at: Date.now() };
    sent.push(one);
    get(url, { agent, headers, signal: AbortSignal.timeout(GIVE_UP_MS) }, (reply) => {
      reply.resume().on("end", () => (one.isServed = reply.statusCode === 200));
    }).on("error", () => (one.isServed ??= false));
  }

  const timer = setInterval(() => {
    for (let count = 0; count < (REQUESTS_A_SECOND * WAVE_MS) / SECOND; count++) send();
  }, WAVE_MS);
  return {
    sent,
    stop() {
      clearInterval(timer);
      agent.destroy();
    },
  };
}
