import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { createClient } from "../../../client/index.ts";
import { openEmbeddedMesh } from "../../../mesh/embedded/open.ts";
import { SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, PATH, type RunningTier, startPcx, type Tier, TOKEN } from "../../pcx.ts";
import type { Stage } from "../../stage.ts";
import { startUpstream } from "../../upstream.ts";
import { requireWholeLog, throughConnection } from "../gateways.ts";
import { ownCores } from "../machine.ts";
import { packed, trafficRecord } from "../records.ts";
import { judge, median, printTable, say, spread, whole } from "../report.ts";
import { printStandings, race, ratios, type Standing } from "../rounds.ts";
import type { Suite } from "../suite.ts";
import { wrkDriver } from "../wrk.ts";

const MANY = 10_000;
const RECORDS = 1_000_000;
/** What a gateway gathers in one batch at 270 requests/s. A search costs more the smaller they are. */
const RECORDS_A_BATCH = 20;
const BATCHES_AT_ONCE = 500;
const LEAST_SHARE = 0.9;
const MAX_READY_SECONDS = 2;
const READER = randomBytes(24).toString("hex");

/** Whether a request costs more, or a start takes longer, once much is configured and stored. */
export const scale: Suite = async (setting) => {
  const { stage, core, rounds } = setting;
  // With no TLS, each request costs less, so that what scale adds to it shows more.
  const api = connectionTo(await startUpstream(stage, { tls: false }));
  const tenants = Array.from({ length: MANY - 1 }, (_, n) => ({ name: `t${n}`, token: `${TOKEN}${n}` }));
  const config = {
    connections: { api, ...Object.fromEntries(tenants.map(({ name }) => [name, api])) },
    callers: {
      bench: { token: TOKEN, connections: ["api"] },
      reader: { token: READER, kind: "person", role: "viewer" },
      ...Object.fromEntries(tenants.map(({ name, token }) => [name, { token, connections: [name] }])),
    },
  };
  const tier: Tier = { name: "many", args: ["up"], config, core: [core, ...ownCores()].join() };
  const first = await secondsToStart(stage, tier);
  const oldestId = await storeRecords(join(stage.folder, tier.name, "store"));
  const again: number[] = [];
  for (let round = 0; round < rounds; round++) again.push(await secondsToStart(stage, tier));
  say(`The first start, which seals and commits everything, took ${first.toFixed(2)} s.`);
  const target = `${whole(MANY)} connections and callers and ${whole(RECORDS)} records`;
  judge(`ready within ${MAX_READY_SECONDS} s with ${target}`, `${spread(again)} s`, median(again) <= MAX_READY_SECONDS);

  const many = await startPcx(stage, { ...tier, core });
  const one = await startPcx(stage, { name: "one", args: ["up"], config: configWith({ api }), core });
  const variants = tenants.map(({ name, token }) => ({
    path: `/c/${name}${PATH}`,
    headers: { authorization: `Bearer ${token}` },
  }));
  const allInUse = { ...throughConnection(many, "api"), name: "many, all in use", variants };
  const contenders = [throughConnection(one, "api"), throughConnection(many, "api"), allInUse];
  const standings = await race(contenders, setting, wrkDriver(stage));
  printStandings(standings);
  for (const running of [one, many]) requireWholeLog(stage, running);
  const [ofOne, ofMany, ofAll] = standings as [Standing, Standing, Standing];
  const share = ratios(ofMany, ofOne);
  judge(`${LEAST_SHARE} times the rate with one of each, with ${target}`, spread(share), median(share) >= LEAST_SHARE);
  say(`With every caller and connection in use in turn: ${spread(ratios(ofAll, ofOne))}.`);
  await timeSearches(many, oldestId, rounds);
};

async function secondsToStart(stage: Stage, tier: Tier): Promise<number> {
  const { readyMs, stop } = await startPcx(stage, tier);
  await stop();
  return readyMs / SECOND;
}

/** Returns the request id of the oldest. */
async function storeRecords(folder: string): Promise<string> {
  const mesh = await openEmbeddedMesh({ folder, name: "bench" });
  const oldest = trafficRecord();
  const appends: Promise<void>[] = [];
  for (let sequence = 0; sequence * RECORDS_A_BATCH < RECORDS; sequence++) {
    const records = Array.from({ length: RECORDS_A_BATCH }, trafficRecord);
    if (sequence === 0) records[0] = oldest;
    appends.push(mesh.logs.append("traffic", { ...packed(records), source: "bench", sequence, dropped: 0 }));
    if (appends.length === BATCHES_AT_ONCE) await Promise.all(appends.splice(0));
  }
  await Promise.all(appends);
  await mesh.close();
  return oldest.requestId;
}

async function timeSearches({ admin }: RunningTier, oldestId: string, rounds: number): Promise<void> {
  const client = createClient({ url: admin, token: READER });
  const searches = [
    { name: "The newest 100", query: {} },
    { name: "100 of a caller who has been silent since the load began", query: { caller: "app-7" } },
    { name: "The oldest request, by its id", query: { requestId: oldestId } },
    { name: "A status that never came", query: { status: "5xx" } },
  ];
  const timed: { name: string; found: number; ms: number }[] = [];
  for (const { name, query } of searches) {
    const times: number[] = [];
    let found = 0;
    for (let round = 0; round < rounds; round++) {
      const startedAt = performance.now();
      let page = await client.logs(query);
      for (found = page.items.length; page.more && found < 100; found += page.items.length)
        page = await client.logs({ ...query, cursor: page.cursor, limit: 100 - found });
      times.push(performance.now() - startedAt);
    }
    timed.push({ name, found, ms: median(times) });
  }
  printTable(timed, { Search: ({ name }) => name, Found: ({ found }) => whole(found), ms: ({ ms }) => whole(ms) });
}
