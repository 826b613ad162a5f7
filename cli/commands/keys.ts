import type { Command } from "commander";
import { action } from "../action.ts";

export function addKeyCommands(program: Command): void {
  const key = program.command("key").description("the key that seals secrets");
  key
    .command("new <file>")
    .description("make a key file, for hosts and gateways to share")
    .action(
      action(async ({ output }, file) => {
        const { createKeyFile } = await import("../../access/keyring.ts");
        createKeyFile(file);
        await output.one({ file }, `Wrote ${file}. Keep a copy apart from your backups: without it, no secret opens.`);
      }),
    );
}
