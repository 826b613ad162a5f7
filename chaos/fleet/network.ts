/** One switch, with a network namespace on it for each machine. The harness and its servers sit on the switch itself. */
import { execFileSync } from "node:child_process";
import { networkInterfaces } from "node:os";

export const HARNESS_ADDRESS = "10.77.0.1";
export const INSIDE_ADDRESS = "10.77.0.2";
/** Public to the classifier. Here it is the switch's own, and nothing leads to the real one. */
export const PUBLIC_ADDRESS = "11.0.0.1";

function ip(commands: readonly string[], namespace?: string): void {
  execFileSync("ip", [...(namespace ? ["-netns", namespace] : []), "-batch", "-"], { input: commands.join("\n") });
}

function nft(script: string): void {
  execFileSync("nft", ["--file", "-"], { input: script });
}

export function buildSwitch(): void {
  if (Object.keys(networkInterfaces()).length > 0)
    throw new Error("this network is in use, and chaos needs an empty one; start it with `npm run chaos`");
  ip([
    "link set lo up",
    "link add name switch address 02:00:00:00:00:01 up type bridge",
    ...[`${HARNESS_ADDRESS}/24`, INSIDE_ADDRESS, PUBLIC_ADDRESS].map((address) => `address add ${address} dev switch`),
  ]);
}

/** Returns the machine's address. Its namespace and its port on the switch have its name. */
export function plugIn(name: string, index: number): string {
  const address = `10.77.0.${11 + index}`;
  ip([`netns add ${name}`, `link add name ${name} master switch up type veth peer name eth0 netns ${name}`]);
  ip(
    [
      "link set lo up",
      "link set eth0 up",
      `address add ${address}/24 dev eth0`,
      `route add default via ${HARNESS_ADDRESS}`,
    ],
    name,
  );
  return address;
}

/**
 * Silently drops all between these machines and the others, until the returned function is called. Both sides still
 * reach the harness, so both are still asked to work.
 */
export function partition(names: readonly string[]): () => void {
  const table = `bridge cut-${names.join("-")}`;
  const side = `{ ${names.map((name) => `"${name}"`).join(", ")} }`;
  nft(`table ${table} {
    chain forward {
      type filter hook forward priority 0
      ether type ip iifname ${side} oifname != ${side} drop
      ether type ip iifname != ${side} oifname ${side} drop
    }
  }`);
  return () => nft(`delete table ${table}`);
}
