import { setTimeout as sleep } from "node:timers/promises";
import type { Requests } from "../../../mesh/mesh.ts";
import type { Fleet, Heartbeat } from "../../../mesh/presence.ts";
import type { Send } from "../../../module-rpc/client.ts";
import type { Signal } from "../../../platform/signal.ts";
import type { Documents } from "../../../proto/config/documents.ts";
import { hasCode } from "../../../proto/failure.ts";
import { foundNoCapacity, UndeliveredError } from "../../../proto/module/call.ts";
import type { RuntimesReport } from "../../../proto/module/runtimes.ts";
import { runsWithoutSandbox } from "../../../proto/module/spec.ts";
import { SECOND } from "../../../proto/units.ts";
import type { CatalogEntry } from "../catalog/entry.ts";
import type { GatewayAffinity } from "./gateway-affinity.ts";
import type { RelayTokenIssuer } from "./relay-token-issuer.ts";

const MAX_ATTEMPTS = 3;
const WAIT_FOR_STARTING_NODE_MS = 30 * SECOND;
const POLL_MS = 20;

export interface DeliveryOptions<T> {
  /** The work does no harm if it is done twice. */
  readonly repeatable: boolean;
  readonly signal?: Signal;
  /** Deliveries with the same key go to the same gateway. */
  readonly affinityKey?: string | undefined;
  work(send: Send, node: string | undefined): Promise<T>;
}

/** Chooses the process that runs a module, and another if that one is lost. */
export class Placement {
  readonly #requests: Requests;
  readonly #fleet: Fleet;
  readonly #documents: Documents;
  readonly #relayTokens: Pick<RelayTokenIssuer, "withTokenRequests">;
  readonly #affinity: GatewayAffinity;
  readonly #openByNode = new Map<string, number>();
  /** Nodes that failed a call, until their next heartbeat. */
  readonly #suspect = new WeakSet<Heartbeat>();
  #turn = 0;

  constructor(
    requests: Requests,
    fleet: Fleet,
    documents: Documents,
    relayTokens: Pick<RelayTokenIssuer, "withTokenRequests">,
    affinity: GatewayAffinity,
  ) {
    this.#affinity = affinity;
    this.#relayTokens = relayTokens;
    this.#requests = requests;
    this.#fleet = fleet;
    this.#documents = documents;
  }

