import { existsSync, writeFileSync } from "node:fs";
import { type Command, Option } from "commander";
import { TEMPLATE } from "../../config-file/template.ts";
import { PcxError } from "../../proto/failure.ts";
import { action, hostAction } from "../action.ts";
import { describeDifference } from "../output.ts";
import { addSchemaCommand } from "./schema.ts";

interface FileOptions {
  readonly config: string;
  readonly dry?: boolean;
}

export function addFileCommands(program: Command): void {
  const onFile = (name: string, description: string): Command =>
    program
      .command(name)
      .description(description)
      .addOption(new Option("-c, --config <file>", "the configuration file").default("pcx.yaml"));

  onFile("init", "write a pcx.yaml to start from").action(
    action<FileOptions>(async ({ options: { config }, output }) => {
      if (existsSync(config))
        throw new PcxError("conflict", `${config} exists and was left as it is; edit it, or name another with -c`);
      writeFileSync(config, TEMPLATE, { flag: "wx" });
      await output.one({ file: config }, `Wrote ${config}. Run it with: pcx up`);
    }),
  );

  onFile("check", "validate pcx.yaml; its secrets need not be available").action(
    action<FileOptions>(async ({ options: { config }, output }) => {
      const { ConfigFile } = await import("../../config-file/config-file.ts");
      const file = new ConfigFile(config);
      const unchecked = file.check().map(({ path }) => path.join("."));
      const manifest = file.workflowsAlone();
      if (manifest) await (await import("../check-workflows.ts")).checkDeclaredWorkflows(manifest);
      const { readOpenApiFiles } = await import("../../config-file/openapi-files.ts");
      const warnings = [...file.warnings(), ...(await readOpenApiFiles(file.unchecked(), undefined, unchecked))];
      if (!output.json) for (const warning of warnings) output.note(`warning: ${warning}`);
      const caveat = unchecked.length > 0 ? ` Not available here, so not checked: ${unchecked.join(", ")}` : "";
      await output.one({ file: config, valid: true, unchecked, warnings }, `${config} is valid.${caveat}`);
    }),
  );

  onFile("apply", "make the running fleet match pcx.yaml, whole or not at all")
    .option("--dry", "only show the difference")
    .action(
      hostAction<FileOptions>(async ({ options: { config, dry }, output, client }) => {
        const { ConfigFile } = await import("../../config-file/config-file.ts");
        const { withPackages } = await import("../../config-file/packages.ts");
        const warn = (warning: string): void => void output.note(`warning: ${warning}`);
        const manifest = await withPackages(new ConfigFile(config).manifest(), undefined, warn);
        const applied = await client.apply(manifest, { dry });
        const { length } = applied.changes;
        const summary = `${length || "No"} change${length === 1 ? "" : "s"}${length === 0 ? "" : dry ? " would be made" : " made"}.`;
        await output.one(applied, [...applied.changes.flatMap(describeDifference), summary]);
        for (const line of applied.deferred?.split("\n") ?? []) warn(line);
      }),
    );

  addSchemaCommand(program, "pcx.yaml", () => import("../../config-file/editor-schema.ts"));
}
