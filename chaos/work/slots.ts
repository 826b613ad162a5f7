/** Changes go round a few connections, so that the configuration stays one size however long a run is. */
import type { NewConnection } from "../../client/index.ts";
import { HOSTS } from "../fleet/outside.ts";

export const SLOTS = 4;

/** What the change with this number makes of its slot: a URL and a secret that are its alone. */
export function slotAfter(change: number, secret: string): NewConnection & { url: string } {
  return {
    name: `slot-${change % SLOTS}`,
    url: `http://${HOSTS.steady}/slots/${change}`,
    auth: { type: "bearer", token: `${secret}-${change}` },
  };
}

export function changeIn(url: unknown): number | undefined {
  const number = /\/slots\/(\d+)/.exec(String(url))?.[1];
  return number === undefined ? undefined : Number(number);
}
