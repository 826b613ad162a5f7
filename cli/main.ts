#!/usr/bin/env node
import "./heap.ts";
import { Command, CommanderError } from "commander";
import { failureOf } from "../proto/failure.ts";
import { VERSION } from "../proto/version.ts";
import { addAccessCommands } from "./commands/access.ts";
import { addAgentCommands } from "./commands/agents.ts";
import { addApprovalCommands } from "./commands/approvals.ts";
import { addBackupCommands } from "./commands/backup.ts";
import { addBenchCommand } from "./commands/bench.ts";
import { addConnectionCommands } from "./commands/connections.ts";
import { addConsoleCommand } from "./commands/console.ts";
import { addDoctorCommand } from "./commands/doctor.ts";
import { addFileCommands } from "./commands/file.ts";
import { addFirewallCommands } from "./commands/firewall.ts";
import { addKeyCommands } from "./commands/keys.ts";
import { addLogCommands } from "./commands/logs.ts";
import { addMcpCommand } from "./commands/mcp.ts";
import { addRunCommands } from "./commands/runs.ts";
import { addServeCommands } from "./commands/serve.ts";
import { addStatusCommands } from "./commands/status.ts";
import { addToolCommands } from "./commands/tools.ts";
import { addUsageCommand } from "./commands/usage.ts";
import { addWorkflowCommands } from "./commands/workflows.ts";
import { printable } from "./output.ts";

// Commands import what is heavy only when they run, which keeps `pcx --help` quick.
const program = new Command("pcx")
  .description("An egress gateway and tool host: it holds the keys, and never reaches an inside address.")
  .version(VERSION)
  .option("--data <dir>", "the data folder", ".pcx")
  .option("--workspace <name>", "act in this workspace")
  .option("--json", "print one JSON value a line")
  .configureHelp({ showGlobalOptions: true })
  .showHelpAfterError("(add --help for usage)")
  .exitOverride();

addFileCommands(program.commandsGroup("Configure:"));
addConnectionCommands(program);
addAccessCommands(program);
addToolCommands(program.commandsGroup("Tools:"));
addMcpCommand(program);
addWorkflowCommands(program.commandsGroup("Workflows:"));
addRunCommands(program);
addApprovalCommands(program);
addAgentCommands(program.commandsGroup("Agents:"));
addServeCommands(program.commandsGroup("Run:"));
addStatusCommands(program.commandsGroup("Look:"));
addConsoleCommand(program);
addLogCommands(program);
addUsageCommand(program);
addDoctorCommand(program);
addBenchCommand(program);
addKeyCommands(program.commandsGroup("Maintain:"));
addBackupCommands(program);
addFirewallCommands(program);

// `pcx logs | head` closes the pipe once it has enough.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else {
    const failure = failureOf(error);
    if (program.opts().json) console.log(JSON.stringify(failure));
    console.error(
      failure.detail
        .split("\n")
        .map((line) => `pcx: ${printable(line)}`)
        .join("\n"),
    );
    process.exitCode = 1;
  }
}
