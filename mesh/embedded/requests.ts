import { type Enrolled, Roster } from "../../platform/roster.ts";
import { Aborter, type Signal } from "../../platform/signal.ts";
import { failureOf, PcxError } from "../../proto/failure.ts";
import { type Incoming, MAX_REQUEST_BYTES, type ProcessAddress, type Requests, type Stop } from "../mesh.ts";
import {
  cancelled,
  checkSize,
  describeAddress,
  nobodyServes,
  stoppedMidway,
  takesNoCallbacks,
  timedOut,
} from "../rules.ts";

type Handler = (request: Incoming) => Promise<Uint8Array>;

export interface LocalRequests extends Requests {
  /** `serve`, in force at once. */
  add(at: ProcessAddress, handler: Handler): Stop;
  close: Stop;
}

/** Requests between the tiers of one process. Those that nothing here serves go `elsewhere`, if that is given. */
export function createRequests(
  elsewhere?: (to: ProcessAddress, request: Incoming) => Promise<Uint8Array>,
): LocalRequests {
  const servers = new Map<string, { handler: Handler }[]>();
  const open = new Roster<Enrolled & { request: Aborter }>();
  let turn = 0;

  function serversAt(address: ProcessAddress): { handler: Handler }[] {
    return servers.get(describeAddress(address)) ?? [];
  }

  function add(at: ProcessAddress, handler: Handler): Stop {
    const server = { handler };
    servers.set(describeAddress(at), [...serversAt(at), server]);
    return () => {
      const others = serversAt(at).filter((other) => other !== server);
      servers.set(describeAddress(at), others);
    };
  }

  return {
    async send(to, body, { timeoutMs, signal, onCallback }) {
      checkSize("the request", body, MAX_REQUEST_BYTES);
      if (signal?.aborted) throw cancelled();
      const candidates = serversAt(to);
      const handler = candidates[turn++ % candidates.length]?.handler ?? elsewhere?.bind(undefined, to);
      if (!handler) throw nobodyServes(to);

      const request = new Aborter();
      // Made on first use, since most requests ask nothing back.
      let callbacks: Set<Aborter> | undefined;
      const cancel = (): void => request.abort(cancelled());
      const timer = setTimeout(() => request.abort(timedOut(to, timeoutMs)), timeoutMs);
      signal?.addEventListener("abort", cancel);
      const place = { slot: 0, request };
      open.add(place);

      async function callback(question: Uint8Array, callbackSignal?: Signal): Promise<Uint8Array> {
        checkSize("the request", question, MAX_REQUEST_BYTES);
        if (!open.has(place) || request.aborted || callbackSignal?.aborted) throw cancelled();
        if (!onCallback) throw takesNoCallbacks();
        const asking = new Aborter();
        const withdraw = (): void => asking.abort(cancelled());
        callbackSignal?.addEventListener("abort", withdraw);
        callbacks ??= new Set();
        callbacks.add(asking);
        try {
          return await answer(() => onCallback(question, asking), asking);
        } finally {
          callbacks.delete(asking);
          callbackSignal?.removeEventListener("abort", withdraw);
        }
      }

      try {
        const incoming = { body, deadline: Date.now() + timeoutMs, signal: request, callback };
        return await answer(() => handler(incoming), request);
      } finally {
        clearTimeout(timer);
        signal?.removeEventListener("abort", cancel);
        open.delete(place);
        for (const asking of callbacks ?? []) asking.abort(cancelled());
      }
    },

    add,
    serve: async (at, handler) => add(at, handler),

    close() {
      servers.clear();
      for (const { request } of open) request.abort(stoppedMidway());
    },
  };
}

/** Gives up as soon as the signal aborts, and fails only in ways that could have crossed a network. */
function answer(work: () => Promise<Uint8Array>, signal: Signal): Promise<Uint8Array> {
  return new Promise((resolve, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason));
    const checked = async (): Promise<Uint8Array> => {
      const reply = await work();
      checkSize("the reply", reply, MAX_REQUEST_BYTES);
      return reply;
    };
    checked().then(resolve, (error: unknown) => {
      const { code, detail } = failureOf(error);
      reject(new PcxError(code, detail, { cause: error }));
    });
  });
}
