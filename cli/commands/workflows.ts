import type { Command } from "commander";
import type { WorkflowDetail } from "../../client/index.ts";
import { readTextFile } from "../../files/text-file.ts";
import type { Ask } from "../../proto/api/approvals.ts";
import { hasCode } from "../../proto/failure.ts";
import type { Checked } from "../../proto/workflow/api.ts";
import type { WorkflowSource } from "../../proto/workflow/format.ts";
import { action, count, type GlobalOptions, hostAction, readSecret } from "../action.ts";
import { table } from "../output.ts";
import { describeApproval } from "./approvals.ts";
import { addSchemaCommand } from "./schema.ts";

function sourceOf(file: string): WorkflowSource {
  return { file, source: readTextFile(file) };
}

export function addWorkflowCommands(program: Command): void {
  const workflow = program.command("workflow").description("graphs of steps over tools, which a person approves");
  workflow
    .command("check <file...>")
    .description(
      "validate workflows, and show the permissions that each needs; with no host running, against the built-in tools",
    )
    .action(
      action(async ({ options, output }, ...files) =>
        output.many(await check(files.map(sourceOf), options), ({ name, asks }) => [
          `${name} is valid. It asks for${asks.length > 0 ? ":" : " nothing."}`,
          ...asks.map(describeAsk),
        ]),
      ),
    );
  workflow
    .command("add <file>")
    .description("add a workflow, or a new version of one")
    .action(
      hostAction(async ({ client, output }, file) => {
        const added = await client.workflows.add(sourceOf(file));
        const { name, version, approval } = added;
        if (!approval || output.json)
          return output.one(added, `Version ${version} of ${name} needs no new approval, and is in use.`);
        const asks = await client.approvals.get(approval).then(describeApproval, () => added.asks.map(describeAsk));
        return output.one(added, [
          `Version ${version} of ${name} waits for a person: pcx approve ${approval}`,
          "",
          ...asks,
        ]);
      }),
    );
  workflow
    .command("list")
    .description("list the workflows")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.workflows.list(), {
          NAME: ({ name }) => name,
          STATUS: ({ status }) => status,
          RUNS: ({ active }) => active && `v${active}`,
          LATEST: ({ latest }) => `v${latest}`,
          "WAITS FOR": ({ approval }) => approval ?? undefined,
          STARTS: ({ triggers }) => triggers.join("; ") || undefined,
          NEXT: ({ nextRunAt }) => nextRunAt,
        }),
      ),
    );
  workflow
    .command("show <name>")
    .description("show a workflow, with what it asks for and its steps")
    .option("--number <n>", "this version (default: the latest)", count)
    .option("--source", "print its text alone")
    .action(
      hostAction<{ number?: number; source?: boolean }>(async ({ client, options, output }, name) => {
        const shown = await client.workflows.get(name, { version: options.number });
        await output.one(shown, options.source ? shown.source.trimEnd().split("\n") : describeWorkflow(shown));
      }),
    );
  for (const [verb, description] of [
    ["pause", "begin no more runs"],
    ["unpause", "undo a pause"],
  ] as const) {
    workflow
      .command(`${verb} <name>`)
      .description(description)
      .action(
        hostAction(async ({ client, output }, name) =>
          output.many([await client.workflows[verb](name)], ({ status }) => `${name} is ${status}.`),
        ),
      );
  }
  workflow
    .command("delete <name>")
    .description("delete a workflow and its approval; its runs are kept")
    .action(
      hostAction(({ client, output }, name) =>
        client.workflows.delete(name).then(() => output.one({ name }, `Deleted workflow ${name}.`)),
      ),
    );
  workflow
    .command("webhook <name>")
    .description("make a new secret for its webhook, and show it once")
    .option("--stdin", "take the sender's own secret from standard input")
    .action(
      hostAction<{ stdin?: boolean }>(async ({ client, options, output }, name) =>
        output.fields(await client.workflows.setWebhookSecret(name, options.stdin ? await readSecret() : undefined)),
      ),
    );
  addSchemaCommand(workflow, "a workflow file", () => import("../../proto/workflow/format.ts"));
}

async function check(sources: readonly WorkflowSource[], options: GlobalOptions): Promise<Checked[]> {
  try {
    const client = await (await import("../connect.ts")).connect(options);
    await client.whoami();
    const checked: Checked[] = [];
    for (const source of sources) checked.push(await client.workflows.check(source));
    return checked;
  } catch (error) {
    if (process.env.PCX_URL || !hasCode(error, "unavailable")) throw error;
    const { checkWithoutHost } = await import("../check-workflows.ts");
    return checkWithoutHost(sources);
  }
}

function describeAsk({ text, effect }: Ask): string {
  return `  ${text}${effect ? `  [${effect}]` : ""}`;
}

function describeWorkflow(workflow: WorkflowDetail): string[] {
  const { name, version, description, status, active, approved, approval, triggers, nextRunAt, inputs, asks, steps } =
    workflow;
  return [
    ...table([
      ["workflow", `${name}, version ${version}`],
      ["does", description],
      ["status", active ? `${status}, with version ${active}` : status],
      ["approval", approved],
      ["waits for", approval ?? undefined],
      ["starts", triggers.join("; ") || undefined],
      ["next run", nextRunAt],
      ["inputs", Object.keys(inputs.properties ?? {}).join(", ") || undefined],
    ]),
    "",
    asks.length > 0 ? "It asks for:" : "It asks for nothing.",
    ...asks.map(describeAsk),
    "",
    ...table([
      ["STEP", "DOES", "NEEDS"],
      ...steps.map(({ id, kind, does, needs }) => [id, `${kind} ${does}`, needs.join(", ") || undefined]),
    ]),
  ];
}
