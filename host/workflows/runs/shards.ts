import { hash, randomBytes } from "node:crypto";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop, Versioned } from "../../../mesh/mesh.ts";
import { NoResponderError } from "../../../mesh/rules.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import { everyUnder } from "./history.ts";
import { Turns } from "./timing.ts";

const ASK_MS = 2 * SECOND;
/** Rounds in a row, a second apart, in which a holder did not answer though the store did. */
const SILENT_ROUNDS = 4;
const COMMAND_MS = 30 * SECOND;
const KEEP_EMPTY_MS = MINUTE;
const ARE_YOU_THERE = new Uint8Array(0);

interface Lease {
  readonly host: string;
  /** Where that very process answers. Left out once it has let go. */
  readonly address?: string;
}

/** What holds this host's runs. */
export interface Keeper {
  gained(lane: string): void;
  lost(lane: string): void;
  hasRunsIn(lane: string): boolean;
  handle(command: Uint8Array): Promise<void>;
}

function randomName(): string {
  return randomBytes(4).toString("hex");
}

/** The runs of a workflow with a cap share one lane, so that one host can count them. */
export function laneOfWorkflow(workspace: string, workflow: string): string {
  return `w${hash("sha256", `${workspace}/${workflow}`).slice(0, 10)}`;
}

/**
 * Which host drives which runs. A run stays in one lane for good, and a lane is leased to one host at a time, which
 * renews the lease by answering the others. So a lease costs the same for ten thousand runs as for one.
 */
export class Lanes {
  /** Where this process puts the runs that it starts. It takes a new one if that goes to another host. */
  own = randomName();
  readonly #mesh: Mesh;
  readonly #lease: Required<Lease>;
  readonly #keeper: Keeper;
  readonly #held = new Map<string, { readonly revision: number; usedAt: number }>();
  readonly #silence = new Map<string, number>();
  readonly #turns = new Turns();
  #stopServing: Stop | undefined;
  #leaving = false;

  constructor(mesh: Mesh, host: string, keeper: Keeper) {
    this.#mesh = mesh;
    this.#lease = { host, address: `runs-${randomName()}` };
    this.#keeper = keeper;
  }

  async open(): Promise<void> {
    this.#stopServing = await this.#mesh.requests.serve(
      { tier: "host", name: this.#lease.address },
      async ({ body }) => {
        if (body.length > 0) await this.#keeper.handle(body);
        return ARE_YOU_THERE;
      },
    );
  }

  holds(lane: string): boolean {
    const held = this.#held.get(lane);
    if (held) held.usedAt = Date.now();
    return held !== undefined;
  }

  /** The address of the host that holds a lane, or undefined for this one, which takes a lane that is free. */
  async locate(lane: string): Promise<string | undefined> {
    return this.holds(lane) ? undefined : this.#settle(lane);
  }

  async send(address: string, command: Uint8Array): Promise<void> {
    await this.#mesh.requests
      .send({ tier: "host", name: address }, command, { timeoutMs: COMMAND_MS })
      .catch((error) => {
        throw error instanceof NoResponderError
          ? new PcxError("unavailable", "the host that held the run is gone, and another is taking over; try again")
          : error;
      });
  }

  /** Whether the store, too, says that a lane is this host's. If so, whoever takes it later sees all written so far. */
  async confirm(lane: string): Promise<boolean> {
    const revision = this.#held.get(lane)?.revision;
    const stored = await this.#mesh.state.get("runs", `lease/${lane}`);
    if (stored && stored.revision === revision) return true;
    await this.#settle(lane);
    return false;
  }

  /** One round: takes the lanes of hosts that are gone, and gives up those that are lost, or long empty. */
  async review(): Promise<void> {
    const leases = new Map<string, Versioned>();
    for await (const stored of everyUnder(this.#mesh.state, { prefix: "lease/" }))
      leases.set(stored.key.slice("lease/".length), stored);
    await this.#askHolders([...leases.values()].map(({ value }) => decodeJson<Lease>(value)));
    for (const lane of new Set([...leases.keys(), ...this.#held.keys()])) {
      const stored = leases.get(lane);
      const held = this.#held.get(lane);
      if (held && held.revision === stored?.revision) await this.#dropIfEmpty(lane);
      else if (held || (stored && this.#isFree(decodeJson(stored.value)))) await this.#settle(lane);
    }
  }

  /** Takes no more lanes. */
  stopTaking(): void {
    this.#leaving = true;
  }

  /** Lets others take over at once. */
  async release(): Promise<void> {
    const released = encodeJson({ host: this.#lease.host });
    const held = [...this.#held];
    this.#held.clear();
    await Promise.allSettled(
      held.map(([lane, { revision }]) => this.#mesh.state.put("runs", `lease/${lane}`, released, revision)),
    );
    this.#stopServing?.();
  }

  async #askHolders(leases: readonly Lease[]): Promise<void> {
    const hostByAddress = new Map(
      leases.flatMap(({ host, address }) => (address && address !== this.#lease.address ? [[address, host]] : [])),
    );
    for (const address of this.#silence.keys()) if (!hostByAddress.has(address)) this.#silence.delete(address);
    const asking = [...hostByAddress].map(([address, host]) =>
      this.#mesh.requests.send({ tier: "host", name: address }, ARE_YOU_THERE, { timeoutMs: ASK_MS }).then(
        () => this.#silence.delete(address),
        // One that had this host's name is this host before it was started again.
        () =>
          this.#silence.set(
            address,
            (this.#silence.get(address) ?? 0) + (host === this.#lease.host ? SILENT_ROUNDS : 1),
          ),
      ),
    );
    await Promise.all(asking);
  }

  #isFree({ address }: Lease): boolean {
    return !address || address === this.#lease.address || (this.#silence.get(address) ?? 0) >= SILENT_ROUNDS;
  }

  /** Makes what this host believes of a lane agree with the store. */
  #settle(lane: string): Promise<string | undefined> {
    return this.#turns.take(lane, async () => {
      const key = `lease/${lane}`;
      const stored = await this.#mesh.state.get("runs", key);
      if (stored && stored.revision === this.#held.get(lane)?.revision) return undefined;
      if (this.#held.delete(lane)) this.#keeper.lost(lane);
      const lease = stored && decodeJson<Lease>(stored.value);
      if (lease && !this.#isFree(lease)) {
        if (lane === this.own) this.own = randomName();
        return lease.address;
      }
      if (this.#leaving) throw new PcxError("unavailable", "this host is stopping; try another");
      const revision = await this.#mesh.state
        .put("runs", key, encodeJson(this.#lease), stored?.revision ?? 0)
        .catch((error) => {
          if (!hasCode(error, "conflict")) throw error;
          return undefined;
        });
      if (revision === undefined) throw new PcxError("unavailable", "another host has just taken the run; try again");
      this.#held.set(lane, { revision, usedAt: Date.now() });
      this.#keeper.gained(lane);
      return undefined;
    });
  }

  #dropIfEmpty(lane: string): Promise<void> {
    return this.#turns.take(lane, async () => {
      const held = this.#held.get(lane);
      if (!held || Date.now() - held.usedAt < KEEP_EMPTY_MS || this.#keeper.hasRunsIn(lane)) return;
      this.#held.delete(lane);
      this.#keeper.lost(lane);
      await this.#mesh.state.delete("runs", `lease/${lane}`, held.revision);
    });
  }
}
