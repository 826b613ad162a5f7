import { existsSync, renameSync, writeFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, createClient } from "../client/index.ts";
import type { Fetch } from "../client/transport.ts";
import { readTextFile } from "../files/text-file.ts";
import { type Backoff, backoffMs } from "../platform/backoff.ts";
import { hasCode, messageOf, PcxError } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";
import type { GlobalOptions } from "./action.ts";
import { hostAccess } from "./connect.ts";
import type { Output } from "./output.ts";

const RECONNECT: Backoff = { firstMs: 250, maxMs: 5 * SECOND };
/** A host whose machine is gone closes no socket. */
const REPLY_WITHIN_MS = 30 * SECOND;
const PASSING = ["unavailable", "outcome_unknown", "overloaded", "timeout", "rate_limited"] as const;

export interface FollowOptions {
  readonly follow?: boolean;
  readonly cursor?: string;
  readonly cursorFile?: string;
}

/** Keeps the place of `pcx logs` or `pcx audit` through the loss of a host and, with a cursor file, between runs. */
export class Reader {
  /** Everything before it has been written out. */
  cursor: string | undefined;
  readonly #options: FollowOptions & GlobalOptions;
  readonly #output: Output;
  #client: Client | undefined;
  #reconnects = false;

  constructor(options: FollowOptions & GlobalOptions, output: Output) {
    const { cursor, cursorFile: file } = options;
    this.#options = options;
    this.#output = output;
    this.cursor = (file !== undefined && existsSync(file) ? readTextFile(file) : cursor)?.trim() || undefined;
  }

  /** A follower that has once been answered asks again until it is. */
  async ask<T>(request: (client: Client) => Promise<T>): Promise<T> {
    for (let failures = 0, refusals = 0; ; ) {
      try {
        this.#client ??= await this.#connect();
        const reply = await request(this.#client);
        if (failures > 0) this.#output.note("Connected again.");
        this.#reconnects = this.#options.follow === true;
        return reply;
      } catch (error) {
        // One refusal proves nothing: a host that has restarted has a new token for its owner.
        const mayPass = PASSING.some((code) => hasCode(error, code)) || ++refusals < 2;
        if (!this.#reconnects || !mayPass) throw error;
        if (failures === 0) this.#output.note(`Reconnecting: ${messageOf(error)}`);
        this.#client = undefined;
        await sleep(backoffMs(++failures, RECONNECT));
      }
    }
  }

  moveTo(cursor: string): void {
    const file = cursor === this.cursor ? undefined : this.#options.cursorFile;
    this.cursor = cursor;
    if (file === undefined) return;
    try {
      writeFileSync(`${file}.new`, `${cursor}\n`);
      renameSync(`${file}.new`, file);
    } catch (error) {
      throw new PcxError("invalid", `cannot write ${file} (${messageOf(error)}); give another --cursor-file`);
    }
  }

  async #connect(): Promise<Client> {
    const access = await hostAccess(this.#options);
    const fetch: Fetch = (url, init) =>
      (access.fetch as Fetch)(url, { ...init, signal: AbortSignal.timeout(REPLY_WITHIN_MS) });
    return createClient({ ...access, fetch });
  }
}
