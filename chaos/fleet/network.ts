/** One switch, with a network namespace on it for each machine. The harness and its servers sit on the switch itself. */
import { execFileSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { networkInterfaces } from "node:os";

export const HARNESS_ADDRESS = "10.77.0.1";
export const INSIDE_ADDRESS = "10.77.0.2";
/** Public to the classifier. Here it is the switch's own, and nothing leads to the real one. */
export const PUBLIC_ADDRESS = "11.0.0.1";

const SLOW_LINK = "tbf rate 4mbit burst 3000 latency 1s";
/** A slow link takes 100 ms to carry one burst, and whatever comes meanwhile waits behind it. */
const BURST = { bytes: Buffer.alloc(50_000), everyMs: 200, port: 9 };
const LOST_PERCENT = 1;

function tc(commands: readonly string[]): void {
  execFileSync("tc", ["-batch", "-"], { input: commands.join("\n") });
}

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

/**
 * Narrows and crowds the link to each of these machines, and loses some packets between machines, until the returned
 * function is called. The delay is that of a real queue, since many kernels are built without netem.
 */
export function congest(machines: readonly { name: string; address: string }[]): () => void {
  tc(machines.map(({ name }) => `qdisc add dev ${name} root ${SLOW_LINK}`));
  nft(`table bridge lossy {
    chain forward {
      type filter hook forward priority 0
      ether type ip numgen random mod 100 < ${LOST_PERCENT} drop
    }
  }`);
  // A socket each, since what is queued counts against its sender's buffer.
  const senders = machines.map(({ address }) => ({ address, socket: createSocket("udp4") }));
  const timer = setInterval(() => {
    for (const { socket, address } of senders) socket.send(BURST.bytes, BURST.port, address);
  }, BURST.everyMs);
  return () => {
    clearInterval(timer);
    for (const { socket } of senders) socket.close();
    nft("delete table bridge lossy");
    tc(machines.map(({ name }) => `qdisc del dev ${name} root`));
  };
}
