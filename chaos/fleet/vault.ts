/** A stand-in for Vault that holds one key, and the API that takes that key. */
import type { IncomingMessage } from "node:http";
import { SECOND } from "../../proto/units.ts";

export const KEY_PATH = "secret/data/api";
export const REFRESH_MS = 2 * SECOND;

export class Vault {
  /** When each version of the key was stored. */
  readonly storedAt = [Date.now()];
  /** Each request that the API got. Its path names the gateway that it went through. */
  readonly uses: { gateway: string; version: number; at: number }[] = [];
  /** The requests whose key had been revoked. */
  refused = 0;
  readonly #prefix: string;
  #oldestValid = 0;

  constructor(secret: string) {
    this.#prefix = `${secret}-version-`;
  }

  get version(): number {
    return this.storedAt.length - 1;
  }

  rotate({ revokesOlder }: { revokesOlder: boolean }): void {
    this.storedAt.push(Date.now());
    if (revokesOlder) this.#oldestValid = this.version;
  }

  /** As version 2 of the KV engine answers. */
  read(): object {
    const { version } = this;
    return { data: { data: { key: this.#prefix + version }, metadata: { version } } };
  }

  accepts({ url = "", headers }: IncomingMessage): boolean {
    const version = Number(headers.authorization?.replace(`Bearer ${this.#prefix}`, ""));
    this.uses.push({ gateway: url.slice(url.lastIndexOf("/") + 1), version, at: Date.now() });
    const isValid = version >= this.#oldestValid;
    if (!isValid) this.refused++;
    return isValid;
  }
}
