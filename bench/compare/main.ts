/** `npm run bench -- [SUITE...] [--rounds N] [--seconds N]` */
import { cpus } from "node:os";
import { Argument, Command, InvalidArgumentError } from "commander";
import { VERSION } from "../../platform/version.ts";
import { messageOf } from "../../proto/failure.ts";
import { Stage } from "../stage.ts";
import { reserveCore } from "./machine.ts";
import { cannotJudge, say } from "./report.ts";
import type { Suite } from "./suite.ts";
import { bodies } from "./suites/bodies.ts";
import { execSizes } from "./suites/exec-sizes.ts";
import { exportLogs } from "./suites/export.ts";
import { flood } from "./suites/flood.ts";
import { grpc } from "./suites/grpc.ts";
import { identity } from "./suites/identity.ts";
import { integrations } from "./suites/integrations.ts";
import { interception } from "./suites/interception.ts";
import { json } from "./suites/json.ts";
import { languages } from "./suites/languages.ts";
import { latency } from "./suites/latency.ts";
import { limits } from "./suites/limits.ts";
import { logs } from "./suites/logs.ts";
import { mesh } from "./suites/mesh.ts";
import { models } from "./suites/models.ts";
import { overload } from "./suites/overload.ts";
import { portkey } from "./suites/portkey.ts";
import { profile } from "./suites/profile.ts";
import { protocolSizes } from "./suites/protocol-sizes.ts";
import { proxy } from "./suites/proxy.ts";
import { recovery } from "./suites/recovery.ts";
import { scale } from "./suites/scale.ts";
import { sizes } from "./suites/sizes.ts";
import { stalls } from "./suites/stalls.ts";
import { start } from "./suites/start.ts";
import { tools } from "./suites/tools.ts";
import { tunnels } from "./suites/tunnels.ts";
import { warmUp } from "./suites/warm-up.ts";
import { workflows } from "./suites/workflows.ts";

const SUITES: Readonly<Record<string, Suite>> = {
  proxy,
  profile,
  "warm-up": warmUp,
  latency,
  bodies,
  tunnels,
  interception,
  identity,
  grpc,
  flood,
  overload,
  stalls,
  recovery,
  portkey,
  scale,
  mesh,
  limits,
  logs,
  export: exportLogs,
  start,
  tools,
  languages,
  workflows,
  models,
  integrations,
  sizes,
  "protocol-sizes": protocolSizes,
  "exec-sizes": execSizes,
  json,
};

function count(value: string): number {
  if (/^[1-9]\d{0,2}$/.test(value)) return Number(value);
  throw new InvalidArgumentError("Give a whole number from 1 to 999.");
}

const program = new Command("npm run bench --")
  .description("Measure pcx against its targets. The exit status is 1 unless all are met.")
  .addArgument(new Argument("[suites...]", "default: all").choices(Object.keys(SUITES)))
  .option("--rounds <count>", "turns that each contender gets", count, 5)
  .option("--seconds <count>", "the length of a turn", count, 5)
  .option("--chart <file>", "write the proxy suite's chart here, as SVG")
  .parse();
const { rounds, seconds, chart } = program.opts<{ rounds: number; seconds: number; chart?: string }>();
if (process.platform !== "linux") program.error("The comparison needs Linux. Elsewhere, use pcx bench.");

const core = reserveCore();
const machine = `${cpus().length} cores of ${cpus()[0]?.model}`;
say(`pcx ${VERSION}, Node ${process.versions.node}, ${machine}. Medians of ${rounds} rounds of ${seconds} s.`);
for (const [name, suite] of Object.entries(SUITES)) {
  if (program.args.length > 0 && !program.args.includes(name)) continue;
  say(`## ${name}`);
  await Stage.use((stage) => suite({ stage, core, rounds, seconds, chart })).catch((error) =>
    cannotJudge(`the rest of ${name}`, messageOf(error)),
  );
}
