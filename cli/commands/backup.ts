import type { Command } from "commander";
import type { BackupSummary } from "../../client/index.ts";
import { action, collect, hostAction } from "../action.ts";
import type { ServeOptions } from "../serve/options.ts";

export function addBackupCommands(program: Command): void {
  program
    .command("backup <file>")
    .description("save the running fleet's configuration, audit log, sealed secrets, memory and packages")
    .option("--logs", "with the traffic, refusal, call and module logs")
    .action(
      hostAction<{ logs?: boolean }>(async ({ client, options: { logs }, output }, file) => {
        const { saveBackup } = await import("../backup/save.ts");
        const summary = await saveBackup(await client.backup({ logs }), file);
        await output.one({ file, ...summary }, describe(`Wrote ${file}`, summary));
      }),
    );

  program
    .command("restore <file>")
    .description("fill an empty store from a backup: in NATS, through a running host, or in the data folder")
    .option("--nats <url>", "write straight to this NATS server, with a host's credential", collect)
    .option("-c, --config <file>", "where to find the nats settings (default: pcx.yaml, if it is there)")
    .action(
      action<ServeOptions>(async ({ options, output }, file) => {
        const { restoreFile } = await import("../backup/restore.ts");
        const { into, summary } = await restoreFile(file, options);
        await output.one({ file, into, ...summary }, describe(`Restored ${file} into ${into}`, summary));
      }),
    );
}

function describe(done: string, { keyId, commits, secrets, values, blobs, records }: BackupSummary): string[] {
  const counts = `commits ${commits}, secrets ${secrets}, stored values ${values}, blobs ${blobs}, log records ${records}`;
  return [`${done} (${counts}).`, ...(keyId ? [`Its secrets open only with key ${keyId}, which is not in it.`] : [])];
}
