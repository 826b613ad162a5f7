/** Only root can read the kernel's rules, so `apply` and `verify` leave what they saw where everyone can. */
import { chmodSync, existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { z } from "zod";
import { messageOf, PcxError } from "../proto/failure.ts";
import { FirewallRole } from "../proto/fleet/report.ts";
import { Needs } from "./needs.ts";

const ByRole = z.partialRecord(FirewallRole, z.number());
export type ByRole = z.infer<typeof ByRole>;

const FirewallRecord = z.object({
  checkedAt: z.string(),
  uids: ByRole,
  needs: Needs,
  /** How the kernel's rules fell short of `needs`. */
  problems: z.array(z.string()),
  drops: ByRole,
});
export type FirewallRecord = z.infer<typeof FirewallRecord>;

export function writeRecord(path: string, record: FirewallRecord): void {
  const draft = `${path}.${process.pid}`;
  try {
    if (!existsSync(dirname(path))) {
      mkdirSync(dirname(path), { recursive: true });
      chmodSync(dirname(path), 0o755);
    }
    writeFileSync(draft, JSON.stringify(record), { flag: "wx" });
    chmodSync(draft, 0o644);
    renameSync(draft, path);
  } catch (error) {
    throw new PcxError(
      "unavailable",
      `the status of the rules could not be recorded for pcx status (${messageOf(error)}); set firewall.record to a file that can be written`,
    );
  }
}

/** Undefined if there is none that can be read. */
export function readRecord(path: string): FirewallRecord | undefined {
  try {
    return FirewallRecord.parse(JSON.parse(readFileSync(path, "utf8")));
  } catch {
    return undefined;
  }
}
