import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pino } from "pino";
import { createKeyFile } from "../../../access/keyring.ts";
import type { Mesh } from "../../../mesh/mesh.ts";
import { openNatsMesh } from "../../../mesh/nats/open.ts";
import { openOutbox } from "../../../mesh/outbox.ts";
import { SECOND } from "../../../proto/units.ts";
import { startPcx } from "../../pcx.ts";
import type { Stage } from "../../stage.ts";
import { cpuSeconds, findProgram, freePort, isListening, ownCores } from "../machine.ts";
import { packed, trafficRecord } from "../records.ts";
import { cannotJudge, judge, median, printTable, say, whole } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const TARGET_RATE = 100_000;
const RATE_A_GATEWAY = 5000;
/** The longest that the outboxes may take to empty once the records stop. */
const MAX_LAG_MS = SECOND;
const TICK_MS = 10;
/** What a gateway at that rate gathers between two writes. */
const RECORDS_A_BATCH = 375;
const SENDERS = 200;
const log = pino({ level: "silent" });

interface Cluster {
  readonly url: string;
  readonly pids: readonly number[];
}

/** How many requests' records the traffic log can take, on three NATS servers that sync every write. */
export const logs: Suite = async (setting) => {
  const { stage, core } = setting;
  const natsServer = findProgram("nats-server");
  if (!natsServer) return cannotJudge("the log", "nats-server is not in .tools/ or on the PATH; npm test fetches it.");
  const everyCore = [core, ...ownCores()].join();
  const cluster = await startCluster(stage, natsServer, everyCore);
  const key = join(stage.folder, "fleet.key");
  createKeyFile(key);
  const args = ["host", "--nats", cluster.url, "--key", key];
  const host = await startPcx(stage, { name: "host", args, core: everyCore });
  const mesh = await openNatsMesh({ servers: [cluster.url], name: "bench", role: "gateway", log });
  try {
    await mesh.reached();
    await keepPace(mesh, setting);
    await findCeiling(mesh, { "A NATS server": cluster.pids, "The host": [host.pid] }, setting);
  } finally {
    await mesh.close();
  }
};

async function startCluster(stage: Stage, natsServer: string, cores: string): Promise<Cluster> {
  const servers: { port: number; route: number }[] = [];
  while (servers.length < 3) servers.push({ port: await freePort(), route: await freePort() });
  const routes = servers.map(({ route }) => `nats://127.0.0.1:${route}`);
  const pids: number[] = [];
  for (const { port, route } of servers) {
    const settings = {
      server_name: `nats-${port}`,
      listen: `127.0.0.1:${port}`,
      jetstream: { store_dir: `nats-${port}`, sync_interval: "always" },
      cluster: { name: "bench", listen: `127.0.0.1:${route}`, routes },
    };
    const server = stage.start([natsServer, "-c", stage.write(`nats-${port}.conf`, JSON.stringify(settings))], cores);
    await server.until(() => isListening(port));
    pids.push(server.pid);
  }
  return { url: servers.map(({ port }) => `nats://127.0.0.1:${port}`).join(), pids };
}

/** Real outboxes, each given one gateway's records. */
async function keepPace(mesh: Mesh, { stage, rounds, seconds }: Setting): Promise<void> {
  const folders = Array.from({ length: TARGET_RATE / RATE_A_GATEWAY }, (_, n) => join(stage.folder, `outbox-${n}`));
  const outboxes = await Promise.all(folders.map((folder) => openOutbox({ folder, mesh, log })));
  const records = Array.from({ length: RATE_A_GATEWAY }, trafficRecord);
  const total = RATE_A_GATEWAY * rounds * seconds;
  const startedAt = performance.now();
  for (let given = 0; given < total; await sleep(TICK_MS)) {
    const due = Math.min(total, given + RECORDS_A_BATCH, (RATE_A_GATEWAY * (performance.now() - startedAt)) / SECOND);
    for (; given < due; given++)
      for (const outbox of outboxes) outbox.add("traffic", records[given % records.length] as object);
  }
  await Promise.all(outboxes.map((outbox) => outbox.flush()));
  const lagMs = performance.now() - startedAt - rounds * seconds * SECOND;
  const left = outboxes.map((outbox) => outbox.stats()).filter(({ batches, dropped }) => batches + dropped > 0);
  await Promise.all(outboxes.map((outbox) => outbox.close()));
  judge(
    `the log keeps pace with ${whole(TARGET_RATE)} requests/s from ${outboxes.length} outboxes`,
    left.length > 0 ? `${left.length} fell behind` : `all was stored ${whole(lagMs)} ms after the last record was due`,
    left.length === 0 && lagMs <= MAX_LAG_MS,
  );
}

/** Batches that are packed already, sent as fast as NATS confirms them. */
async function findCeiling(mesh: Mesh, parts: Record<string, readonly number[]>, setting: Setting): Promise<void> {
  const batches = Array.from({ length: SENDERS }, () => packed(Array.from({ length: RECORDS_A_BATCH }, trafficRecord)));
  const spent = (pids: readonly number[]): number => pids.reduce((sum, pid) => sum + cpuSeconds(pid), 0) / pids.length;
  const before = Object.entries(parts).map(([name, pids]) => ({ name, pids, seconds: spent(pids) }));
  const rates: number[] = [];
  let stored = 0;
  for (let round = 0; round < setting.rounds; round++) {
    const [startedAt, storedBefore] = [performance.now(), stored];
    const elapsed = (): number => (performance.now() - startedAt) / SECOND;
    const sending = batches.map(async (batch, sender) => {
      for (let sequence = 0; elapsed() < setting.seconds; sequence++) {
        await mesh.logs.append("traffic", { ...batch, source: `${round}-${sender}`, sequence, dropped: 0 });
        stored += batch.count;
      }
    });
    await Promise.all(sending);
    rates.push((stored - storedBefore) / elapsed());
  }
  const bytesEach = median(batches.map(({ blocks, count }) => blocks.length / count));
  const range = `${whole(Math.min(...rates))} to ${whole(Math.max(...rates))}`;
  say(`At most, NATS stored ${whole(median(rates))} records/s (${range}), of ${whole(bytesEach)} bytes each.`);
  printTable(before, {
    "": ({ name }) => name,
    "CPU µs a record": ({ pids, seconds }) => (((spent(pids) - seconds) * 1e6) / stored).toFixed(2),
  });
}
