import { type Command, Option } from "commander";
import type { Client, ModuleInfo, Review, Tested } from "../../client/index.ts";
import { escapeInvisible } from "../../proto/visible-text.ts";
import { action, count, hostAction } from "../action.ts";
import { linesOf, type Output, table } from "../output.ts";

const SWITCHES = { disable: "refuse a custom module's calls", enable: "let a custom module take calls again" } as const;

/** Below `pcx module`. */
export function addCustomModuleCommands(module: Command): void {
  module
    .command("new <dir>")
    .description("write a working custom module, with a test, named after its folder")
    .addOption(
      new Option("-l, --language <name>", "what to write it in")
        .choices(["typescript", "python"])
        .default("typescript"),
    )
    .action(
      action<{ language: "typescript" | "python" }>(async ({ options, output }, dir) => {
        const { writeNewModule } = await import("../modules/new.ts");
        const written = await writeNewModule(dir, options.language);
        await output.one(written, [
          `Wrote the module ${written.name}:`,
          ...written.files.map((file) => `  ${file}`),
          `Try it with \`pcx module test ${dir}\`, and then \`pcx module install ${dir}\`.`,
        ]);
      }),
    );

  module
    .command("types [dir]")
    .description("write the message code that pcx generates from proto/, for your editor")
    .action(
      action(async ({ output }, dir = ".") => {
        const { writeMessages } = await import("../modules/types.ts");
        const files = await writeMessages(dir);
        await output.one({ files }, [`Wrote in ${dir}:`, ...files.map((file) => `  ${file}`)]);
      }),
    );

  module
    .command("test [dir]")
    .description(
      "check and test a module as install does, without installing it; starts a pcx of its own if none is running",
    )
    .action(
      action(async ({ options, output }, dir = ".") => {
        const { withAnyHost } = await import("../modules/any-host.ts");
        const folder = await packed(dir);
        const tested = await withAnyHost(options, output, (client) => client.modules.test(folder, progressOn(output)));
        await output.one(tested, [...linesOf(tested.tests.output), ...describeTested(tested)]);
      }),
    );

  module
    .command("install <dir>")
    .description("install a version of a custom module, which serves once a person approves it")
    .action(
      hostAction(async ({ client, output }, dir) => {
        const installed = await client.modules.install(await packed(dir), progressOn(output));
        const { approval, name, version, tests } = installed;
        const brief = { ...installed, tests: { status: tests.status } };
        await output.one(installed, JSON.stringify(brief, null, 2).split("\n"));
        if (output.json) return;
        const next = `Read it with \`pcx approvals ${approval}\`, and then \`pcx approve ${approval}\`.`;
        output.note(
          approval ? `${name} ${version} waits for a person. ${next}` : `Exactly this ${name} serves already.`,
        );
      }),
    );

  module
    .command("review <name>")
    .description("show how a version's code differs from the one that serves; --json adds every file")
    .option("--number <n>", "as `module show` lists them (default: the last)", count)
    .action(
      hostAction<{ number?: number }>(async ({ client, options: { number }, output }, name) => {
        const review = await client.modules.review(name, { number });
        await output.one(review, describeReview(review));
      }),
    );

  module
    .command("rollback <name>")
    .description("let a version that was approved before serve again")
    .option("--number <n>", "as `module show` lists them (default: the one before)", count)
    .action(
      hostAction<{ number?: number }>(async ({ client, options: { number }, output }, name) =>
        showStanding(output, await client.modules.rollback(name, { number })),
      ),
    );

  for (const verb of ["disable", "enable"] as const) {
    module
      .command(`${verb} <name>`)
      .description(SWITCHES[verb])
      .action(hostAction(async ({ client, output }, name) => showStanding(output, await client.modules[verb](name))));
  }

  module
    .command("delete <name>")
    .description("delete a custom module, with its versions and approvals")
    .action(
      hostAction(async ({ client, output }, name) => {
        await client.modules.delete(name);
        await output.one({ name }, `Deleted module ${name}.`);
      }),
    );
}

export function describeVersions({ versions, gilTurnedOn }: ModuleInfo): string[] {
  if (!versions) return [];
  const rows = versions.map((each) => [
    each.number,
    each.version,
    each.status,
    each.tests,
    each.approval,
    each.installedBy,
    each.installedAt,
  ]);
  return [
    "",
    ...table([["NUMBER", "VERSION", "STATUS", "TESTS", "APPROVAL", "BY", "AT"], ...rows]),
    ...(gilTurnedOn ? ["", "A package turned Python's GIL back on, so this module's calls share one core."] : []),
  ];
}

/** The code that a request is about, unless that version is no longer kept. */
export async function reviewFor(client: Client, name: string, approval: string): Promise<Review | undefined> {
  const module = await client.modules
    .get(name)
    .catch((error) => (error.code === "not_found" ? undefined : Promise.reject(error)));
  const version = module?.versions?.find((each) => each.approval === approval);
  return version && client.modules.review(name, { number: version.number });
}

export function describeReview({ number, version, status, tests, against, difference }: Review): string[] {
  const compared = against === undefined ? "All its code" : `Its difference from number ${against}`;
  return [
    `Number ${number} is version ${version} (${status}; tests: ${tests}). ${compared}:`,
    "",
    ...linesOf(escapeInvisible(difference)),
  ];
}

function describeTested({ name, version, tools, packages, tests }: Tested): string[] {
  return table([
    ["module", `${name} ${version}`],
    ["tools", tools.join(", ") || undefined],
    ["packages", packages.join(", ") || undefined],
    ["tests", tests.status],
  ]);
}

function showStanding(output: Output, module: ModuleInfo): Promise<void> {
  return output.one(module, `Module ${module.name} ${module.version} is ${module.status}.`);
}

async function packed(dir: string): Promise<{ package: string }> {
  const { packFolder } = await import("../../files/module-package.ts");
  return { package: Buffer.from(await packFolder(dir)).toString("base64") };
}

function progressOn(output: Output): { onProgress(message: string): void } {
  return { onProgress: (message) => output.note(message) };
}
