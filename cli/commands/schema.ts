import type { Command } from "commander";
import { action } from "../action.ts";

/** `load` imports the schema, so that no other command pays for it. */
export function addSchemaCommand(parent: Command, of: string, load: () => Promise<{ editorSchema(): object }>): void {
  parent
    .command("schema")
    .description(`print the JSON Schema of ${of}, for editors`)
    .action(
      action(async ({ output }) => {
        const schema = (await load()).editorSchema();
        await output.one(schema, JSON.stringify(schema, null, 2).split("\n"));
      }),
    );
}
