/** What the jobs of several inputs share. */
import { setTimeout as sleep } from "node:timers/promises";
import { SECOND } from "../../../proto/units.ts";
import { TOKEN } from "../../pcx.ts";
import { expectSame, type Subject, times } from "./input.ts";

const APPLIED_WITHIN_MS = 30 * SECOND;
/** From its commit until a change is in force on a gateway. */
const IN_FORCE_MS = SECOND;
const SENDERS = 10;

/** Saves a pcx.yaml whose one caller has these rights, and waits until it is in force. */
export async function configure(
  { edit, owner }: Subject,
  name: string,
  rights: object,
  config?: object,
): Promise<void> {
  edit({ ...config, callers: { [name]: { token: TOKEN, ...rights } } });
  const deadline = Date.now() + APPLIED_WITHIN_MS;
  while (Date.now() < deadline && !(await owner.callers.get(name).catch(() => false))) await sleep(100);
  await sleep(IN_FORCE_MS);
}

export async function eachOf<T>(items: T[], send: (item: T) => Promise<void>): Promise<void> {
  const unsent = items.values();
  await Promise.all(
    times(SENDERS, async () => {
      for (const item of unsent) await send(item);
    }),
  );
}

export async function expectStatus(url: string, init: RequestInit, status: number): Promise<void> {
  const response = await fetch(url, init);
  await response.arrayBuffer();
  expectSame(response.status, status);
}
