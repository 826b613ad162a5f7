import { hash } from "node:crypto";
import type { Broadcast, Stop } from "../../mesh/mesh.ts";
import { stringifyJson } from "../../proto/json.ts";

/** An older client cancels by a request of its own, which a load balancer may give to any host. */
export class Cancellations {
  readonly close: Stop;
  readonly #broadcast: Broadcast;
  readonly #open = new Map<string, () => void>();

  constructor(broadcast: Broadcast) {
    this.#broadcast = broadcast;
    this.close = broadcast.subscribe("cancel", (body) => this.#open.get(Buffer.from(body).toString())?.());
  }

  /** `call` is whatever tells one call from all others in the fleet. */
  expect(call: readonly unknown[], cancel: () => void): Stop {
    const key = keyOf(call);
    this.#open.set(key, cancel);
    return () => void this.#open.delete(key);
  }

  cancel(call: readonly unknown[]): void {
    const key = keyOf(call);
    const here = this.#open.get(key);
    if (here) here();
    else this.#broadcast.publish("cancel", Buffer.from(key));
  }
}

function keyOf(call: readonly unknown[]): string {
  return hash("sha256", stringifyJson(call));
}
