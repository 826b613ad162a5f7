/** The checks of `pcx doctor`. None needs a privilege or a secret. */

import { ConfigFile } from "../config-file/config-file.ts";
import { firewallConfigOf } from "../config-file/firewall-config.ts";
import type { FirewallConfig } from "../firewall/firewall.ts";
import { firewallStatus } from "../firewall/status.ts";
import { kindOf } from "../netguard/classify.ts";
import { createResolver, type DnsOptions } from "../netguard/resolver.ts";
import { checkSandbox } from "../node-agent/agent.ts";
import { checkExec } from "../node-agent/exec/check.ts";
import { unshareCommand } from "../node-agent/sandbox/linux/namespace.ts";
import { messageOf } from "../proto/failure.ts";

/** Their addresses are public for everyone. They are looked up, and never dialled. */
const PUBLIC_NAMES = ["example.com.", "example.org."];

export interface Finding {
  readonly check: string;
  readonly ok: boolean;
  /** Many machines do well without it, so its lack is no failure. */
  readonly optional?: boolean;
  readonly detail: string;
}

export async function examine(data: string, config: string | undefined): Promise<Finding[]> {
  const file = ConfigFile.find(config);
  const firewall = firewallConfigOf(file);
  const [sandbox, dns] = await Promise.all([sandboxFindings(data), dnsFinding(firewall.dns)]);
  const ofLinux =
    process.platform === "linux" ? [await execFinding(), namespaceFinding(), await firewallFinding(firewall)] : [];
  return [...sandbox, ...ofLinux, dns];
}

async function sandboxFindings(data: string): Promise<Finding[]> {
  const { holds, problem, mechanism, boundedBy, walls } = await checkSandbox([data]);
  const detail = holds
    ? `${mechanism}; memory and processes are limited by ${boundedBy}`
    : `${problem}. Only the gateway, and built-ins with no file, process or network grant, will run here`;
  return [
    { check: "sandbox", ok: holds, detail },
    ...walls.map((wall) => ({ check: `sandbox: ${wall.name}`, ok: !wall.problem, detail: wall.problem ?? "holds" })),
  ];
}

function namespaceFinding(): Finding {
  const check = "network namespaces";
  try {
    unshareCommand();
    return { check, ok: true, detail: "can be made, as a module with a network grant needs" };
  } catch (error) {
    return { check, ok: false, optional: true, detail: messageOf(error) };
  }
}

async function execFinding(): Promise<Finding> {
  const check = "pcx exec";
  try {
    return { check, ok: true, detail: await checkExec() };
  } catch (error) {
    return { check, ok: false, optional: true, detail: messageOf(error) };
  }
}

async function firewallFinding({ settings, needs, isDeclared }: FirewallConfig): Promise<Finding> {
  const check = "firewall";
  const { status, detail, checkedAt } = await firewallStatus({ recordPath: settings.record, needs: () => needs });
  if (detail === undefined) return { check, ok: true, detail: `in force, and current when read at ${checkedAt}` };
  return { check, ok: false, optional: status === "missing" && !isDeclared, detail };
}

export async function dnsFinding(dns: DnsOptions | undefined): Promise<Finding> {
  const check = "dns";
  const resolver = createResolver(dns);
  try {
    const answers = await Promise.all(PUBLIC_NAMES.map((name) => resolver.resolve(name)));
    const inside = answers.map((addresses) => addresses.find((address) => kindOf(address) !== "public"));
    if (!inside.every(Boolean)) return { check, ok: true, detail: "public names resolve to public addresses" };
    const found = inside.map((address, index) => `${PUBLIC_NAMES[index]?.slice(0, -1)} is ${address?.text}`);
    const detail =
      `public names resolve to reserved addresses (${found.join(", ")}), so the gateway will refuse every call. ` +
      "A VPN or proxy with fake-IP DNS does this. Turn that mode off, or set dns.servers to a resolver that it does " +
      "not intercept. Listing its range under private would work too, but the guard could then not see where a name leads";
    return { check, ok: false, detail };
  } catch (error) {
    return { check, ok: false, optional: true, detail: messageOf(error) };
  } finally {
    resolver.close();
  }
}
