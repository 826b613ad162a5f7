import { connect, type Socket } from "node:net";
import { outOfDescriptors } from "./descriptors.ts";
import { GuardError, systemCode } from "./error.ts";

// RFC 8305's connection attempt delay.
const NEXT_ATTEMPT_MS = 250;
const MAX_PARALLEL_ATTEMPTS = 8;
// Well under the four to six minutes after which cloud NATs forget a silent connection.
const KEEP_ALIVE_MS = 30_000;

export interface Route {
  readonly host: string;
  readonly port: number;
  /** IP literals only: Node would look a name up again, unchecked. */
  readonly addresses: readonly string[];
  readonly allowHalfOpen: boolean;
}

/** Starts on the next address when one fails or is slow. A slow one stays in the race, and the first to connect wins. */
export function connectToFirst({ host, port, addresses, allowHalfOpen }: Route, signal: AbortSignal): Promise<Socket> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const attempts = new Set<Socket>();
    const failures: { address: string; error: Error }[] = [];
    let next = 0;
    let timer: NodeJS.Timeout | undefined;

    function endRace(): void {
      clearTimeout(timer);
      signal.removeEventListener("abort", onAbort);
      for (const socket of attempts) socket.destroy();
    }

    function onAbort(): void {
      endRace();
      reject(signal.reason);
    }

    function startNext(): void {
      clearTimeout(timer);
      const address = addresses[next];
      if (address === undefined || attempts.size >= MAX_PARALLEL_ATTEMPTS) return;
      next++;
      const socket = connect({ host: address, port, allowHalfOpen });
      attempts.add(socket);
      timer = setTimeout(startNext, NEXT_ATTEMPT_MS);

      const onError = (error: Error): void => {
        attempts.delete(socket);
        failures.push({ address, error });
        if (failures.length < addresses.length) {
          startNext();
          return;
        }
        endRace();
        const tried = failures.slice(0, 4).map((failure) => `${failure.address}: ${systemCode(failure.error)}`);
        const message = `could not connect to ${host} on port ${port} (${tried.join(", ")}); check that it is up and the port is right`;
        const cause = failures[0]?.error;
        const shortage = failures.map((failure) => outOfDescriptors(failure.error, host)).find(Boolean);
        reject(
          shortage ?? new GuardError("connect_failed", message, { host, addresses, reason: systemCode(cause), cause }),
        );
      };
      socket.once("error", onError).once("connect", () => {
        attempts.delete(socket);
        endRace();
        resolve(socket.off("error", onError).setNoDelay(true).setKeepAlive(true, KEEP_ALIVE_MS));
      });
    }

    startNext();
    signal.addEventListener("abort", onAbort);
  });
}
