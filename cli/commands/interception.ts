import { join } from "node:path";
import type { Command } from "commander";
import type { Client } from "../../client/index.ts";
import { hasCode, PcxError } from "../../proto/failure.ts";
import { SILENT_AFTER_MS } from "../../proto/fleet/presence.ts";
import { proxyVariables } from "../../proto/proxy-variables.ts";
import { hostAction } from "../action.ts";
import { linesOf } from "../output.ts";
import { readOwnToken } from "../own-token.ts";

interface EnvOptions {
  readonly caller?: string;
  readonly connection?: string;
  readonly expires: string;
  readonly gateway?: string;
  readonly direct?: string;
}

export function addInterceptionCommands(program: Command): void {
  program
    .command("env")
    .description("print the variables that make programs use and trust the gateway, for a shell's eval")
    .option("--caller <name>", "create a token for this caller (default: use PCX_TOKEN)")
    .option("--expires <duration>", "the life of that token", "24h")
    .option("--connection <name>", "the one to use where several have the same URL")
    .option("--gateway <url>", "where programs reach the gateway (default: where it listens)")
    .option("--direct <hosts>", "hosts to reach without the gateway, joined by commas, for NO_PROXY")
    .action(
      hostAction<EnvOptions>(async ({ client, options, output, command }) => {
        const { caller, expires: expiresIn, connection = "pcx", direct: noProxy } = options;
        const ownToken = readOwnToken();
        if (caller === undefined && !ownToken) command.error("error: give --caller NAME, or set PCX_TOKEN");
        const gateway = URL.parse(options.gateway ?? (await gatewayUrl(client)));
        if (!gateway || !/^https?:$/.test(gateway.protocol))
          return command.error("error: write --gateway as http://HOST:PORT or https://HOST:PORT");

        const { writeTrustBundle } = await import("../../platform/trust-bundle.ts");
        const caFile = writeTrustBundle(await cacheFolder(), (await client.ca.get()).certificate);
        const token = caller === undefined ? ownToken : (await client.tokens.create({ caller, expiresIn })).token;
        const login = [connection, token as string].map(encodeURIComponent).join(":");
        const proxyUrl = `${gateway.protocol}//${login}@${withPort(gateway)}`;
        const variables = { ...proxyVariables({ proxyUrl, caFile, noProxy }), ...forOlderNode() };
        await output.one(
          variables,
          Object.entries(variables).map(([name, value]) => `export ${name}='${value.replaceAll("'", `'\\''`)}'`),
        );
      }),
    );

  const ca = program.command("ca").description("the certificate authority of intercepted tunnels");
  ca.command("export")
    .description("print the certificates that clients must trust, in PEM form")
    .action(
      hostAction(async ({ client, output }) => {
        const exported = await client.ca.get();
        await output.one(exported, linesOf(exported.certificate));
      }),
    );
  ca.command("rotate")
    .description("replace the CA; clients that trust only the previous one keep working")
    .action(
      hostAction(async ({ client, output }) =>
        output.one(await client.ca.rotate(), [
          "A new CA now signs, and clients may trust either it or the previous one.",
          "Give them what `pcx ca export` prints, then run: pcx ca retire",
        ]),
      ),
    );
  ca.command("retire")
    .description("drop the CA that the last rotation replaced")
    .action(
      hostAction(async ({ client, output }) =>
        output.one(await client.ca.retire(), "The previous CA is retired. Remove it wherever clients still trust it."),
      ),
    );
}

/** Before 22.21, Node has no `NODE_USE_ENV_PROXY`. The Node that runs pcx is taken to be the one that programs use. */
function forOlderNode(): Record<string, string> {
  if (process.allowedNodeEnvironmentFlags.has("--use-env-proxy")) return {};
  const preload = `--import=${new URL("../../platform/use-env-proxy.js", import.meta.url)}`;
  const others = (process.env.NODE_OPTIONS ?? "").replace(preload, "");
  return { NODE_OPTIONS: `${preload} ${others.trim()}`.trim() };
}

/** curl takes a proxy with no port to be on 1080. */
function withPort({ hostname, port, protocol }: URL): string {
  return `${hostname}:${port || (protocol === "https:" ? 443 : 80)}`;
}

/** Not the data folder, which a program that runs as another user must not be able to enter. */
async function cacheFolder(): Promise<string> {
  const { homedir } = await import("node:os");
  return join(process.env.XDG_CACHE_HOME || join(homedir(), ".cache"), "pcx");
}

async function gatewayUrl(client: Client): Promise<string> {
  const { processes } = await client.status().catch((error: unknown) => {
    if (!hasCode(error, "denied")) throw error;
    throw new PcxError("invalid", "only a person's token may ask where the gateways are; give --gateway URL");
  });
  const { gatewaysFor, machineAddresses } = await import("../../mesh/gateway-addresses.ts");
  const live = processes.filter(({ silentMs }) => silentMs < SILENT_AFTER_MS);
  const [gateway] = gatewaysFor(live, { addresses: machineAddresses() });
  if (gateway) return gateway.url;
  const why = "no running gateway listens on an address that this machine could reach";
  throw new PcxError("unavailable", `${why}; start one, or give --gateway URL`);
}