  async deliver<T>(entry: CatalogEntry, { repeatable, signal, affinityKey, work }: DeliveryOptions<T>): Promise<T> {
    const tried: string[] = [];
    let lost: unknown;
    for (let attempt = 1; ; attempt++) {
      const node =
        entry.runsOn === "node" ? (this.#choose(entry, tried) ?? (await this.#awaitNode(entry, signal))) : undefined;
      const name = node?.name;
      this.#countOpen(name, 1);
      try {
        const send: Send = (body, options) =>
          this.#requests.send(
            { tier: entry.runsOn, name },
            body,
            node && entry.spec.relay ? this.#relayTokens.withTokenRequests(entry.spec, node, options) : options,
          );
        return await work(affinityKey === undefined ? send : this.#affinity.senderFor(affinityKey), name);
      } catch (error) {
        const refused = foundNoCapacity(error);
        const unknown = hasCode(error, "outcome_unknown");
        if (node && (refused || unknown)) this.#suspect.add(node);
        if (name) tried.push(name);
        const other = this.#choose(entry, tried);
        const anotherIsLeft = node !== undefined && other !== undefined && !tried.includes(other.name);
        const again = refused ? anotherIsLeft : unknown && repeatable && (anotherIsLeft || !lost);
        // Report the earlier crash, which explains more than "not running yet" does.
        if (!again || attempt === MAX_ATTEMPTS || signal?.aborted) throw refused ? (lost ?? error) : error;
        if (unknown) lost = error;
      } finally {
        this.#countOpen(name, -1);
      }
    }
  }

  toEveryNode(work: (send: Send, mayHold: (entry: CatalogEntry) => boolean) => Promise<unknown>): Promise<unknown> {
    const nodes = this.#fleet.live().filter(({ report }) => report.node);
    return Promise.allSettled(
      nodes.map((node) =>
        work(
          (body, options) => this.#requests.send({ tier: "node", name: node.name }, body, options),
          (entry) => this.#mayHold(node, entry),
        ),
      ),
    );
  }

  /** What each node that may hold a custom module has to run it on. A node that has just started is still looking. */
  async runtimesFor(entry: CatalogEntry, signal: Signal): Promise<RuntimesReport[]> {
    if (!this.#choose(entry, [])) await this.#awaitNode(entry, signal);
    const reports = (): (RuntimesReport | undefined)[] =>
      this.#fleet
        .live()
        .filter((node) => node.report.node && this.#mayHold(node, entry))
        .map(({ report }) => report.node?.runtimes);
    const deadline = Date.now() + WAIT_FOR_STARTING_NODE_MS;
    while (reports().includes(undefined) && Date.now() < deadline && !signal.aborted) await this.#fleet.probe();
    return reports().flatMap((report) => report ?? []);
  }

  /** Prefers nodes that can run the module, then the least busy. One that cannot is a last resort, for its error. */
  #choose(entry: CatalogEntry, tried: readonly string[]): Heartbeat | undefined {
    const nodes = this.#fleet.live().filter((node) => node.report.node && this.#mayHold(node, entry));
    const needsSandbox = !runsWithoutSandbox(entry.spec);
    const rank = (node: Heartbeat): number[] => [
      Number(needsSandbox && !node.report.node?.sandbox.holds),
      Number(lacksRuntime(node, entry)),
      Number(tried.includes(node.name)),
      Number(this.#suspect.has(node)),
      this.#openByNode.get(node.name) ?? 0,
    ];
    const first = this.#turn++ % nodes.length;
    return [...nodes.slice(first), ...nodes.slice(0, first)].sort((a, b) => compareRanks(rank(a), rank(b)))[0];
  }

  /** Labels come from the configuration, so a node cannot draw a module and its settings to itself. */
  #mayHold({ name, report }: Heartbeat, { labels }: CatalogEntry): boolean {
    const isEverything = report.tiers.includes("host");
    return isEverything || labels.every((label) => this.#documents.get("node", name)?.labels?.includes(label));
  }

  async #awaitNode(entry: CatalogEntry, signal: Signal | undefined): Promise<Heartbeat> {
    const deadline = Date.now() + WAIT_FOR_STARTING_NODE_MS;
    const isStarting = ({ report }: Heartbeat): boolean => report.tiers.includes("node") && !report.node;
    await this.#fleet.probe();
    while (this.#fleet.live().some(isStarting) && Date.now() < deadline && !signal?.aborted) await sleep(POLL_MS);
    const node = this.#choose(entry, []);
    if (node) return node;
    const { labels, spec } = entry;
    const advice =
      labels.length > 0 ? `give one the labels ${labels.join(", ")} under nodes` : "start one with `pcx node`";
    throw new UndeliveredError("unavailable", `no running node agent may hold module ${spec.name}; ${advice}`);
  }

  #countOpen(name: string | undefined, change: number): void {
    if (name === undefined) return;
    const open = (this.#openByNode.get(name) ?? 0) + change;
    if (open > 0) this.#openByNode.set(name, open);
    else this.#openByNode.delete(name);
  }
}

function lacksRuntime({ report }: Heartbeat, { spec: { source } }: CatalogEntry): boolean {
  return "custom" in source && "missing" in (report.node?.runtimes?.[source.runtime] ?? {});
}

function compareRanks(one: readonly number[], other: readonly number[]): number {
  return one.map((value, index) => value - (other[index] as number)).find(Boolean) ?? 0;
}
