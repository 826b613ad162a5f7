import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import { type Client, createClient } from "../../../client/index.ts";
import { PcxError } from "../../../proto/failure.ts";
import { MiB, SECOND } from "../../../proto/units.ts";
import { connectionTo, HEADERS, PATH, startPcx, TOKEN } from "../../pcx.ts";
import { LARGE_PATH, startUpstream } from "../../upstream.ts";
import { peakRssBytes, withWorkers } from "../machine.ts";
import { type Stall, stallDuring } from "../probe.ts";
import { judge, median, printTable, whole, wholeSpread } from "../report.ts";
import type { Suite } from "../suite.ts";

const MAX_STALL_MS = 200;
const MAX_PEAK_MB = 768;
/** A host has 64 starts under way, too late to drop, and as many answers may be on their way when the callers leave. */
const MAX_ORPHANED_RUNS = 128;
/** Rounds of this length or more do the whole of the work, and shorter ones their share. */
const FULL_SIZE_SECONDS = 5;
const FULL_SIZE = { starts: 5000, calls: 200, connections: 10_000 };
const PATIENT_MS = 30 * SECOND;
const IMPATIENT_MS = SECOND;
/** For what the work leaves behind, such as the replica's copy on disk. */
const AFTERMATH_MS = SECOND;

interface Host {
  readonly url: string;
  readonly token: string;
}

interface Burst {
  readonly served: number;
  readonly overloaded: number;
  readonly unanswered: number;
  readonly slowestMs: number;
}

interface Round {
  readonly starts: readonly [Stall, Burst];
  readonly calls: readonly [Stall, Burst];
  readonly replies: readonly [Stall, Burst];
  readonly apply: readonly [Stall, Burst];
  /** Of all its processes, by the end of each. */
  readonly peakMb: { readonly calls: number; readonly replies: number };
  readonly orphanedRuns: number;
}

/** How long work on the host of `pcx up` holds up a proxied request, and what the host does with too much of it. */
export const stalls: Suite = async ({ stage, core, rounds: count, seconds }) => {
  const sized = (full: number): number => Math.ceil(full * Math.min(1, seconds / FULL_SIZE_SECONDS));
  const size = {
    starts: sized(FULL_SIZE.starts),
    calls: sized(FULL_SIZE.calls),
    connections: sized(FULL_SIZE.connections),
  };
  const api = connectionTo(await startUpstream(stage, { tls: false }));
  const sink = createServer((upload, reply) => upload.resume().on("end", () => reply.end())).unref();
  await once(sink.listen(0, "127.0.0.1"), "listening");
  const uploads = { url: `http://127.0.0.1:${(sink.address() as AddressInfo).port}`, private: ["127.0.0.1/32"] };
  const config = { connections: { api, uploads }, callers: { bench: { token: TOKEN, connections: ["api"] } } };
  const added = Array.from({ length: size.connections }, (_, at) => [`added-${at}`, api]);
  const manifest = { ...config, connections: { ...config.connections, ...Object.fromEntries(added) } };
  const call = { connection: "uploads", method: "POST", path: "/", body: "x".repeat(MiB) };

  async function runRound(name: string): Promise<Round> {
    const up = await startPcx(stage, { name, args: ["up"], config, core });
    const host: Host = JSON.parse(readFileSync(join(stage.folder, name, "owner.json"), "utf8"));
    const client = createClient(host);
    const probe = { url: `${up.gateway}/c/api${PATH}`, headers: HEADERS, pid: withWorkers(up.pid).at(-1) as number };
    const beside = (path: string, body: object, times: number): Promise<[Stall, Burst]> =>
      stallDuring(probe, () => burst(host, path, body, times, PATIENT_MS).finally(() => sleep(AFTERMATH_MS)));

    const calls = await beside("/tools/http.request", call, size.calls);
    const callsMb = peakRssBytes(up.pid) / MiB;
    const replies = await beside("/tools/http.request", { connection: "api", path: LARGE_PATH }, size.calls);
    const peakMb = { calls: callsMb, replies: peakRssBytes(up.pid) / MiB };
    for (const workflow of ["awaited", "left"]) await install(client, workflow);
    const starts = await beside("/workflows/awaited/runs", {}, size.starts);
    const { served } = await burst(host, "/workflows/left/runs", {}, size.starts, IMPATIENT_MS);
    // It gets its turn after all that the burst has left waiting.
    await client.runs.wait((await client.runs.start("awaited")).id);
    const orphanedRuns = (await countRuns(client, "left")) - served;
    const apply = await beside("/apply", manifest, 1);
    if (apply[1].served === 0) throw new PcxError("internal", "the apply did not go through, so it has no figure");
    await up.stop();
    return { starts, calls, replies, apply, peakMb, orphanedRuns };
  }

  const rounds: Round[] = [];
  while (rounds.length < count) rounds.push(await runRound(`up-${rounds.length}`));
  report(rounds, {
    starts: `${whole(size.starts)} run starts`,
    calls: `${whole(size.calls)} calls of 1 MB`,
    replies: `${whole(size.calls)} calls that return 1 MB`,
    apply: `an apply of ${whole(size.connections)} connections`,
  });
};

