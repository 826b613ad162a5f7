import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { parseRange } from "../netguard/ranges.ts";
import type { FirewallRole } from "../proto/fleet/report.ts";
import { SECOND } from "../proto/units.ts";
import { covers, type Interval } from "./intervals.ts";
import type { ByRole } from "./record.ts";

const LOOPBACKS = ["127.0.0.76", "::1"];
const WAIT_MS = 2 * SECOND;

export interface ProbeResult {
  readonly role: FirewallRole;
  readonly address: string;
  readonly refused: boolean;
}

/**
 * Has each user try a listener that this process opens on loopback. It needs root, and the process must be doing
 * nothing else, since it takes on each user in turn. `ranges` are open to the gateway's user, and so are not tried.
 */
export async function probeAsUsers(uids: ByRole, ranges: readonly Interval[]): Promise<ProbeResult[]> {
  const trials: ProbeResult[] = [];
  for (const address of LOOPBACKS) {
    const server = createServer((socket) => socket.destroy()).unref();
    const listening = await once(server.listen(0, address), "listening").catch(() => undefined);
    // Many machines have no IPv6.
    if (!listening) continue;
    const { port } = server.address() as AddressInfo;
    const isOpen = ranges.some((range) => covers(range, parseRange(address)));
    // A refusal proves nothing where root is refused too.
    const users = (await connects(0, address, port)) ? (Object.entries(uids) as [FirewallRole, number][]) : [];
    for (const [role, uid] of users) {
      if (role !== "gateway" || !isOpen) trials.push({ role, address, refused: !(await connects(uid, address, port)) });
    }
    server.close();
  }
  return trials;
}

/** The kernel judges a socket by the user that made it. */
async function connects(uid: number, host: string, port: number): Promise<boolean> {
  process.seteuid?.(uid);
  const socket = connect({ host, port }).on("error", () => {});
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(WAIT_MS) });
    return true;
  } catch {
    return false;
  } finally {
    process.seteuid?.(0);
    socket.destroy();
  }
}
