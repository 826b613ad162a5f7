import { execFileSync } from "node:child_process";
import { setTimeout as sleep } from "node:timers/promises";
import { MiB, SECOND } from "../../../proto/units.ts";
import { configWith, connectionTo, PCX, startPcx } from "../../pcx.ts";
import { startUpstream } from "../../upstream.ts";
import { distinctRssBytes, rssBytes } from "../machine.ts";
import { judge, median, say, whole, wholeSpread } from "../report.ts";
import type { Suite } from "../suite.ts";

const MAX_HELP_MS = 150;
const MAX_IDLE_MB = 150;
const RUNS_A_ROUND = 5;
const IDLE_MS = 3 * SECOND;

/** What it costs to run a command, and to keep `pcx up` with nothing to do. Each has one core. */
export const start: Suite = async ({ stage, core, rounds }) => {
  function time(command: readonly string[]): number {
    const startedAt = performance.now();
    execFileSync("taskset", ["-c", `${core}`, ...command]);
    return performance.now() - startedAt;
  }
  const runs = Array.from({ length: rounds * RUNS_A_ROUND }, () => ({
    help: time([...PCX, "--help"]),
    bare: time([process.execPath, "--eval", ""]),
  }));
  const helpMs = runs.map(({ help }) => help);
  const measured = `${wholeSpread(helpMs)} ms, where Node alone takes ${whole(median(runs.map(({ bare }) => bare)))}`;
  judge(`pcx --help in under ${MAX_HELP_MS} ms`, measured, median(helpMs) < MAX_HELP_MS);

  const config = configWith({ api: connectionTo(await startUpstream(stage, { tls: false })) });
  const [readyMs, idleMb, summedMb]: [number[], number[], number[]] = [[], [], []];
  for (let round = 0; round < rounds; round++) {
    const up = await startPcx(stage, { name: `up-${round}`, args: ["up"], config, core });
    readyMs.push(up.readyMs);
    await sleep(IDLE_MS);
    idleMb.push(distinctRssBytes(up.pid) / MiB);
    summedMb.push(rssBytes(up.pid) / MiB);
    await up.stop();
  }
  judge(`pcx up idle in under ${MAX_IDLE_MB} MB`, `${wholeSpread(idleMb)} MB`, median(idleMb) < MAX_IDLE_MB);
  say(`That counts shared pages once. The RSS of its two processes adds up to ${wholeSpread(summedMb)} MB.`);
  say(`It was ready in ${wholeSpread(readyMs)} ms.`);
};
