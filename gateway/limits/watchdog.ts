import { formatDuration } from "../../proto/units.ts";
import type { Fault } from "../http/fault.ts";

/** What a request can be waiting for, and what its caller is told if that does not come in time. */
const LATE = {
  body: (time: string) => `no byte of the request's body came for ${time}; send it again`,
  token: (time: string, host: string) =>
    `the token for ${host} was not renewed within ${time}, so nothing was sent; the renewal goes on, so try again`,
  secret: (time: string, host: string) =>
    `the secret for ${host} was not fetched within ${time}, so nothing was sent; the fetch goes on, so try again`,
  socket: (time: string, host: string) =>
    `no connection to ${host} was free within ${time}, so nothing was sent; try again, or raise limits.connect`,
  reply: (time: string, host: string) =>
    `${host} sent no reply within ${time}; it may still act on the request. Raise limits.timeout if it needs longer`,
  traffic: (time: string, host: string) =>
    `no byte moved to or from ${host} for ${time}; raise limits.idle if it may be silent for longer`,
};

/** One request's current timeout. It has no timer: one sweep checks all requests, which costs far less. */
export class Watchdog {
  #awaited: keyof typeof LATE = "reply";
  #timeoutMs = Infinity;
  #progressAt = 0;

  /** Runs out unless `progress` is called within every `ms`. Replaces any earlier timeout. */
  expect(what: keyof typeof LATE, ms: number, graceMs = 0): void {
    this.#awaited = what;
    this.#timeoutMs = ms;
    this.#progressAt = performance.now() + graceMs;
  }

  progress(): void {
    this.#progressAt = performance.now();
  }

  /** Undefined until the time has run out. */
  check(now: number, host: string): Fault | undefined {
    if (now - this.#progressAt < this.#timeoutMs) return undefined;
    return { code: "timeout", detail: LATE[this.#awaited](formatDuration(this.#timeoutMs), host) };
  }
}
