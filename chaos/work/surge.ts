/** Load that does not slow down when the gateway does, from callers who give up, to an upstream behind TLS. */
import { connect, type Socket } from "node:net";
import { SECOND } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Name } from "../fleet/names.ts";
import { PORTS } from "../fleet/programs.ts";
import { SECURE } from "./tunnels.ts";

const WAVE_MS = 40;
const GIVE_UP_MS = SECOND;
const ENOUGH = 0.95;

export interface Sent {
  readonly at: number;
  isServed: boolean;
}

/** The start of the first stretch of a second's requests, from `since` on, of which enough have been served. */
export function servedAgainAt(sent: readonly Sent[], since: number, perSecond: number): number | undefined {
  const later = sent.filter(({ at }) => at >= since);
  const served = (from: number): number =>
    later.slice(from, from + perSecond).filter(({ isServed }) => isServed).length;
  return later.find((_, index) => served(index) >= ENOUGH * perSecond)?.at;
}

export function startSurge(fleet: Fleet, gateway: Name, perSecond: number): { sent: readonly Sent[]; stop(): void } {
  const { address } = fleet.machines[gateway];
  const head = `GET /c/${SECURE}/slow HTTP/1.1\r\nHost: ${address}\r\nAuthorization: Bearer ${fleet.credentials.tokens.shop}\r\n\r\n`;
  const sent: Sent[] = [];
  const idle = new Set<Socket>();
  const busy = new Map<Socket, Sent>();

  // Bare sockets cost a fraction of an HTTP client, and a reply that is a success has no body.
  function dial(): Socket {
    const socket = connect(PORTS.gateway, address).on("error", () => {});
    socket.on("close", () => idle.delete(socket));
    return socket.on("data", (reply) => {
      const one = busy.get(socket);
      busy.delete(socket);
      if (one && reply.toString("latin1").startsWith("HTTP/1.1 200")) {
        one.isServed = Date.now() - one.at <= GIVE_UP_MS;
        idle.add(socket);
      } else socket.destroy();
    });
  }

  const timer = setInterval(() => {
    const at = Date.now();
    for (const [socket, one] of busy) if (at - one.at > GIVE_UP_MS) busy.delete(socket.destroy());
    for (let count = 0; count < (perSecond * WAVE_MS) / SECOND; count++) {
      const [socket = dial()] = idle;
      const one = { at, isServed: false };
      idle.delete(socket);
      busy.set(socket, one);
      sent.push(one);
      socket.write(head);
    }
  }, WAVE_MS);
  return {
    sent,
    stop() {
      clearInterval(timer);
      for (const socket of [...idle, ...busy.keys()]) socket.destroy();
    },
  };
}
