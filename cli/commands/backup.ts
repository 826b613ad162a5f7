import { type Command, Option } from "commander";
import type { BackupSummary, RestoreSummary } from "../../client/index.ts";
import type { ServeOptions } from "../../server/options.ts";
import { action, collect, hostAction } from "../action.ts";
import type { MoveOptions } from "../backup/move.ts";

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
        await output.one({ file, into, ...summary }, describeRestore(`Restored ${file} into ${into}`, summary));
      }),
    );

  program
    .command("move")
    .description("move the data of a stopped pcx up into an empty mesh, and retire the old store")
    .option("--nats <url>", "the mesh's NATS server, with a host's credential", collect)
    .addOption(new Option("--local", "into the mesh that pcx mesh runs in this data folder").conflicts("nats"))
    .option("--nats-server <program>", "with --local, the NATS server to run", "nats-server")
    .option("-c, --config <file>", "where to find the nats settings (default: pcx.yaml, if it is there)")
    .action(
      action<MoveOptions>(async ({ options, output }) => {
        const summary = await (await import("../backup/move.ts")).moveData(options);
        await output.one(summary, [
          ...describeRestore(`Moved the store in ${options.data} to the mesh, and retired it`, summary),
          options.local
            ? "Now run `pcx mesh`."
            : "Now start hosts and gateways, each with a copy of pcx up's key file.",
        ]);
      }),
    );
}

function describeRestore(done: string, summary: RestoreSummary): string[] {
  const { heldRuns, heldSchedules } = summary;
  const held = `Held, so that nothing is done twice: open runs ${heldRuns}, schedules ${heldSchedules}. \`pcx approvals\` lists them.`;
  return [...describe(done, summary), ...(heldRuns + heldSchedules > 0 ? [held] : [])];
}

function describe(done: string, { keyId, commits, secrets, values, blobs, records }: BackupSummary): string[] {
  const counts = `commits ${commits}, secrets ${secrets}, stored values ${values}, blobs ${blobs}, log records ${records}`;
  return [`${done} (${counts}).`, ...(keyId ? [`Its secrets open only with key ${keyId}, which is not in it.`] : [])];
}
