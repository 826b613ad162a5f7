import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Client, createClient } from "../../../client/index.ts";
import { openEmbeddedMesh } from "../../../mesh/embedded/open.ts";
import { SECOND } from "../../../proto/units.ts";
import { startPcx, TOKEN } from "../../pcx.ts";
import { cpuSeconds, withWorkers } from "../machine.ts";
import { packed, trafficRecord } from "../records.ts";
import { judge, median, printTable, say, whole, wholeSpread } from "../report.ts";
import type { Setting, Suite } from "../suite.ts";

const TARGET_RATE = 50_000;
/** What a gateway at 5,000 requests a second gathers between two writes. */
const RECORDS_A_BATCH = 375;
const DIFFERENT_BATCHES = 50;
const PROBE_MS = 20;
const DRAIN_WITHIN_MS = 120 * SECOND;
const VARIANTS = [
  { format: "jsonl", compression: "none" },
  { format: "otlp", compression: "none" },
  { format: "otlp", compression: "gzip" },
] as const;

interface Round {
  readonly perCpuSecond: number;
  readonly perSecond: number;
  /** Of requests to the host meanwhile. */
  readonly slowestMs: number;
}

/** How fast `pcx up` sends a backlog of records, with its host and its gateway on one core. */
export const exportLogs: Suite = async (setting) => {
  const { stage, core, rounds, seconds } = setting;
  const receiver = createServer((request, response) => request.resume().on("end", () => response.end("{}")));
  await once(receiver.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(receiver.address() as AddressInfo).port}`;
  const manifest = {
    connections: { collector: { url, private: ["127.0.0.1/32"] } },
    callers: { bench: { token: TOKEN, kind: "person" as const, role: "admin" as const } },
  };
  try {
    const count = await storeRecords(setting, TARGET_RATE * seconds);
    const pcx = await startPcx(stage, { name: "up", args: ["up"], config: manifest, core });
    const client = createClient({ url: pcx.admin, token: TOKEN });
    const results = VARIANTS.map((variant) => ({ ...variant, rounds: [] as Round[] }));
    // The first round warms the code up.
    for (let round = 0; round <= rounds; round++) {
      for (const [index, { rounds: measured, ...variant }] of results.entries()) {
        const exports = { [`e${round}-${index}`]: { connection: "collector", logs: ["traffic" as const], ...variant } };
        const result = await measure(client, pcx, count, () => client.apply({ ...manifest, exports }));
        if (round > 0) measured.push(result);
      }
    }
    say(`Each round sends ${whole(count)} stored records. The CPU is the host's and the gateway's together.`);
    printTable(results, {
      Format: ({ format }) => format,
      Compression: ({ compression }) => compression,
      "Records a CPU second": ({ rounds }) => wholeSpread(rounds.map(({ perCpuSecond }) => perCpuSecond)),
      "Records/s": ({ rounds }) => wholeSpread(rounds.map(({ perSecond }) => perSecond)),
      "Slowest API reply, ms": ({ rounds }) => wholeSpread(rounds.map(({ slowestMs }) => slowestMs)),
    });
    for (const { format, rounds } of results.filter(({ compression }) => compression === "none")) {
      const rate = median(rounds.map(({ perCpuSecond }) => perCpuSecond));
      const target = `an export as ${format} keeps up with ${whole(TARGET_RATE)} records/s on one core`;
      judge(target, `${whole(rate)} records a CPU second`, rate >= TARGET_RATE);
    }
  } finally {
    receiver.close().closeAllConnections();
  }
};

/** Into the store that `pcx up` will open. Resolves with how many. */
async function storeRecords({ stage }: Setting, wanted: number): Promise<number> {
  const mesh = await openEmbeddedMesh({ folder: join(stage.folder, "up", "store"), name: "bench" });
  const batches = Array.from({ length: DIFFERENT_BATCHES }, () =>
    packed(Array.from({ length: RECORDS_A_BATCH }, trafficRecord)),
  );
  const appending = Array.from({ length: Math.ceil(wanted / RECORDS_A_BATCH) }, (_, n) => {
    const batch = batches[n % batches.length] as (typeof batches)[number];
    return mesh.logs.append("traffic", { ...batch, source: `gateway-${n}`, sequence: 1, dropped: 0 });
  });
  await Promise.all(appending);
  await mesh.close();
  return appending.length * RECORDS_A_BATCH;
}

async function measure(
  client: Client,
  pcx: { pid: number },
  count: number,
  begin: () => Promise<unknown>,
): Promise<Round> {
  const spent = (): number => withWorkers(pcx.pid).reduce((sum, pid) => sum + cpuSeconds(pid), 0);
  const [startedAt, spentBefore] = [performance.now(), spent()];
  await begin();
  let slowestMs = 0;
  let isDone = false;
  const probing = (async (): Promise<void> => {
    for (; !isDone; await sleep(PROBE_MS)) {
      const askedAt = performance.now();
      await client.whoami();
      slowestMs = Math.max(slowestMs, performance.now() - askedAt);
    }
  })();
  while (((await client.status()).exports?.[0]?.sent ?? 0) < count) {
    if (performance.now() - startedAt > DRAIN_WITHIN_MS) throw new Error("the export did not send its backlog");
  }
  isDone = true;
  const perSecond = count / ((performance.now() - startedAt) / SECOND);
  const perCpuSecond = count / (spent() - spentBefore);
  await probing;
  return { perCpuSecond, perSecond, slowestMs };
}
