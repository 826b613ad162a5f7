import { createHistogram, type RecordableHistogram } from "node:perf_hooks";
import autocannon from "autocannon";
import { messageOf } from "../proto/failure.ts";
import { SECOND } from "../proto/units.ts";

const TICK_MS = 100;
const REPLY_TIMEOUT_SECONDS = 10;
/** autocannon redials at once, so a server that has gone would be dialled without pause. */
const MAX_ERRORS = 10_000;

export interface Load extends Pick<autocannon.Options, "method" | "body"> {
  readonly url: string;
  readonly headers: Readonly<Record<string, string>>;
  /** Requests to go round, in place of the one that `url` and `headers` make. Each connection takes a share. */
  readonly variants?: readonly Partial<Pick<Load, "headers" | "body"> & { readonly path: string }>[];
  readonly connections: number;
  readonly seconds: number;
  /** Load that comes first and is not counted. */
  readonly warmUpSeconds?: number;
  /** Requests a second, at most. They go in a burst at the start of each second. */
  readonly rate?: number;
  onProgress?(progress: Progress): void;
}

export interface Progress {
  /** From 0 to 1. */
  readonly done: number;
  /** Undefined while it warms up. */
  readonly perSecond?: number;
}

export interface Measurement {
  readonly seconds: number;
  /** Replies of 2xx. The rate and the latencies are of these alone, since a refusal is quick and proves nothing. */
  readonly succeeded: number;
  readonly perSecond: number;
  readonly latencyMs?: Readonly<Record<"p50" | "p90" | "p99" | "p999" | "max", number>>;
  /** How often each other status came, and each error. */
  readonly failures: Readonly<Record<string, number>>;
  /** The share of one core that making the load took. Near 1, it is the load that was measured. */
  readonly loadBusy: number;
}

/** Keeps every connection busy with one request at a time. */
export async function runLoad(load: Load): Promise<Measurement> {
  const { url, method = "GET", body, headers, connections, seconds, warmUpSeconds = 0, rate, onProgress } = load;
  const duration = warmUpSeconds + seconds;
  const startedAt = performance.now();
  const startingCpu = process.cpuUsage();
  const elapsed = (): number => (performance.now() - startedAt) / SECOND;
  const counted = (): number => Math.min(elapsed() - warmUpSeconds, seconds);
  const isCounting = (): boolean => elapsed() >= warmUpSeconds && elapsed() < duration;

  // autocannon's own histogram has whole milliseconds, too coarse for loopback.
  const microseconds = createHistogram();
  const failures: Record<string, number> = {};
  const fail = (cause: string | number): void => {
    failures[cause] = (failures[cause] ?? 0) + 1;
  };

  const ticker = setInterval(() => {
    const perSecond = counted() > 0 ? microseconds.count / counted() : undefined;
    onProgress?.({ done: Math.min(elapsed() / duration, 1), perSecond });
  }, TICK_MS);
  await new Promise((resolve, reject) => {
    const limits = { timeout: REPLY_TIMEOUT_SECONDS, bailout: MAX_ERRORS, ...(rate && { overallRate: rate }) };
    const options = { url, method, body, headers, connections, duration, sampleInt: TICK_MS, ...limits };
    let opened = 0;
    const setupClient = (client: autocannon.Client): void => {
      const share = load.variants?.filter((_, index) => index % connections === opened);
      if (share?.length) client.setRequests(share);
      opened++;
    };
    autocannon({ ...options, setupClient }, (error, result) => (error ? reject(error) : resolve(result)))
      .on("reqError", (error) => fail(error.code ?? messageOf(error)))
      .on("response", (_client, status, _bytes, ms) => {
        if (!isCounting()) return;
        if (status >= 200 && status < 300) microseconds.record(Math.ceil(ms * 1000));
        else fail(status);
      });
  }).finally(() => clearInterval(ticker));

  const { user, system } = process.cpuUsage(startingCpu);
  const succeeded = microseconds.count;
  return {
    seconds: Math.max(counted(), 0),
    succeeded,
    perSecond: succeeded > 0 ? succeeded / counted() : 0,
    latencyMs: succeeded > 0 ? percentiles(microseconds) : undefined,
    failures,
    loadBusy: (user + system) / 1e6 / elapsed(),
  };
}

export function describeFailures({ failures }: Pick<Measurement, "failures">): string {
  return Object.entries(failures)
    .map(([cause, times]) => `${times} × ${cause}`)
    .join(", ");
}

function percentiles(microseconds: RecordableHistogram): Measurement["latencyMs"] {
  const at = (percentile: number): number => microseconds.percentile(percentile) / 1000;
  return { p50: at(50), p90: at(90), p99: at(99), p999: at(99.9), max: at(100) };
}
