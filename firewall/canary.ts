import { createSocket } from "node:dgram";
import { once } from "node:events";
import { isOutOfDescriptors } from "../platform/descriptors.ts";
import { SECOND } from "../proto/units.ts";

/** On loopback. The rules refuse UDP to it, from every user, with an error that nothing else gives. */
export const CANARY = "127.0.0.75";
/** Another firewall may drop the datagram and say nothing. */
const WAIT_MS = 2 * SECOND;

/** Whether pcx's rules are in force here. It needs no privilege: a socket sends one datagram to itself. */
export async function rulesAreInForce(): Promise<boolean> {
  const socket = createSocket("udp4");
  try {
    // Exclusive, or a worker's socket would be made by the first process and shared.
    await once(socket.bind({ address: CANARY, exclusive: true }), "listening");
    socket.connect(socket.address().port, CANARY, () => socket.send("pcx", () => {}));
    await once(socket, "message", { signal: AbortSignal.timeout(WAIT_MS) });
    return false;
  } catch (error) {
    if (isOutOfDescriptors(error)) throw error;
    return (error as NodeJS.ErrnoException).code === "ENOPROTOOPT";
  } finally {
    socket.close();
  }
}
