import type { Command } from "commander";
import { action } from "../action.ts";
import { table } from "../output.ts";

interface Finding {
  readonly check: string;
  readonly ok: boolean;
  readonly detail: string;
}

export function addDoctorCommand(program: Command): void {
  program
    .command("doctor")
    .description("try this machine's sandbox, wall by wall")
    .action(
      action(async ({ options, output }) => {
        const findings = await sandboxFindings(options.data);
        const rows = findings.map(({ check, ok, detail }) => [ok ? "ok" : "FAILED", check, detail]);
        await (output.json ? output.many(findings, String) : output.many(table(rows), String));
        if (findings.some(({ ok }) => !ok)) process.exitCode = 1;
      }),
    );
}

async function sandboxFindings(data: string): Promise<Finding[]> {
  const { checkSandbox } = await import("../../node-agent/agent.ts");
  const { holds, problem, mechanism, boundedBy, walls } = await checkSandbox([data]);
  const detail = holds
    ? `${mechanism}; memory and processes are bounded by ${boundedBy}`
    : `${problem}. Only the gateway, and built-ins with no file, process or network grant, will run here`;
  return [
    { check: "sandbox", ok: holds, detail },
    ...walls.map((wall) => ({ check: `sandbox: ${wall.name}`, ok: !wall.problem, detail: wall.problem ?? "holds" })),
  ];
}
