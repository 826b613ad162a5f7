import { execFileSync } from "node:child_process";
import { PcxError } from "../../proto/failure.ts";
import type { ProcessStatus } from "../../proto/fleet/report.ts";
import { configWith, connectionTo, HEADERS, PATH, PCX, type RunningTier, startPcx } from "../pcx.ts";
import type { Stage } from "../stage.ts";
import { startUpstream, type Upstream } from "../upstream.ts";
import { type Contender, runRound } from "./rounds.ts";
import type { Setting } from "./suite.ts";
import { wrkDriver } from "./wrk.ts";

export function throughConnection({ name, pid, gateway }: RunningTier, connection: string): Contender {
  return { name, pid, url: `${gateway}/c/${connection}${PATH}`, headers: HEADERS };
}

/** A gateway that sheds its log records is doing less than the figure claims. */
export function requireWholeLog({ folder }: Stage, host: RunningTier): void {
  const [node = "", ...main] = PCX;
  const command = [...main, "status", "--json", "--data", host.name];
  const lines = execFileSync(node, command, { cwd: folder, env: {}, encoding: "utf8" }).trim().split("\n");
  for (const { name, outbox } of lines.map((line): ProcessStatus => JSON.parse(line))) {
    if (outbox.dropped > 0)
      throw new PcxError("overloaded", `${name} dropped ${outbox.dropped} log records, so its figures do not count`);
  }
}

export interface Proxying {
  readonly upstream: Upstream;
  readonly up: RunningTier;
  readonly pcx: Contender;
}

/** `pcx up` on the measured core, with one connection to a TLS upstream. */
export async function startProxying({ stage, core }: Setting, nodeOptions?: readonly string[]): Promise<Proxying> {
  const upstream = await startUpstream(stage, { tls: true });
  const config = configWith({ api: connectionTo(upstream) });
  const up = await startPcx(stage, { name: "pcx", args: ["up"], config, core, nodeOptions });
  return { upstream, up, pcx: throughConnection(up, "api") };
}

/** Requests a second, with every connection kept busy for one round. */
export async function peakOf(contender: Contender, { stage, seconds }: Setting): Promise<number> {
  return (await runRound(contender, seconds, wrkDriver(stage))).perSecond;
}
