import { randomBytes } from "node:crypto";
import { Agent, request } from "undici";
import { type Client, createClient } from "../../client/index.ts";
import { SILENT_AFTER_MS } from "../../proto/fleet/presence.ts";
import { GiB, MiB, SECOND } from "../../proto/units.ts";
import { becomes } from "../waiting.ts";
import { Machine } from "./machine.ts";
import { NAMES, type Name, PCX_NAMES, TIERS } from "./names.ts";
import { buildSwitch } from "./network.ts";
import { type Outside, startOutside } from "./outside.ts";
import { type Credentials, installPrograms, PORTS } from "./programs.ts";

/** A disk is memory, of which only what is written is taken. NATS wants room for every log's bound. */
const DISK_BYTES = { nats: 8 * GiB, pcx: 64 * MiB };
export const REPLY_MS = 30 * SECOND;
const MONITOR_MS = 2 * SECOND;
const START_MS = 45 * SECOND;

type Caller = keyof Credentials["tokens"];

interface Jsz {
  readonly account_details?: { stream_detail?: { name: string; cluster?: { leader?: Name } }[] }[];
}

/** Three NATS servers, two hosts, two gateways and two node agents, and the ways to ask them. */
export class Fleet {
  readonly machines: Readonly<Record<Name, Machine>>;
  readonly outside: Outside;
  readonly credentials: Credentials;
  /** Every connection's secret begins with it. */
  readonly secret: string;
  /** Each reply that held the secret, by its URL. */
  readonly leaks: string[] = [];
  /** Idle sockets are soon closed, or they would be counted among a host's descriptors. */
  readonly #agent = new Agent({ keepAliveMaxTimeout: 2 * SECOND });

  /** Call it once, in sealed namespaces. */
  static async start(nodeOptions: readonly string[] = []): Promise<Fleet> {
    buildSwitch();
    const secret = randomBytes(12).toString("hex");
    const fleet = new Fleet(secret, await startOutside(secret), nodeOptions);
    await fleet.#startAll(TIERS.nats);
    await becomes(() => fleet.#natsIsWhole(), START_MS);
    await fleet.#startAll(PCX_NAMES);
    if (await becomes(() => fleet.mishaps().length > 0 || fleet.isWhole(), START_MS)) {
      if (fleet.mishaps().length === 0) return fleet;
    }
    throw new Error(`the fleet did not start: ${fleet.mishaps().join("; ") || "it never became whole"}`);
  }

  private constructor(secret: string, outside: Outside, nodeOptions: readonly string[]) {
    const machines = NAMES.map((name, index) => [
      name,
      new Machine(name, index, PCX_NAMES.includes(name) ? DISK_BYTES.pcx : DISK_BYTES.nats),
    ]);
    this.machines = Object.fromEntries(machines);
    this.secret = secret;
    this.outside = outside;
    this.credentials = installPrograms(this.machines, outside, nodeOptions);
  }

  client(host: Name, caller: Caller = "operator"): Client {
    const url = `http://${this.machines[host].address}:${PORTS.admin}`;
    return createClient({ url, token: this.credentials.tokens[caller], fetch: (to, init) => this.#fetch(to, init) });
  }

  urlAt(gateway: Name, path: string): string {
    return `http://${this.machines[gateway].address}:${PORTS.gateway}${path}`;
  }

  get(gateway: Name, path: string): Promise<Response> {
    const headers = { authorization: `Bearer ${this.credentials.tokens.shop}` };
    return this.#fetch(this.urlAt(gateway, path), { headers });
  }

  post(gateway: Name, path: string, body: string): Promise<Response> {
    const headers = { authorization: `Bearer ${this.credentials.tokens.shop}`, "content-type": "text/plain" };
    return this.#fetch(this.urlAt(gateway, path), { method: "POST", headers, body });
  }

  /** Every reply passes through here. */
  inspect(url: string, reply: string): void {
    if (reply.includes(this.secret)) this.leaks.push(url);
  }

  async leaderOf(stream: string): Promise<Name> {
    for (const server of TIERS.nats) {
      const { account_details: accounts = [] } = (await (
        await this.#monitor(server, "jsz?streams=true")
      ).json()) as Jsz;
      const streams = accounts.flatMap((account) => account.stream_detail ?? []);
      if (streams.find(({ name }) => name === stream)?.cluster?.leader === server) return server;
    }
    throw new Error(`no NATS server leads ${stream}`);
  }

  /** Every stream is current on every server, and each host hears all six processes say that they are ready. */
  async isWhole(): Promise<boolean> {
    if (!(await this.#natsIsWhole())) return false;
    const views = await Promise.all(TIERS.host.map((host) => this.client(host).status()));
    return views.every(
      ({ processes }) =>
        processes.filter(({ ready, silentMs }) => ready && silentMs < SILENT_AFTER_MS).length === PCX_NAMES.length,
    );
  }

  mishaps(): string[] {
    return Object.values(this.machines).flatMap(({ name, mishaps }) => mishaps.map((mishap) => `${name} ${mishap}`));
  }

  async stop(): Promise<void> {
    for (const names of [PCX_NAMES, TIERS.nats])
      await Promise.all(names.map((name) => this.machines[name].stop("SIGTERM")));
  }

  async #startAll(names: readonly Name[]): Promise<void> {
    await Promise.all(names.map((name) => this.machines[name].start()));
  }

  async #natsIsWhole(): Promise<boolean> {
    const answers = await Promise.all(
      TIERS.nats.map(async (server) => (await this.#monitor(server, "healthz")).json()),
    );
    return answers.every((answer) => (answer as { status: string }).status === "ok");
  }

  #monitor(server: Name, page: string): Promise<Response> {
    const url = `http://${this.machines[server].address}:${PORTS.monitor}/${page}`;
    return fetch(url, { signal: AbortSignal.timeout(MONITOR_MS) });
  }

  /** A `fetch` that reads each reply whole, to inspect it. */
  async #fetch(url: Parameters<typeof fetch>[0], init: RequestInit = {}): Promise<Response> {
    const options = { ...(init as object), dispatcher: this.#agent, signal: AbortSignal.timeout(REPLY_MS) };
    const { statusCode: status, headers, body } = await request(String(url), options);
    const text = await body.text();
    this.inspect(String(url), JSON.stringify(headers) + text);
    return new Response(text || null, { status, headers: headers as Record<string, string> });
  }
}
