import type { Command } from "commander";
import type { Caller } from "../../client/index.ts";
import { PcxError } from "../../proto/failure.ts";
import { collect, hostAction, readSecret } from "../action.ts";
import { addResourceCommands } from "./resource.ts";

type CallerFlags = Partial<
  Record<"kind" | "role" | "mode", string> &
    Record<
      | "connection"
      | "host"
      | "denyHost"
      | "private"
      | "tool"
      | "confirm"
      | "dir"
      | "workflow"
      | "agent"
      | "model"
      | "identity"
      | "certificate",
      string[]
    > & { intercept: boolean }
>;

function identitiesOf({ identity, certificate }: CallerFlags): object[] | undefined {
  const ofJwts = (identity ?? []).map((flag) => {
    const [, issuer, subject] = /^([^:]+):(.+)$/.exec(flag) ?? [];
    if (issuer) return { issuer, subject };
    throw new PcxError(
      "invalid",
      "write --identity as ISSUER:SUBJECT, such as cluster:system:serviceaccount:shop:billing",
    );
  });
  const all = [...ofJwts, ...(certificate ?? []).map((name) => ({ certificate: name }))];
  return all.length > 0 ? all : undefined;
}

export function addAccessCommands(program: Command): void {
  const caller = addResourceCommands<Caller, CallerFlags>(program, {
    kind: "caller",
    description: "services, agents and people, with their rights",
    of: (client) => client.callers,
    columns: {
      KIND: ({ kind = "service", role }) => (role ? `${kind} (${role})` : kind),
      CONNECTIONS: ({ connections }) =>
        connections?.map((right) => (typeof right === "string" ? right : right.name)).join(","),
      HOSTS: ({ hosts }) => hosts?.join(","),
    },
    addFlags: (command) =>
      command
        .option("--kind <kind>", "service, agent or person")
        .option("--role <role>", "for a person: viewer, approver or admin")
        .option("--identity <issuer:subject>", "JWTs that stand for it; repeatable", collect)
        .option("--certificate <name>", "client certificates that stand for it; repeatable", collect)
        .option("--mode <mode>", "enforce, or report to log what its hosts would refuse")
        .option("--connection <name>", "a connection that it may use; repeatable", collect)
        .option("--host <pattern>", "a host that it may reach with no connection; repeatable", collect)
        .option("--deny-host <pattern>", "a host that it may not; repeatable", collect)
        .option("--private <range>", "an inside range that its hosts may resolve to; repeatable", collect)
        .option("--intercept", "intercept its connections' origins even where its hosts allow them")
        .option("--no-intercept", "leave tunnels to its hosts opaque, as is the default")
        .option("--tool <name>", "a tool that it may call; repeatable", collect)
        .option("--confirm <tool>", "a tool whose calls wait for a person; repeatable", collect)
        .option("--dir <name>", "a granted directory that it may see; repeatable", collect)
        .option("--workflow <name>", "a workflow that it may add and run; repeatable", collect)
        .option("--agent <name>", "an agent that it may start and edit; repeatable", collect)
        .option("--model <name>", "a model that it may use (default: all of its connections'); repeatable", collect),
    specOf: async (flags) => ({
      kind: flags.kind,
      role: flags.role,
      identities: identitiesOf(flags),
      mode: flags.mode,
      connections: flags.connection,
      hosts: flags.host,
      denyHosts: flags.denyHost,
      private: flags.private,
      intercept: flags.intercept,
      tools: flags.tool,
      confirm: flags.confirm,
      dirs: flags.dir,
      workflows: flags.workflow,
      agents: flags.agent,
      models: flags.model,
    }),
  });
  caller
    .command("forget <name>")
    .description("forget someone who signed in through the provider: their sessions end, and their name is free")
    .action(
      hostAction(async ({ client, output }, name) => {
        await client.people.forget(name);
        await output.one({ name }, `${name} is forgotten.`);
      }),
    );
  addTokenCommands(program.command("token").description("the callers' tokens"));
  addIssuerCommands(
    program.command("issuer").description("those whose JWTs stand for callers; pcx.yaml declares them"),
  );
  addWorkspaceCommands(program.command("workspace").description("separate sets of connections and callers"));
}

function addTokenCommands(token: Command): void {
  token
    .command("list [caller]")
    .description("list tokens, without their values")
    .action(
      hostAction(async ({ client, output }, caller) =>
        output.table(await client.tokens.list({ caller }), {
          ID: ({ id }) => id,
          CALLER: (listed) => listed.caller,
          STATUS: ({ status }) => status,
          OWNER: ({ owner }) => owner,
          CREATED: ({ createdAt }) => createdAt,
          EXPIRES: ({ expiresAt }) => expiresAt,
          "LAST USED": ({ lastUsedAt }) => lastUsedAt,
          LABEL: ({ label }) => label,
        }),
      ),
    );
  token
    .command("create <caller>")
    .description("create a token and print it, this once")
    .option("--label <text>", "what tells it from the caller's others")
    .option("--expires <duration>", "such as 90d (default: never)")
    .action(
      hostAction<{ label?: string; expires?: string }>(async ({ client, options, output }, caller) => {
        const issued = await client.tokens.create({ caller, label: options.label, expiresIn: options.expires });
        await output.one(issued, issued.token);
      }),
    );
  token
    .command("revoke <token>")
    .description("revoke a token; give its id, the token itself, or - to read that from standard input")
    .action(
      hostAction(async ({ client, output }, operand) => {
        const { digestToken } = await import("../../access/tokens.ts");
        const named = (operand === "-" ? await readSecret() : operand).trim();
        const revoked = await client.tokens.revoke(/^tok_[\da-f]{16}$/.test(named) ? named : digestToken(named).id);
        await output.one(revoked, `The token ${revoked.id} of caller ${revoked.caller} is revoked.`);
      }),
    );
}

function addIssuerCommands(issuer: Command): void {
  issuer
    .command("list")
    .description("list the issuers, with the ids of their keys")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.issuers.list(), {
          NAME: ({ name }) => name,
          URL: ({ url }) => url,
          AUDIENCE: ({ audience }) => audience.join(","),
          KEYS: ({ keys }) => keys.join(",") || "none yet",
        }),
      ),
    );
}

function addWorkspaceCommands(workspace: Command): void {
  workspace
    .command("list")
    .description("list the workspaces")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.workspaces.list(), { NAME: ({ name }) => name, OWNER: ({ owner }) => owner }),
      ),
    );
  workspace
    .command("create <name>")
    .description("create a workspace")
    .action(
      hostAction(async ({ client, output }, name) =>
        output.one(await client.workspaces.create(name), `Created workspace ${name}.`),
      ),
    );
  workspace
    .command("delete <name>")
    .description("delete an empty workspace")
    .action(
      hostAction(async ({ client, output }, name) => {
        await client.workspaces.delete(name);
        await output.one({ name }, `The workspace ${name} is deleted.`);
      }),
    );
}
