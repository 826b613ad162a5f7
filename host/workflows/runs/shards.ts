import { hash, randomBytes } from "node:crypto";
import { decodeJson, encodeJson } from "../../../mesh/format.ts";
import type { Mesh, Stop, Versioned } from "../../../mesh/mesh.ts";
import { KeyedMutex } from "../../../mesh/pacing.ts";
import { NoResponderError } from "../../../mesh/rules.ts";
import { hasCode, PcxError } from "../../../proto/failure.ts";
import { MINUTE, SECOND } from "../../../proto/units.ts";
import { everyUnder } from "./history.ts";

const PROBE_TIMEOUT_MS = 2 * SECOND;
/** Rounds in a row, a second apart, in which a shard's owner did not answer though the store did. */
const SILENT_ROUNDS = 4;
const COMMAND_MS = 30 * SECOND;
const KEEP_EMPTY_MS = MINUTE;
const PROBE = new Uint8Array(0);

interface Lease {
  readonly host: string;
  /** Where that very process answers. Left out once it has let go. */
  readonly address?: string;
}

/** Is told when this host gains or loses a shard, and handles commands for its runs. */
export interface ShardListener {
  gained(shard: string): void;
  lost(shard: string): void;
  hasRunsIn(shard: string): boolean;
  handle(command: Uint8Array): Promise<void>;
}

function randomName(): string {
  return randomBytes(4).toString("hex");
}

/** The runs of a workflow with a cap share one shard, so that one host can count them. */
export function shardOfWorkflow(workspace: string, workflow: string): string {
  return `w${hash("sha256", `${workspace}/${workflow}`).slice(0, 10)}`;
}

/**
 * Which host drives which runs. A run stays in one shard for good, and a shard is leased to one host at a time, which
 * renews the lease by answering the others. So a lease costs the same for ten thousand runs as for one.
 */
export class Shards {
  /** Where this process puts the runs that it starts. It takes a new one if that goes to another host. */
  own = randomName();
  readonly #mesh: Mesh;
  readonly #lease: Required<Lease>;
  readonly #listener: ShardListener;
  readonly #held = new Map<string, { readonly revision: number; usedAt: number }>();
  readonly #silence = new Map<string, number>();
  readonly #mutex = new KeyedMutex();
  #stopServing: Stop | undefined;
  #leaving = false;

  constructor(mesh: Mesh, host: string, listener: ShardListener) {
    this.#mesh = mesh;
    this.#lease = { host, address: `runs-${randomName()}` };
    this.#listener = listener;
  }

  async open(): Promise<void> {
    this.#stopServing = await this.#mesh.requests.serve(
      { tier: "host", name: this.#lease.address },
      async ({ body }) => {
        if (body.length > 0) await this.#listener.handle(body);
        return PROBE;
      },
    );
  }

  holds(shard: string): boolean {
    const held = this.#held.get(shard);
    if (held) held.usedAt = Date.now();
    return held !== undefined;
  }

  /** The address of the host that holds a shard, or undefined for this one, which takes a shard that is free. */
  async locate(shard: string): Promise<string | undefined> {
    return this.holds(shard) ? undefined : this.#settle(shard);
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

  /** Whether the store confirms that a shard is this host's. If so, whoever takes it later sees all written so far. */
  async confirm(shard: string): Promise<boolean> {
    const revision = this.#held.get(shard)?.revision;
    const stored = await this.#mesh.state.get("runs", `lease/${shard}`);
    if (stored && stored.revision === revision) return true;
    await this.#settle(shard);
    return false;
  }

  /** One round: takes the shards of hosts that are gone, and gives up those that are lost, or long empty. */
  async review(): Promise<void> {
    const leases = new Map<string, Versioned>();
    for await (const stored of everyUnder(this.#mesh.state, { prefix: "lease/" }))
      leases.set(stored.key.slice("lease/".length), stored);
    await this.#probeOwners([...leases.values()].map(({ value }) => decodeJson<Lease>(value)));
    for (const shard of new Set([...leases.keys(), ...this.#held.keys()])) {
      const stored = leases.get(shard);
      const held = this.#held.get(shard);
      if (held && held.revision === stored?.revision) await this.#dropIfEmpty(shard);
      else if (held || (stored && this.#isFree(decodeJson(stored.value)))) await this.#settle(shard);
    }
  }

  /** Takes no more shards. */
  stopTaking(): void {
    this.#leaving = true;
  }

  /** Lets others take over at once. */
  async release(): Promise<void> {
    const released = encodeJson({ host: this.#lease.host });
    const held = [...this.#held];
    this.#held.clear();
    await Promise.allSettled(
      held.map(([shard, { revision }]) => this.#mesh.state.put("runs", `lease/${shard}`, released, revision)),
    );
    this.#stopServing?.();
  }

  async #probeOwners(leases: readonly Lease[]): Promise<void> {
    const hostByAddress = new Map(
      leases.flatMap(({ host, address }) => (address && address !== this.#lease.address ? [[address, host]] : [])),
    );
    for (const address of this.#silence.keys()) if (!hostByAddress.has(address)) this.#silence.delete(address);
    const asking = [...hostByAddress].map(([address, host]) =>
      this.#mesh.requests.send({ tier: "host", name: address }, PROBE, { timeoutMs: PROBE_TIMEOUT_MS }).then(
        () => this.#silence.delete(address),
        // A silent owner with this host's name is its previous process, so there is no need to wait for it.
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

  /** Reconciles this host's view of a shard with its stored lease, and takes the shard if it is free. */
  #settle(shard: string): Promise<string | undefined> {
    return this.#mutex.take(shard, async () => {
      const key = `lease/${shard}`;
      const stored = await this.#mesh.state.get("runs", key);
      if (stored && stored.revision === this.#held.get(shard)?.revision) return undefined;
      if (this.#held.delete(shard)) this.#listener.lost(shard);
      const lease = stored && decodeJson<Lease>(stored.value);
      if (lease && !this.#isFree(lease)) {
        if (shard === this.own) this.own = randomName();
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
      this.#held.set(shard, { revision, usedAt: Date.now() });
      this.#listener.gained(shard);
      return undefined;
    });
  }

  #dropIfEmpty(shard: string): Promise<void> {
    return this.#mutex.take(shard, async () => {
      const held = this.#held.get(shard);
      if (!held || Date.now() - held.usedAt < KEEP_EMPTY_MS || this.#listener.hasRunsIn(shard)) return;
      this.#held.delete(shard);
      this.#listener.lost(shard);
      await this.#mesh.state.delete("runs", `lease/${shard}`, held.revision);
    });
  }
}
