import { type Command, InvalidArgumentError } from "commander";
import type { Measurement, Progress } from "../../bench/load.ts";
import { parseRate } from "../../proto/units.ts";
import { action, count, type Invocation } from "../action.ts";
import { table } from "../output.ts";
import { readOwnToken } from "../own-token.ts";

const MAX_CONCURRENCY = 10_000;
const MAX_SECONDS = 86_400;
const BAR_WIDTH = 30;
const CLEAR_LINE = "\r\u001b[K";
const LOAD_BOUND = 0.9;

interface BenchOptions {
  readonly concurrency: number;
  readonly seconds: number;
  readonly warmUp: number;
  readonly rate?: number;
  readonly workers?: number;
  readonly tls?: boolean;
}

export function addBenchCommand(program: Command): void {
  program
    .command("bench [url]")
    .summary("load-test this machine, or a running gateway")
    .description(
      "Load-test this machine, with a pcx and an upstream of its own. Given a URL such as " +
        "http://HOST:7400/c/NAME/PATH, send GETs there instead, with the token in PCX_TOKEN: they reach the real upstream.",
    )
    .option("--concurrency <count>", "requests open at once", between(1, MAX_CONCURRENCY), 64)
    .option("--seconds <count>", "how long to measure", between(1, MAX_SECONDS), 10)
    .option("--warm-up <seconds>", "load that comes first and is not counted", between(0, MAX_SECONDS), 3)
    .option("--rate <rate>", "at most, such as 500/s (default: no limit)", perSecond)
    .option("--workers <count>", "with no URL: gateway processes (default: 1)", count)
    .option("--tls", "with no URL: speak TLS to the upstream; needs openssl")
    .action(
      action<BenchOptions>(async (invocation, url?: string) => {
        const measurement = await measure(invocation, url).finally(() => draw(""));
        const { describeFailures } = await import("../../bench/load.ts");
        const failures = describeFailures(measurement);
        await invocation.output.one(measurement, describe(measurement, failures));
        if (measurement.loadBusy > LOAD_BOUND)
          invocation.output.note("Making the load took a whole core, so the gateway may be faster than this.");
        if (failures || measurement.succeeded === 0) process.exitCode = 1;
      }),
    );
}

function perSecond(value: string): number {
  const rate = parseRate(value) ?? 0;
  if (rate >= 1) return Math.round(rate);
  throw new InvalidArgumentError("Give a rate of 1/s or more, such as 500/s.");
}

function between(least: number, most: number): (value: string) => number {
  return (value) => {
    if (/^\d+$/.test(value) && Number(value) >= least && Number(value) <= most) return Number(value);
    throw new InvalidArgumentError(`Give a whole number from ${least} to ${most}.`);
  };
}

async function measure({ options, command }: Invocation<BenchOptions>, url: string | undefined): Promise<Measurement> {
  const { concurrency: connections, seconds, warmUp: warmUpSeconds, rate, workers, tls } = options;
  const plan = { connections, seconds, warmUpSeconds, rate, onProgress: (progress: Progress) => draw(bar(progress)) };
  const { benchGateway, benchMachine } = await import("../../bench/operator.ts");
  if (url === undefined) return benchMachine(plan, { tls: tls ?? false, workers: workers ?? 1 });

  if (!/^https?:\/\//i.test(url) || !URL.canParse(url))
    command.error("error: give the whole URL, such as http://127.0.0.1:7400/c/NAME/PATH");
  if (workers || tls) command.error("error: --workers and --tls set up a gateway, so they do not go with a URL");
  const token = readOwnToken();
  if (!token || !/^[!-~]+$/.test(token))
    return command.error("error: set PCX_TOKEN to the token of a caller that may use this URL");
  return benchGateway(plan, new URL(url), token);
}

function draw(line: string): void {
  if (process.stderr.isTTY) process.stderr.write(CLEAR_LINE + line);
}

function bar({ done, perSecond }: Progress): string {
  const filled = "█".repeat(Math.round(done * BAR_WIDTH)).padEnd(BAR_WIDTH, "░");
  return `${filled} ${Math.round(done * 100)}%  ${perSecond === undefined ? "warming up" : `${whole(perSecond)} requests/s`}`;
}

function describe({ perSecond, succeeded, seconds, latencyMs }: Measurement, failures: string): string[] {
  const headline = `${whole(perSecond)} requests/s: ${whole(succeeded)} succeeded in ${whole(seconds)} s`;
  const lines = [headline, `Failed: ${failures || "none"}`];
  if (!latencyMs) return lines;
  const { p50, p90, p99, p999, max } = latencyMs;
  const row = [p50, p90, p99, p999, max].map((ms) => ms.toFixed(2));
  return [
    ...lines,
    "",
    ...table([
      ["LATENCY", "p50", "p90", "p99", "p99.9", "max"],
      ["ms", ...row],
    ]),
  ];
}

function whole(amount: number): string {
  return Math.round(amount).toLocaleString("en");
}
