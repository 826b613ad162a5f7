import type { Command } from "commander";
import { action, hostAction } from "../action.ts";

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
  key
    .command("add <file>")
    .description("append a new key to a key file, as the first step of rotating")
    .action(
      action(async ({ output }, file) => {
        const { addKey } = await import("../../access/keyring.ts");
        const keyId = addKey(file);
        const next = "Copy the file to every host and gateway, then run: pcx key rotate";
        await output.one({ file, keyId }, `Added key ${keyId} to ${file}. ${next}`);
      }),
    );
  key
    .command("rotate")
    .description("seal every secret again with the key that was added last, with no downtime")
    .action(
      hostAction(async ({ client, output }) => {
        const rotation = await client.rotateKey();
        await output.one(rotation, [
          `Key ${rotation.keyId} now seals every secret (${rotation.secrets}).`,
          "The earlier lines of the key file can go. Earlier backups still need them.",
          ...rotation.silent.map((name) => `${name} is silent, and needs the new key before it comes back.`),
        ]);
      }),
    );
}
