import { Command } from "commander";
import { VERSION } from "../platform/version.ts";
import { addAccessCommands } from "./commands/access.ts";
import { addAgentCommands } from "./commands/agents.ts";
import { addApprovalCommands } from "./commands/approvals.ts";
import { addBackupCommands } from "./commands/backup.ts";
import { addBenchCommand } from "./commands/bench.ts";
import { addConnectionCommands } from "./commands/connections.ts";
import { addConsoleCommand } from "./commands/console.ts";
import { addDoctorCommand } from "./commands/doctor.ts";
import { addExecCommand } from "./commands/exec.ts";
import { addFileCommands } from "./commands/file.ts";
import { addFirewallCommands } from "./commands/firewall.ts";
import { addInterceptionCommands } from "./commands/interception.ts";
import { addKeyCommands } from "./commands/keys.ts";
import { addLogCommands } from "./commands/logs.ts";
import { addMcpCommand } from "./commands/mcp.ts";
import { addNotifyCommands } from "./commands/notify.ts";
import { addRunCommands } from "./commands/runs.ts";
import { addServeCommands } from "./commands/serve.ts";
import { addStatusCommands } from "./commands/status.ts";
import { addToolCommands } from "./commands/tools.ts";
import { addUsageCommand } from "./commands/usage.ts";
import { addWorkflowCommands } from "./commands/workflows.ts";
import { describeExamples } from "./examples.ts";

/** Commands import what is heavy only when they run, which keeps `pcx --help` quick. */
export function createProgram(): Command {
  const program = new Command("pcx")
    .description("An egress gateway and tool host: it holds the keys, and never reaches an inside address.")
    .version(VERSION)
    .option("--data <dir>", "the data folder", ".pcx")
    .option("--workspace <name>", "act in this workspace")
    .option("--json", "print one JSON value a line")
    .configureHelp({ showGlobalOptions: true })
    .showHelpAfterError("(add --help for usage)")
    .addHelpText("afterAll", ({ command }) => describeExamples(command))
    .exitOverride();

  addFileCommands(program.commandsGroup("Configure:"));
  addConnectionCommands(program);
  addAccessCommands(program);
  addInterceptionCommands(program);
  addToolCommands(program.commandsGroup("Tools:"));
  addMcpCommand(program);
  addWorkflowCommands(program.commandsGroup("Workflows:"));
  addRunCommands(program);
  addApprovalCommands(program);
  addNotifyCommands(program);
  addAgentCommands(program.commandsGroup("Agents:"));
  addServeCommands(program.commandsGroup("Run:"));
  addExecCommand(program);
  addStatusCommands(program.commandsGroup("Look:"));
  addConsoleCommand(program);
  addLogCommands(program);
  addUsageCommand(program);
  addDoctorCommand(program);
  addBenchCommand(program);
  program.helpCommand(true);
  addKeyCommands(program.commandsGroup("Maintain:"));
  addBackupCommands(program);
  addFirewallCommands(program);
  return program;
}
