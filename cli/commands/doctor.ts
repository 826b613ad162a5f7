import type { Command } from "commander";
import { action } from "../action.ts";
import type { Finding } from "../doctor.ts";
import { table } from "../output.ts";

export function addDoctorCommand(program: Command): void {
  program
    .command("doctor")
    .description("try this machine's sandbox, firewall and DNS")
    .option("-c, --config <file>", "the configuration file (default: pcx.yaml)")
    .action(
      action<{ config?: string }>(async ({ options, output }) => {
        const findings = await (await import("../doctor.ts")).examine(options.data, options.config);
        const rows = findings.map((finding) => [verdictOf(finding), finding.check, finding.detail]);
        await (output.json ? output.many(findings, String) : output.many(table(rows), String));
        if (findings.some(({ ok, optional }) => !ok && !optional)) process.exitCode = 1;
      }),
    );
}

function verdictOf({ ok, optional }: Finding): string {
  if (ok) return "ok";
  return optional ? "note" : "FAILED";
}
