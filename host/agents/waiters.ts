import { randomBytes } from "node:crypto";
import { decodeJson, encodeJson } from "../../mesh/format.ts";
import type { Requests, Stop } from "../../mesh/mesh.ts";
import { hasCode } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";

const PROBE_MS = 2 * SECOND;

/** Which questions a turn still waits on. A turn lives in one process, so only that process can say. */
export class Waiters {
  /** Of this very process. One that restarts gets another. */
  readonly address = `turns-${randomBytes(8).toString("hex")}`;
  readonly #requests: Requests;
  readonly #ids = new Set<string>();
  #serving: Promise<Stop> | undefined;

  constructor(requests: Requests) {
    this.#requests = requests;
  }

  /** Tells other hosts of this question for as long as `wait` takes. */
  async during<T>(id: string, wait: () => Promise<T>): Promise<T> {
    this.#serving ??= this.#requests.serve({ tier: "host", name: this.address }, async () =>
      encodeJson([...this.#ids]),
    );
    await this.#serving.catch((error: unknown) => {
      this.#serving = undefined;
      throw error;
    });
    this.#ids.add(id);
    return wait().finally(() => this.#ids.delete(id));
  }

  /** None if that process is gone. Undefined if it does not answer, and so may be either. */
  async idsAt(address: string | undefined): Promise<ReadonlySet<string> | undefined> {
    if (address === undefined) return new Set();
    if (address === this.address) return this.#ids;
    return this.#requests.send({ tier: "host", name: address }, new Uint8Array(), { timeoutMs: PROBE_MS }).then(
      (reply) => new Set(decodeJson<string[]>(reply)),
      (error: unknown) => (hasCode(error, "unavailable") ? new Set() : undefined),
    );
  }

  async close(): Promise<void> {
    (await this.#serving?.catch(() => undefined))?.();
  }
}
