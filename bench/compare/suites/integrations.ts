import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { SECOND } from "../../../proto/units.ts";
import { PCX, writeConfig } from "../../pcx.ts";
import { endedChildrenCpuSeconds, TOOLS } from "../machine.ts";
import { cannotJudge, judge, median, spread } from "../report.ts";
import { integrationsOn } from "../sizes/integrations.ts";
import { startServices } from "../sizes/services.ts";
import type { Setting, Suite } from "../suite.ts";
import { compareSizes } from "./sizes.ts";

const GITHUB_API = join(TOOLS, "api.github.com.json");
const MAX_LOAD_SECONDS = 3;

/** What joins pcx to other systems, at a usual size and at ten times that. */
export const integrations: Suite = async (setting) => {
  checkGitHub(setting);
  const services = await startServices();
  await compareSizes(setting, integrationsOn(services)).finally(services.close);
};

function checkGitHub({ stage, core, rounds }: Setting): void {
  const target = `pcx check takes under ${MAX_LOAD_SECONDS} s of CPU on GitHub's API description`;
  if (!existsSync(GITHUB_API)) {
    cannotJudge(target, "fetch it with `bash testkit/get-clients.sh github_api`");
    return;
  }
  const file = writeConfig(stage, "github", {
    connections: { github: { url: "https://api.github.com" } },
    modules: { github: { openapi: { connection: "github", file: GITHUB_API, operations: ["issues/*"] } } },
  });
  const [cpu, wall]: [number[], number[]] = [[], []];
  for (let round = 0; round < rounds; round++) {
    const [before, startedAt] = [endedChildrenCpuSeconds(), performance.now()];
    execFileSync("taskset", ["-c", `${core}`, ...PCX, "check", "--config", file], { cwd: stage.folder, stdio: "pipe" });
    cpu.push(endedChildrenCpuSeconds() - before);
    wall.push((performance.now() - startedAt) / SECOND);
  }
  judge(target, `${spread(cpu)} s, and ${spread(wall)} s by the clock`, median(cpu) < MAX_LOAD_SECONDS);
}
