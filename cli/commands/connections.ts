import type { Command } from "commander";
import type { Connection } from "../../client/index.ts";
import { readTextFile } from "../../files/text-file.ts";
import type { SecretInfo } from "../../proto/api/admin.ts";
import { sourceOf } from "../../proto/config/secret-reference.ts";
import { DAY, formatDuration, HOUR, MINUTE, SECOND } from "../../proto/units.ts";
import { collect, hostAction, readSecret } from "../action.ts";
import { table } from "../output.ts";
import { addResourceCommands } from "./resource.ts";

interface ConnectionFlags {
  readonly url?: string;
  readonly provider?: string;
  readonly region?: string;
  readonly project?: string;
  readonly extends?: string;
  readonly auth?: string;
  readonly authName?: string;
  readonly idempotencyHeader?: string;
  readonly env?: string[];
  readonly allow?: string[];
  readonly confirm?: string[];
  readonly private?: string[];
  readonly ca?: string;
  readonly intercept?: boolean;
  readonly http2?: boolean;
}

async function authOf({ auth: type, authName }: ConnectionFlags): Promise<object | undefined> {
  if (type === undefined) return undefined;
  if (type.toLowerCase() === "oauth2") return { type };
  const secret = await readSecret();
  if (type.toLowerCase() === "key") return { token: secret };
  if (type.toLowerCase() === "standard-webhooks") return { type, secret };
  return type.toLowerCase() === "basic"
    ? { type, user: authName, password: secret }
    : { type, name: authName, token: secret };
}

function describeFetch({ references, fetchedAt, failure }: SecretInfo): string | undefined {
  if (!references) return undefined;
  const ageMs = Math.max(Date.now() - Date.parse(fetchedAt ?? ""), SECOND);
  const unit = [DAY, HOUR, MINUTE].find((each) => ageMs >= 2 * each) ?? SECOND;
  const age = fetchedAt ? `${formatDuration(ageMs - (ageMs % unit))} ago` : "never";
  return failure ? `${age}; failing: ${failure}` : age;
}

export function addConnectionCommands(program: Command): void {
  const connection = addResourceCommands<Connection, ConnectionFlags>(program, {
    kind: "connection",
    description: "outside APIs, with their keys and rules",
    of: (client) => client.connections,
    usersOf: (client, name) => client.connections.users(name),
    columns: { URL: ({ url }) => url, AUTH: ({ auth }) => auth?.type },
    addFlags: (command) =>
      command
        .option("--url <url>", "every request goes below it")
        .option(
          "--provider <name>",
          "openai, anthropic, openrouter, zai, gemini, azure, bedrock or vertex; give its key with --auth key",
        )
        .option("--region <name>", "the region of bedrock or vertex")
        .option("--project <id>", "the Google Cloud project of vertex")
        .option("--extends <template>", "take the keys that it does not give from this template of pcx.yaml")
        .option(
          "--auth <type>",
          "bearer, basic, header, query, standard-webhooks, or key for a provider, with the secret on standard input; oauth2 for a login",
        )
        .option("--auth-name <name>", "the header's or parameter's name, or the user for basic")
        .option("--idempotency-header <name>", "the header by which its API knows a repeated request")
        .option("--env <name>", "a variable that holds a placeholder under `pcx exec`; repeatable", collect)
        .option("--allow <rule>", 'such as "GET /repos/**"; repeatable', collect)
        .option("--confirm <rule>", 'requests that wait for a person, such as "DELETE /**"; repeatable', collect)
        .option("--private <range>", "an inside range that it may reach; repeatable", collect)
        .option("--ca <file>", "trust this authority in place of the usual ones")
        .option("--intercept", "give its key to requests through the proxy to its URL, as is the default")
        .option("--no-intercept", "never decrypt a tunnel for its sake")
        .option("--http2", "send every request in HTTP/2, as gRPC always is")
        .option("--no-http2", "undo --http2"),
    specOf: async (flags) => ({
      url: flags.url,
      provider: flags.provider,
      region: flags.region,
      project: flags.project,
      extends: flags.extends,
      auth: await authOf(flags),
      idempotencyHeader: flags.idempotencyHeader,
      env: flags.env,
      allow: flags.allow,
      confirm: flags.confirm,
      private: flags.private,
      intercept: flags.intercept,
      http2: flags.http2,
      tls: flags.ca && { ca: readTextFile(flags.ca) },
    }),
  });

  connection
    .command("test <name>")
    .description("try a connection from a gateway, and say which stage fails; it sends no mail")
    .option("--path <path>", "what to GET, such as /user (default: the connection's URL)")
    .action(
      hostAction<{ path?: string }>(async ({ client, options: { path }, output }, name) => {
        const result = await client.connections.test(name, { path });
        const rows = result.stages.map(({ stage, ok, ms, detail }) => [ok ? "ok" : "FAILED", stage, `${ms}ms`, detail]);
        await output.one(result, table(rows));
        if (!result.ok) process.exitCode = 1;
      }),
    );

  connection
    .command("login <name>")
    .description("log a connection in to its API in a browser, by OAuth, and store its tokens")
    .option("--redirect-uri <url>", "where the browser comes back to", "http://127.0.0.1:7409/callback")
    .action(
      hostAction<{ redirectUri: string }>(async ({ client, options: { redirectUri }, output }, name) => {
        const { logIn } = await import("../connection-login.ts");
        const result = await logIn(client, name, redirectUri, output);
        const { expiresAt } = result.login ?? {};
        const until = expiresAt ? ` The issuer gave no refresh token, so log in again by ${expiresAt}.` : "";
        await output.one(result, `Connection ${name} is logged in.${until}`);
      }),
    );
  connection
    .command("logout <name>")
    .description("forget a connection's login")
    .action(
      hostAction(async ({ client, output }, name) => {
        await client.connections.logout(name);
        await output.one({ connection: name }, `Connection ${name} is logged out.`);
      }),
    );

  const secret = program.command("secret").description("the connections' keys, which are never shown");
  secret
    .command("list")
    .description("list the secrets, without their values")
    .action(
      hostAction(async ({ client, output }) =>
        output.table(await client.secrets.list(), {
          CONNECTION: ({ connection }) => connection,
          TYPE: ({ type }) => type,
          OWNER: ({ owner }) => owner,
          SEALED: ({ sealedAt }) => sealedAt,
          KEY: ({ keyId }) => keyId,
          SOURCE: ({ references }) => references && [...new Set(Object.values(references).map(sourceOf))].join(", "),
          FETCHED: describeFetch,
        }),
      ),
    );
  secret
    .command("set <connection>")
    .description("replace a connection's token or password with what standard input holds")
    .action(
      hostAction(async ({ client, output }, connection) => {
        await client.secrets.set(connection, await readSecret());
        await output.one({ connection }, `The secret of connection ${connection} is replaced.`);
      }),
    );
}
