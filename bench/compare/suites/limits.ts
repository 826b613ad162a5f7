import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { PcxError } from "../../../proto/failure.ts";
import { SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, HEADERS, PATH, startPcx } from "../../pcx.ts";
import { statusOf } from "../get.ts";
import { findProgram } from "../machine.ts";
import { startMesh } from "../mesh.ts";
import { cannotJudge, judge, median, printTable, spread, whole } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const UPSTREAM_MS = 20;
const LEAST_SHARE = 0.5;
const RATE = 20;
const CALLERS = 8;
const IDLE_TRIES = 8;
const IDLE_MS = 300;

interface Fleet {
  readonly name: string;
  readonly origins: readonly string[];
}

interface Counts {
  open: number;
  mostOpen: number;
}

interface Round {
  readonly serialPerSecond: number;
  readonly mostOpen: number;
  /** What passed the rate, over what it and its burst allow. */
  readonly ofRate: number;
}

/** `concurrency: 1` and a small rate on one gateway, among two workers, and across two gateways of a mesh. */
export const limits: Suite = async (setting) => {
  const counts: Counts = { open: 0, mostOpen: 0 };
  const upstream = createServer((_, response) => {
    counts.mostOpen = Math.max(counts.mostOpen, ++counts.open);
    setTimeout(() => {
      counts.open--;
      response.end();
    }, UPSTREAM_MS);
  });
  await once(upstream.listen(0, "127.0.0.1"), "listening");
  try {
    const fleets = await startFleets(setting, (upstream.address() as AddressInfo).port);
    const standings = fleets.map((fleet) => ({ ...fleet, rounds: [] as Round[] }));
    for (let round = 0; round < setting.rounds; round++)
      for (const fleet of standings) fleet.rounds.push(await measure(fleet, counts, setting.seconds));
    report(standings);
  } finally {
    upstream.close().closeAllConnections();
  }
};

async function startFleets({ stage, core }: Setting, port: number): Promise<Fleet[]> {
  const api = connectionTo({ port, url: `http://127.0.0.1:${port}`, key: "sk-bench-limits" });
  const config = configWith({
    single: { ...api, limits: { concurrency: 1, queue: "5s" } },
    paced: { ...api, limits: { rate: `${RATE}/s` } },
  });
  const one = await startPcx(stage, { name: "one", args: ["up"], config, core });
  const two = await startPcx(stage, { name: "two", args: ["up", "--workers", "2"], config, core });
  const fleets = [
    { name: "one gateway", origins: [one.gateway] },
    { name: "two workers", origins: [two.gateway] },
  ];
  const nats = findProgram("nats-server");
  if (!nats) {
    cannotJudge("limits on a mesh", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");
    return fleets;
  }
  const { startGateway } = await startMesh(stage, nats, config);
  const gateways = [await startGateway("first", core), await startGateway("second", core)];
  return [...fleets, { name: "two gateways", origins: gateways.map(({ gateway }) => gateway) }];
}

async function measure({ name, origins }: Fleet, counts: Counts, seconds: number): Promise<Round> {
  let turn = 0;
  // A new connection each time, so that requests go to the workers in turn too.
  async function send(connection: string): Promise<void> {
    const url = `${origins[turn++ % origins.length]}/c/${connection}${PATH}`;
    const status = await statusOf(url, { headers: HEADERS, agent: false });
    if (status !== 200) throw new PcxError("upstream_failed", `${name} answered ${status}, so it has no figure`);
  }
  async function keepSending(connection: string, callers: number): Promise<{ sent: number; took: number }> {
    const [startedAt, before] = [performance.now(), turn];
    const caller = async (): Promise<void> => {
      while (performance.now() - startedAt < seconds * SECOND) await send(connection);
    };
    await Promise.all(Array.from({ length: callers }, caller));
    return { sent: turn - before, took: (performance.now() - startedAt) / SECOND };
  }

  counts.mostOpen = 0;
  for (let attempt = 0; attempt < IDLE_TRIES; attempt++)
    await sleep(IDLE_MS).then(() => Promise.all([send("single"), send("single")]));
  await keepSending("single", CALLERS);
  const serial = await keepSending("single", 1);
  const { mostOpen } = counts;
  const paced = await keepSending("paced", CALLERS);
  return {
    serialPerSecond: serial.sent / serial.took,
    mostOpen,
    ofRate: paced.sent / (RATE * (paced.took + 1)),
  };
}

function report(standings: readonly (Fleet & { readonly rounds: readonly Round[] })[]): void {
  const most = (rounds: readonly Round[], figure: keyof Round): number => Math.max(...rounds.map((one) => one[figure]));
  printTable(standings, {
    "": ({ name }) => name,
    "Serial requests/s": ({ rounds }) => whole(median(rounds.map(({ serialPerSecond }) => serialPerSecond))),
    "Most at once": ({ rounds }) => whole(most(rounds, "mostOpen")),
    "Share of the rate": ({ rounds }) => spread(rounds.map(({ ofRate }) => ofRate)),
  });
  const [alone, ...others] = standings;
  for (const { name, rounds } of others) {
    const shares = rounds.map(
      (round, at) => round.serialPerSecond / (alone?.rounds[at]?.serialPerSecond ?? Number.NaN),
    );
    judge(`${name} at least ${LEAST_SHARE} as quick as one`, spread(shares), median(shares) >= LEAST_SHARE);
    const [open, ofRate] = [most(rounds, "mostOpen"), most(rounds, "ofRate")];
    judge(`${name} never pass concurrency: 1`, `${open} at once`, open === 1);
    judge(`${name} never pass rate: ${RATE}/s`, `${ofRate.toFixed(2)} of it and its burst`, ofRate <= 1);
  }
}
