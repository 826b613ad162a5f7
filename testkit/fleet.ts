/** Hosts and gateways of the built `pcx`, on real NATS servers. */
import { copyFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { createKeyFile } from "../access/keyring.ts";
import type { Client } from "../client/index.ts";
import { type Nats, type NatsSetup, natsUrl, startNats } from "./nats.ts";
import { ANY_PORTS, askAsCi, launchPcx, ownerOf, type Ready, type Running, whenReady, writeConfig } from "./pcx.ts";
import { scratchFolder } from "./scratch.ts";

interface Placement {
  /** Given an earlier process's folder, it is a restart. */
  readonly folder?: string;
  readonly config?: object;
  readonly args?: readonly string[];
  /** Another build's `main.js`. */
  readonly pcx?: string;
}

interface Placed extends Running, Ready {
  /** Holds `pcx.yaml`, `key` and `.pcx`. */
  readonly folder: string;
}

export interface TestFleet {
  readonly nats: Nats;
  /** Each new folder gets a copy. */
  readonly keyFile: string;
  launch(tier: "host" | "gateway", placement?: Placement): Running & { folder: string };
  host(placement?: Placement): Promise<Placed & { owner: Client }>;
  gateway(placement?: Placement): Promise<Placed>;
  node(name: "node-1" | "node-2", placement?: Placement): Promise<Placed>;
}

/** Starts the NATS servers. Each process gets a folder of its own, as it would have a machine. */
export async function startFleet(setup?: NatsSetup): Promise<TestFleet> {
  const nats = await startNats(setup);
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const trust = nats.security && { nats: { tls: { ca: nats.security.caFile } } };

  const launch: TestFleet["launch"] = (tier, { folder = scratchFolder(), config, args = [], pcx } = {}) => {
    if (!existsSync(join(folder, "key"))) copyFileSync(keyFile, join(folder, "key"));
    writeConfig(folder, { ...ANY_PORTS, ...trust, ...config });
    const servers = args.includes("--nats") ? [] : ["--nats", natsUrl(nats, tier)];
    return { ...launchPcx([tier, "--json", "--key", "key", ...servers, ...args], { cwd: folder, pcx }), folder };
  };
  async function start(tier: "host" | "gateway", placement?: Placement): Promise<Placed> {
    const running = launch(tier, placement);
    return { ...(await whenReady(running)), folder: running.folder };
  }
  return {
    nats,
    keyFile,
    launch,
    gateway: (placement) => start("gateway", placement),
    async node(name, { folder = scratchFolder(), config, args = [], pcx } = {}) {
      writeConfig(folder, { ...trust, ...config });
      // A secured node takes its name from its identity.
      const flags = ["--nats", natsUrl(nats, name), ...(trust ? [] : ["--name", name]), ...args];
      return { ...(await whenReady(launchPcx(["node", "--json", ...flags], { cwd: folder, pcx }))), folder };
    },
    async host(placement) {
      const placed = await start("host", placement);
      return { ...placed, owner: ownerOf(placed.folder) };
    },
  };
}

export async function statusAt(gateway: string, path: string, token?: string): Promise<number> {
  return (await askAsCi(gateway, path, token ? { headers: { authorization: `Bearer ${token}` } } : {})).status;
}

export interface Load {
  /** Resolves once this many more requests have ended. */
  served(count: number): Promise<void>;
  /** Resolves with each different status or error that was met. */
  stop(): Promise<(number | string)[]>;
}

/** Requests as the caller `ci`, one after another at each gateway, and gently enough to leave the machine usable. */
export function startLoad(gateways: readonly string[], path: string): Load {
  const met = new Set<number | string>();
  const pause = (): Promise<void> => new Promise((resolve) => setTimeout(resolve, 10));
  let ended = 0;
  let stopped = false;
  const senders = gateways.map(async (gateway) => {
    for (; !stopped; ended++) met.add(await statusAt(gateway, path).catch(String).finally(pause));
  });
  async function stop(): Promise<(number | string)[]> {
    stopped = true;
    await Promise.all(senders);
    return [...met];
  }
  onTestFinished(async () => void (await stop()));
  return {
    stop,
    async served(count) {
      for (const until = ended + count; ended < until && !stopped; ) await pause();
    },
  };
}

/** The sum of a metric's series, at a process's `metrics` address. */
export async function metricAt(origin: string, name: string): Promise<number> {
  const reply = await fetch(`${origin}/metrics`);
  const page = await reply.text();
  if (!reply.ok) throw new Error(page);
  const series = page.split("\n").filter((line) => line.startsWith(`${name} `) || line.startsWith(`${name}{`));
  return series.reduce((sum, line) => sum + Number(line.split(" ").at(-1)), 0);
}

export function keyLines(folder: string): string[] {
  return readFileSync(join(folder, "key"), "utf8").trim().split("\n");
}
