import type { RecordWithTtl } from "node:dns";
import { Resolver } from "node:dns/promises";
import { systemCode } from "./error.ts";

const QUERY_TIMEOUT_MS = 1500;
const QUERY_TRIES = 2;
/** Under the 250 ms to which c-ares may cut a timeout. */
const REPEAT_EVERY_MS = 200;

type Query = (resolver: Resolver) => Promise<RecordWithTtl[]>;

export interface NameServers {
  query(name: string, family: 4 | 6): Promise<RecordWithTtl[]>;
  cancel(): void;
}

export function isAbsence(error: unknown): boolean {
  return ["ENOTFOUND", "ENODATA"].includes(systemCode(error));
}

/**
 * Asks `servers`, or if there are none the machine's. One Resolver takes every query, and learns which servers answer.
 * It also learns their speed, and then gives up early on one that slows down. So a slow query is repeated on a new
 * Resolver, which waits the whole timeout. The repeats of each interval share one, and so share its sockets.
 */
export function createNameServers(servers: readonly string[]): NameServers {
  const createResolver = (tries: number): Resolver => {
    const resolver = new Resolver({ timeout: QUERY_TIMEOUT_MS, tries });
    if (servers.length > 0) resolver.setServers(servers);
    return resolver;
  };
  const usual = createResolver(QUERY_TRIES);
  const repeating = new Set<Resolver>();
  /** Unanswered, and not yet repeated. */
  const waiting = new Set<{ readonly since: number; repeat(on: Promise<Resolver>): Promise<unknown> }>();
  let scheduled = false;

  function repeatLater(): void {
    if (scheduled || waiting.size === 0) return;
    scheduled = true;
    setTimeout(() => void repeatSlow(), REPEAT_EVERY_MS);
  }

  async function repeatSlow(): Promise<void> {
    const slow = [...waiting].filter(({ since }) => performance.now() - since > REPEAT_EVERY_MS / 2);
    for (const query of slow) waiting.delete(query);
    scheduled = false;
    repeatLater();
    if (slow.length === 0) return;
    // A promise, so that a failure to make it fails these queries and not the timer.
    const made = Promise.resolve().then(() => createResolver(1));
    const repeats = Promise.allSettled(slow.map((query) => query.repeat(made)));
    const resolver = await made.catch(() => undefined);
    if (!resolver) return;
    repeating.add(resolver);
    await repeats;
    repeating.delete(resolver);
  }

  function ask(query: Query): Promise<RecordWithTtl[]> {
    return new Promise((resolve, reject) => {
      let attemptsLeft = 2;
      const giveUp = (error: unknown): unknown => --attemptsLeft === 0 && reject(error);
      const entry = {
        since: performance.now(),
        repeat: (on: Promise<Resolver>) =>
          on.then(query).then(resolve, (error) => (isAbsence(error) ? reject : giveUp)(error)),
      };
      query(usual).then(
        (records) => {
          waiting.delete(entry);
          resolve(records);
        },
        (error) => {
          if (systemCode(error) === "ETIMEOUT") return giveUp(error);
          waiting.delete(entry);
          return reject(error);
        },
      );
      waiting.add(entry);
      repeatLater();
    });
  }

  return {
    query: (name, family) => ask((resolver) => resolver[`resolve${family}`](name, { ttl: true })),
    cancel() {
      for (const resolver of [usual, ...repeating]) resolver.cancel();
    },
  };
}
