import { setTimeout as sleep } from "node:timers/promises";
import type { Command } from "commander";
import type { FirewallConfig, Verification } from "../../firewall/firewall.ts";
import { messageOf } from "../../proto/failure.ts";
import { SECOND } from "../../proto/units.ts";
import { action, collect, type Invocation } from "../action.ts";
import type { Output } from "../output.ts";

const WATCH_EVERY_MS = 10 * SECOND;

interface FirewallOptions {
  readonly config?: string;
  readonly nats?: string[];
  readonly watch?: boolean;
}

const firewall = (): Promise<typeof import("../../firewall/firewall.ts")> => import("../../firewall/firewall.ts");

export function addFirewallCommands(program: Command): void {
  const group = program.command("firewall").description("keep pcx's users from inside addresses, with nftables");
  const subcommand = (name: string, description: string): Command =>
    group
      .command(name)
      .description(description)
      .option("-c, --config <file>", "the configuration file (default: pcx.yaml)")
      .option("--nats <url>", "a NATS server, in place of those in the file", collect);

  subcommand("print", "print the rules, for nft -f").action(
    action<FirewallOptions>(async ({ options, output }) => {
      const printed = await (await firewall()).printFirewall(await readConfig(options));
      for (const problem of printed.unresolved) output.note(problem);
      if (output.json) await output.one(printed, []);
      else process.stdout.write(printed.script);
    }),
  );

  subcommand("apply", "replace pcx's table in the kernel, whole or not at all").action(
    action<FirewallOptions>(async ({ options, output }) =>
      conclude(output, await (await firewall()).applyFirewall(await readConfig(options))),
    ),
  );

  subcommand("verify", "compare the kernel's rules with the file, and try them as each user")
    .option("--watch", "compare every 10 s, which keeps pcx status and the count of drops current")
    .action(
      action<FirewallOptions>(async (invocation) => {
        const { options, output } = invocation;
        if (options.watch) return watch(invocation);
        const trials = process.geteuid?.() === 0;
        return conclude(output, await (await firewall()).verifyFirewall(await readConfig(options), { trials }));
      }),
    );

  subcommand("remove", "take pcx's table out of the kernel").action(
    action<FirewallOptions>(async ({ options, output }) => {
      const { ConfigFile } = await import("../../config-file/config-file.ts");
      const { firewallConfigOf } = await import("../../config-file/firewall-config.ts");
      (await firewall()).removeFirewall(firewallConfigOf(ConfigFile.find(options.config)).settings);
      await output.one({ status: "missing" }, "The firewall rules are removed.");
    }),
  );
}

async function readConfig({ config, nats }: FirewallOptions): Promise<FirewallConfig> {
  const { ConfigFile } = await import("../../config-file/config-file.ts");
  const { firewallConfigOf } = await import("../../config-file/firewall-config.ts");
  return firewallConfigOf(new ConfigFile(config), nats);
}

function tell(output: Output, verification: Verification): Promise<void> {
  const { detail = "The firewall rules are in force and current.", trials, drops = {} } = verification;
  return output.one(verification, [
    detail,
    ...trials.map(
      ({ role, address, refused }) => `  the ${role} user ${refused ? "is kept from" : "REACHED"} ${address}`,
    ),
    ...Object.entries(drops).flatMap(([role, count]) =>
      count ? `  packets refused to the ${role} user: ${count}` : [],
    ),
  ]);
}

function conclude(output: Output, verification: Verification): Promise<void> {
  if (verification.status !== "current") process.exitCode = 1;
  return tell(output, verification);
}

/** Says something only when it has changed. A failure at the start ends it; a later one, as of a file half edited, does not. */
async function watch({ options, output }: Invocation<FirewallOptions>): Promise<never> {
  const { verifyFirewall } = await firewall();
  let said: string | undefined;
  for (; ; await sleep(WATCH_EVERY_MS)) {
    try {
      const verification = await verifyFirewall(await readConfig(options), { trials: false });
      const news = verification.detail ?? verification.status;
      if (news !== said) await tell(output, verification);
      said = news;
    } catch (error) {
      if (said === undefined) throw error;
      if (messageOf(error) !== said) output.note(messageOf(error));
      said = messageOf(error);
    }
  }
}
