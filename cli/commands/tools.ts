import type { Command } from "commander";
import type { ModuleInfo } from "../../client/index.ts";
import { stringifyJson } from "../../proto/json.ts";
import { hostAction, readJson } from "../action.ts";
import { table } from "../output.ts";
import { addCustomModuleCommands, describeVersions } from "./custom-modules.ts";

export function addToolCommands(program: Command): void {
  program
    .command("tools")
    .description("list the tools that you may call")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.tools.list(), {
          TOOL: ({ name }) => name,
          EFFECT: ({ effect }) => effect,
          DESCRIPTION: ({ description }) => firstSentence(description),
        }),
      ),
    );

  program
    .command("call <tool> [json]")
    .description("call a tool and print its reply; - reads the arguments from standard input")
    .option("--timeout <duration>", "how long it may take (default: 60s)")
    .option("--idempotency-key <key>", "lets a tool that honours it be sent again safely")
    .action(
      hostAction<{ timeout?: string; idempotencyKey?: string }>(
        async ({ client, options, output, command }, tool, json = "{}") => {
          const input = (await readJson(json, command)) as object;
          const reply = await client.tools.call(tool, input, {
            timeout: options.timeout,
            idempotencyKey: options.idempotencyKey,
          });
          await output.one(reply, stringifyJson(reply, 2).split("\n"));
        },
      ),
    );

  const module = program
    .command("module")
    .description("the catalog of modules; write, install and roll back custom ones");
  module
    .command("list")
    .description("list the modules")
    .action(
      hostAction(async ({ client, output }) => {
        const modules = await client.modules.list();
        await output.table(modules, {
          NAME: ({ name }) => name,
          VERSION: ({ version }) => version,
          STATUS: ({ status }) => status,
          ASKS: ({ asked }) => describeGrants(asked),
          GIVEN: ({ given }) => describeGrants(given),
          USES: ({ uses }) => uses?.join(",") || undefined,
        });
        if (!output.json) await output.many(modules, ({ name, problem }) => (problem ? `${name}: ${problem}` : []));
      }),
    );
  module
    .command("show <name>")
    .description("show a module, with its tools and settings")
    .action(
      hostAction(async ({ client, output }, name) => {
        const shown = await client.modules.get(name);
        await output.one(shown, [...describeModule(shown), ...describeVersions(shown)]);
      }),
    );
  addCustomModuleCommands(module);
}

function firstSentence(description: string): string {
  return description.split(/(?<=\.)\s|\n/, 1)[0] as string;
}

function describeGrants(grants: object = {}): string | undefined {
  const itemOf = (item: string | { name: string; write?: boolean }): string =>
    typeof item === "string" ? item : `${item.name}${item.write ? "(write)" : ""}`;
  const held = Object.entries(grants).filter(([, value]) => value === true || value?.length > 0);
  return (
    held.map(([kind, value]) => (value === true ? kind : `${kind}:${value.map(itemOf).join(",")}`)).join(" ") ||
    undefined
  );
}

function describeModule(module: ModuleInfo): string[] {
  const { name, version, description, status, problem, runsOn, asked, given, uses, rights, settings, tools } = module;
  return [
    ...table([
      ["module", `${name} ${version ?? ""}`],
      ["does", description],
      ["status", problem ? `${status}: ${problem}` : status],
      ["runs on", `a ${runsOn}`],
      ["asks", describeGrants(asked)],
      ["given", describeGrants(given)],
      ["uses", uses?.join(", ") || undefined],
      ["reaches", describeGrants(rights)],
      ["settings", stringifyJson(settings)],
    ]),
    "",
    ...table(tools.map((tool) => [tool.name, tool.effect, firstSentence(tool.description)])),
  ];
}
