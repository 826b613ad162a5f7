import { randomBytes } from "node:crypto";
import type { Logger } from "pino";
import { type Backoff, backoffMs } from "../platform/backoff.ts";
import { messageOf } from "../proto/failure.ts";
import { MINUTE, SECOND } from "../proto/units.ts";
import { unlessRaced } from "./compare-and-set.ts";
import { decodeJson, encodeJson } from "./format.ts";
import type { Mesh, Stop } from "./mesh.ts";
import { logFailures, pause, waitAtMost } from "./pacing.ts";

const ROUND_MS = SECOND;
const PROBE_TIMEOUT_MS = 2 * SECOND;
/** Rounds in a row in which the holder did not answer though the store did. */
const SILENT_ROUNDS = 3;
const RESTART: Backoff = { firstMs: 250, maxMs: 30 * SECOND };
/** Work that lasted this long before it failed starts its back-off anew. */
const STEADY_MS = MINUTE;
const STOP_WITHIN_MS = 2 * SECOND;
const PROBE = new Uint8Array(0);

interface Lease {
  readonly host: string;
  /** Where that very process answers. */
  readonly address: string;
}

export interface SingletonDeps {
  /** Of this host. */
  readonly name: string;
  readonly mesh: Mesh;
  readonly log: Logger;
}

/**
 * Runs a job on one host at a time. The holder keeps its lease by answering the other hosts, so a lease needs no clock
 * and no writes. A host that was stalled or cut off may go on for a moment after another has taken over, so the job
 * must save its progress by compare-and-set.
 */
export class Singleton {
  readonly #deps: SingletonDeps;
  readonly #job: string;
  readonly #work: (signal: AbortSignal) => Promise<void>;
  readonly #lease: Lease;
  readonly #closing = new AbortController();
  readonly #rounds: Promise<void>;
  #running: { readonly aborter: AbortController; readonly ended: Promise<void> } | undefined;
  #silence = { address: "", rounds: 0 };

  /** `work` goes on until its signal aborts. If it ends or fails before that, it is started again after a back-off. */
  constructor(deps: SingletonDeps, job: string, work: (signal: AbortSignal) => Promise<void>) {
    this.#deps = deps;
    this.#job = job;
    this.#work = work;
    this.#lease = { host: deps.name, address: `job-${randomBytes(6).toString("hex")}` };
    this.#rounds = this.#compete();
  }

  get isRunningHere(): boolean {
    return this.#running !== undefined;
  }

  /** Stops the work, and lets another host take over at once. */
  async close(): Promise<void> {
    this.#closing.abort();
    this.#running?.aborter.abort();
    await waitAtMost(2 * STOP_WITHIN_MS, this.#rounds);
  }

  get #key(): string {
    return `singleton/${this.#job}`;
  }

  async #compete(): Promise<void> {
    const { mesh, log } = this.#deps;
    const failures = logFailures(log, {
      failing: `cannot tell which host runs ${this.#job}`,
      recovered: `it is known again which host runs ${this.#job}`,
    });
    const { signal } = this.#closing;
    let stopAnswering: Stop | undefined;
    while (!signal.aborted) {
      try {
        stopAnswering ??= await mesh.requests.serve({ tier: "host", name: this.#lease.address }, async () => PROBE);
        if (await this.#holdOrTake()) this.#start();
        else await this.#stop();
        failures.succeeded();
      } catch (error) {
        if (!signal.aborted) failures.failed(error);
      }
      await pause(ROUND_MS, signal);
    }
    await this.#stop();
    // If this fails, the others find that nothing answers.
    await this.#release().catch(() => {});
    stopAnswering?.();
  }

  async #holdOrTake(): Promise<boolean> {
    const { state } = this.#deps.mesh;
    const stored = await state.get("runs", this.#key);
    const holder = stored && decodeJson<Lease>(stored.value);
    if (holder?.address === this.#lease.address) return true;
    await this.#stop();
    if ((holder && !(await this.#isGone(holder))) || this.#closing.signal.aborted) return false;
    return unlessRaced(state.put("runs", this.#key, encodeJson(this.#lease), stored?.revision ?? 0));
  }

  async #isGone({ host, address }: Lease): Promise<boolean> {
    const probe = this.#deps.mesh.requests.send({ tier: "host", name: address }, PROBE, {
      timeoutMs: PROBE_TIMEOUT_MS,
    });
    const before = this.#silence.address === address ? this.#silence.rounds : 0;
    // A silent holder with this host's name is its previous process, so there is no need to wait for it.
    const ifSilent = host === this.#lease.host ? SILENT_ROUNDS : before + 1;
    const rounds = await probe.then(
      () => 0,
      () => ifSilent,
    );
    this.#silence = { address, rounds };
    return rounds >= SILENT_ROUNDS;
  }

  async #release(): Promise<void> {
    const { state } = this.#deps.mesh;
    const stored = await state.get("runs", this.#key);
    if (stored && decodeJson<Lease>(stored.value).address === this.#lease.address)
      await state.delete("runs", this.#key, stored.revision);
  }

  #start(): void {
    if (this.#running || this.#closing.signal.aborted) return;
    const aborter = new AbortController();
    this.#running = { aborter, ended: this.#keepWorking(aborter.signal) };
  }

  async #stop(): Promise<void> {
    if (!this.#running) return;
    const { aborter, ended } = this.#running;
    this.#running = undefined;
    aborter.abort();
    await waitAtMost(STOP_WITHIN_MS, ended);
  }

  async #keepWorking(signal: AbortSignal): Promise<void> {
    for (let restarts = 0; !signal.aborted; ) {
      const startedAt = Date.now();
      await this.#work(signal).catch((error: unknown) => {
        if (!signal.aborted) this.#deps.log.warn(`${this.#job} failed, and will start again: ${messageOf(error)}`);
      });
      restarts = Date.now() - startedAt < STEADY_MS ? restarts + 1 : 1;
      await pause(backoffMs(restarts, RESTART), signal);
    }
  }
}
