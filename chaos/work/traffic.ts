import { setTimeout as sleep } from "node:timers/promises";
import autocannon from "autocannon";
import { DAY, SECOND } from "../../proto/units.ts";
import type { Fleet } from "../fleet/fleet.ts";
import type { Name } from "../fleet/names.ts";
import type { History } from "../history.ts";

/** Each is always busy, and the upstream's delay sets the rate. */
const CONNECTIONS = 2;
const TIMEOUT_SECONDS = 5;
const REDIAL_MS = 100;

/** Keeps requests in flight through one gateway until the signal, and notes each that gets anything but a 200. */
export async function sendTraffic(fleet: Fleet, history: History, gateway: Name, signal: AbortSignal): Promise<void> {
  const url = fleet.urlAt(gateway, "/c/api/traffic");

  function watch(client: autocannon.Client & NodeJS.EventEmitter & { destroy?(): void }): void {
    let sentAt: number | undefined;
    const fail = (failure: string): void => {
      history.failedRequests.push({ gateway, failure, from: sentAt ?? Date.now(), to: Date.now() });
      sentAt = undefined;
    };
    const events: NodeJS.EventEmitter = client;
    events
      .on("request", () => {
        // autocannon redials in silence when a socket is closed under a request.
        if (sentAt !== undefined) fail("no reply");
        sentAt = Date.now();
      })
      .on("body", (body) => fleet.inspect(url, String(body)))
      .on("response", (status) => {
        if (status === 200) history.served++;
        else fail(`status ${status}`);
        sentAt = undefined;
      })
      .on("connError", (error) => {
        fail(error.code ?? error.message);
        // It would redial a dead gateway without pause.
        client.destroy?.();
      });
  }

  const options = {
    url,
    headers: { authorization: `Bearer ${fleet.credentials.tokens.shop}` },
    connections: CONNECTIONS,
    duration: DAY / SECOND,
    timeout: TIMEOUT_SECONDS,
    bailout: 1,
    sampleInt: REDIAL_MS,
    setupClient: watch,
  };
  while (!signal.aborted) {
    let stop = (): void => {};
    await new Promise((resolve, reject) => {
      const instance = autocannon(options, (error, result) => (error ? reject(error) : resolve(result)));
      stop = () => instance.stop();
      signal.addEventListener("abort", stop);
    });
    signal.removeEventListener("abort", stop);
    const isDown = (): boolean => history.was(gateway, "down", { from: Date.now(), to: Date.now() });
    do await sleep(REDIAL_MS);
    while (isDown() && !signal.aborted);
  }
}
