import { type Command, Option } from "commander";
import type { ServeOptions } from "../../server/options.ts";
import { action, collect, count } from "../action.ts";
import type { LocalMeshOptions } from "../local-mesh/local-mesh.ts";

export const DEFAULT_WORKERS = 1;

const listen = new Option("--listen <address>", "the gateway's address (default: 127.0.0.1:7400)");
const admin = new Option("--admin <address>", "the API's address (default: 127.0.0.1:7401)");
const metrics = new Option("--metrics <address>", "serve /metrics there, with no token");
const workers = new Option("--workers <count>", "gateway processes on the one port")
  .argParser(count)
  .default(DEFAULT_WORKERS);
const nats = new Option("--nats <url>", "a NATS server; repeatable, or a list with commas")
  .argParser(collect)
  .env("PCX_NATS");
const denyFile = new Option(
  "--deny-file <file>",
  "callers and tokens to refuse (default: deny.txt in the data folder)",
);

export function addServeCommands(program: Command): void {
  const serving = (name: string, description: string): Command =>
    program
      .command(name)
      .description(description)
      .option("-c, --config <file>", "the configuration file (default: pcx.yaml, if it is there)")
      .option("--name <name>", "this process's name in the fleet (default: from the machine and the data folder)");
  const inMesh = (name: string, description: string): Command => serving(name, description).addOption(nats);

  serving("up", "run every tier on this machine, on LMDB alone; with no pcx.yaml, a demo")
    .addOption(listen)
    .addOption(admin)
    .addOption(metrics)
    .addOption(workers)
    .addOption(denyFile)
    .option("--key <file>", "the key that seals secrets (default: made in the data folder)")
    .action(
      action<ServeOptions>(async ({ options, output }) => (await import("../../server/up.ts")).runUp(options, output)),
    );

  program
    .command("mesh")
    .description("run a whole mesh on this machine, to try one: NATS, two hosts, two gateways and a node")
    .option("-c, --config <file>", "the configuration file (default: pcx.yaml, if it is there)")
    .addOption(listen)
    .addOption(admin)
    .option("--nats-server <program>", "the NATS server to run", "nats-server")
    .action(
      action<LocalMeshOptions>(async ({ options, output }) =>
        (await import("../local-mesh/local-mesh.ts")).runLocalMesh(options, output),
      ),
    );

  inMesh("host", "run a host of a mesh: the API, and every check of a call")
    .addOption(admin)
    .addOption(denyFile)
    .addOption(metrics)
    .requiredOption("--key <file>", "the fleet's key, made by pcx key new")
    .action(
      action<ServeOptions>(async ({ options, output }) =>
        (await import("../../server/host.ts")).runHost(options, output),
      ),
    );

  inMesh("gateway", "run a gateway of a mesh")
    .addOption(listen)
    .addOption(workers)
    .addOption(denyFile)
    .addOption(metrics)
    .requiredOption("--key <file>", "the fleet's key, made by pcx key new")
    .action(
      action<ServeOptions>(async ({ options, output }) =>
        (await import("../../server/gateway/primary.ts")).runGateway(options, output),
      ),
    );

  inMesh("node", "run a node agent of a mesh: modules, in the sandbox").action(
    action<ServeOptions>(async ({ options, output }) =>
      (await import("../../server/node.ts")).runNode(options, output),
    ),
  );
}
