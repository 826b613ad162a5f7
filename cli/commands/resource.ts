import type { Command } from "commander";
import type { Client } from "../../client/index.ts";
import type { Resource } from "../../client/resource.ts";
import type { ConnectionUser } from "../../proto/api/admin.ts";
import { given, hostAction } from "../action.ts";
import type { Cell } from "../output.ts";

interface LimitFlags {
  readonly rate?: string;
  readonly concurrency?: string;
  readonly timeout?: string;
}

interface Shown {
  readonly name: string;
  readonly owner: string;
  readonly disabled: boolean;
  readonly revision: string;
  readonly limits?: object | undefined;
}

export interface ResourceCommands<View, Flags> {
  readonly kind: string;
  readonly description: string;
  readonly columns: Record<string, (view: View) => Cell>;
  of(client: Client): Resource<View, never, never>;
  addFlags(command: Command): Command;
  /** The keys that the flags set, as `pcx.yaml` has them. */
  specOf(flags: Flags): Promise<object>;
  /** What would lose it, if it were deleted. */
  usersOf?(client: Client, name: string): Promise<ConnectionUser[]>;
}

function describeUser({ kind, name, pattern }: ConnectionUser): string {
  return `  ${kind} ${name}${pattern ? ` (by ${pattern})` : ""}`;
}

/** Connections and callers take the same verbs. */
export function addResourceCommands<View extends Shown, Flags>(
  program: Command,
  resource: ResourceCommands<View, Flags>,
): Command {
  const { kind, of } = resource;
  const group = program.command(kind).description(resource.description);
  const withSpec = (usage: string, description: string): Command =>
    resource
      .addFlags(group.command(usage).description(description))
      .option("--rate <rate>", "such as 80/s")
      .option("--concurrency <count>", "requests open at once")
      .option("--timeout <duration>", "the wait for a reply's headers")
      .option("-f, --file <file>", `any of a ${kind}'s keys, in YAML or JSON; flags win over it`);

  async function specOf(flags: Flags & LimitFlags & { file?: string }, storedLimits?: object): Promise<object> {
    const { file, rate, concurrency, timeout } = flags;
    const fromFile: { limits?: object } = file
      ? (await import("../../config-file/config-file.ts")).readSpecFile(file)
      : {};
    const limits = given({ rate, concurrency, timeout });
    const merged = limits && { ...(fromFile.limits ?? storedLimits), ...limits };
    return { ...fromFile, ...given({ ...(await resource.specOf(flags)), limits: merged }) };
  }

  const columns: Record<string, (view: View) => Cell> = {
    NAME: ({ name }) => name,
    ...resource.columns,
    OWNER: ({ owner }) => owner,
    STATUS: ({ disabled }) => (disabled ? "disabled" : "enabled"),
  };
  group
    .command("list")
    .description(`list the ${kind}s`)
    .action(hostAction(async ({ client, output }) => output.table(await of(client).list(), columns)));
  group
    .command("show <name>")
    .description(`show a ${kind}`)
    .action(hostAction(async ({ client, output }, name) => output.fields(await of(client).get(name))));
  withSpec("create <name>", `create a ${kind}`).action(
    hostAction<Flags & LimitFlags>(async ({ client, options, output }, name) => {
      const view = await of(client).create({ ...(await specOf(options)), name } as never);
      await output.one(view, `Created ${kind} ${name}.`);
    }),
  );
  withSpec("update <name>", `change a ${kind}; a list that is given replaces the stored one`).action(
    hostAction<Flags & LimitFlags>(async ({ client, options, output, command }, name) => {
      const { limits, revision } = await of(client).get(name);
      const patch = await specOf(options, limits);
      if (Object.keys(patch).length === 0) command.error("error: nothing to change; give a flag, or -f FILE");
      const view = await of(client).update(name, patch as never, { ifRevision: revision });
      await output.one(view, `Updated ${kind} ${name}.`);
    }),
  );
  group
    .command("delete <name>")
    .description(`delete a ${kind}`)
    .action(
      hostAction(async ({ client, output }, name) => {
        const usedBy = await resource.usersOf?.(client, name);
        await of(client).delete(name);
        const users = usedBy?.map(describeUser) ?? [];
        const deleted = `The ${kind} ${name} is deleted.${users.length > 0 ? " It was used by:" : ""}`;
        await output.one({ name, usedBy }, [deleted, ...users]);
      }),
    );
  for (const [verb, description] of [
    ["disable", `refuse all use of a ${kind}, open streams included; pcx apply does not undo it`],
    ["enable", "undo disable"],
  ] as const) {
    group
      .command(`${verb} <name>`)
      .description(description)
      .action(
        hostAction(async ({ client, output }, name) =>
          output.one(await of(client)[verb](name), `The ${kind} ${name} is ${verb}d.`),
        ),
      );
  }
  return group;
}
