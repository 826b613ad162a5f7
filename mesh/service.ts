import { type Enrolled, Roster } from "../platform/roster.ts";
import type { Incoming, ProcessAddress, Requests } from "./mesh.ts";

/** A handler that is served on the mesh, and whose open requests are known. */
export interface Service {
  readonly open: number;
  readonly finished: number;
  /** Takes no new requests. Resolves once all have ended, those that were already on their way included. */
  drain(): Promise<void>;
}

export async function startService(
  requests: Requests,
  addresses: readonly ProcessAddress[],
  handle: (request: Incoming) => Promise<Uint8Array>,
): Promise<Service> {
  const open = new Roster<Enrolled & { reply: Promise<unknown> }>();
  let finished = 0;

  async function answer(request: Incoming): Promise<Uint8Array> {
    const place = { slot: 0, reply: handle(request) };
    open.add(place);
    try {
      return await place.reply;
    } finally {
      open.delete(place);
      finished++;
    }
  }

  const stops = await Promise.all(addresses.map((at) => requests.serve(at, answer)));
  return {
    get open() {
      return open.size;
    },
    get finished() {
      return finished;
    },
    async drain() {
      await Promise.all(stops.map((stop) => stop()));
      while (open.size > 0) await Promise.allSettled(Array.from(open, ({ reply }) => reply));
    },
  };
}
