import type { Command } from "commander";
import { action } from "../action.ts";

export function addMcpCommand(program: Command): void {
  program
    .command("mcp")
    .description("serve your tools to an MCP client on standard input and output, as the caller of PCX_TOKEN")
    .action(action(async ({ options }) => (await import("../mcp.ts")).serveMcp(options)));
}