function report(rounds: readonly Round[], names: Record<"starts" | "calls" | "replies" | "apply", string>): void {
  const works = (["starts", "calls", "replies", "apply"] as const).map((key) => ({
    name: names[key],
    stalls: (field: keyof Stall): number[] => rounds.map((round) => round[key][0][field]),
    bursts: (field: keyof Burst): number[] => rounds.map((round) => round[key][1][field]),
  }));
  printTable(works, {
    "Host work, all at once": ({ name }) => name,
    Served: ({ bursts }) => wholeSpread(bursts("served")),
    Overloaded: ({ bursts }) => wholeSpread(bursts("overloaded")),
    "Slowest answer, ms": ({ bursts }) => wholeSpread(bursts("slowestMs")),
    "Gateway CPU in one proxied request, ms": ({ stalls }) => wholeSpread(stalls("longestCpuMs")),
  });
  for (const { name, stalls, bursts } of works) {
    const [longest, failed] = [stalls("longestMs"), Math.max(...stalls("failed"))];
    judge(
      `${name}: no proxied request takes ${MAX_STALL_MS} ms`,
      `${wholeSpread(longest)} ms, and ${failed} failed`,
      median(longest) < MAX_STALL_MS && failed === 0,
    );
    const unanswered = Math.max(...bursts("unanswered"));
    judge(`${name}: each is served, or refused as overloaded`, `${unanswered} were not`, unanswered === 0);
  }
  const orphaned = rounds.map(({ orphanedRuns }) => orphanedRuns);
  judge(
    `${names.starts} by callers who leave after 1 s: at most ${MAX_ORPHANED_RUNS} run with no caller`,
    `${wholeSpread(orphaned)} runs`,
    median(orphaned) <= MAX_ORPHANED_RUNS,
  );
  for (const key of ["calls", "replies"] as const) {
    const peaks = rounds.map(({ peakMb }) => peakMb[key]);
    judge(`${names[key]}: under ${MAX_PEAK_MB} MB in all`, `${wholeSpread(peaks)} MB`, median(peaks) < MAX_PEAK_MB);
  }
}

/** Posts a body many times at once, each on a connection of its own. */
async function burst({ url, token }: Host, path: string, json: object, times: number, waitMs: number): Promise<Burst> {
  const body = Buffer.from(JSON.stringify(json));
  const headers = { authorization: `Bearer ${token}` };
  const outcome = { served: 0, overloaded: 0, unanswered: 0, slowestMs: 0 };
  async function post(): Promise<void> {
    const sentAt = performance.now();
    const options = { method: "POST", headers, agent: false, signal: AbortSignal.timeout(waitMs) };
    const kind = await new Promise<keyof Burst>((resolve, reject) => {
      request(`${url}/api/v1${path}`, options, (reply) => {
        const served = (reply.statusCode ?? 0) < 300;
        const judged = (said: string): keyof Burst =>
          served ? "served" : said.includes('"overloaded"') ? "overloaded" : "unanswered";
        resolve(text(reply).then(judged));
      })
        .on("error", reject)
        .end(body);
    }).catch(() => "unanswered" as const);
    outcome[kind]++;
    outcome.slowestMs = Math.max(outcome.slowestMs, performance.now() - sentAt);
  }
  const posts: Promise<void>[] = [];
  // With a turn now and then, or the first would not be sent until the last had been made.
  while (posts.length < times) if (posts.push(post()) % 100 === 0) await nextTurn();
  await Promise.all(posts);
  return outcome;
}

async function install(client: Client, name: string): Promise<void> {
  const steps = { read: { tool: "memory.get", with: { key: "${{ run.id }}" } } };
  const { approval } = await client.workflows.add({ source: JSON.stringify({ name, steps }) });
  if (approval) await client.approvals.approve(approval);
}

async function countRuns(client: Client, workflow: string, before?: string): Promise<number> {
  const { items, next } = await client.runs.list({ workflow, before, limit: 1000 });
  return items.length + (next ? await countRuns(client, workflow, next) : 0);
}
