import { execFileSync } from "node:child_process";
import { PcxError } from "../../proto/failure.ts";
import type { ProcessStatus } from "../../proto/fleet.ts";
import { HEADERS, PATH, PCX, type RunningTier } from "../pcx.ts";
import type { Stage } from "../stage.ts";
import type { Contender } from "./rounds.ts";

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
