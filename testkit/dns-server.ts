import { createSocket } from "node:dgram";
import { once } from "node:events";
import { isIP } from "node:net";
import packet from "dns-packet";

/** Addresses, a SERVFAIL, or no reply at all. */
type Reply = readonly string[] | "fail" | "hang";
export type Records = Reply | { readonly A: Reply; readonly AAAA: Reply };

export interface DnsServer {
  /** `ADDRESS:PORT` */
  readonly address: string;
  readonly queries: { name: string; type: string }[];
  set(name: string, records: Records): void;
  /** Of each reply from now on. */
  delayMs: number;
  close(): Promise<void>;
}

const SERVFAIL = 2;
const NXDOMAIN = 3;

/** A DNS server that needs no test runner. A name that it was not given does not exist. TTL in seconds. */
export async function serveDns(
  initial: Record<string, Records>,
  { ttl = 60, host = "127.0.0.1" } = {},
): Promise<DnsServer> {
  const zone = new Map(Object.entries(initial));
  const queries: DnsServer["queries"] = [];
  const socket = createSocket("udp4");
  let closed = false;

  socket.on("message", (message, client) => {
    const { id, questions = [] } = packet.decode(message);
    const [question] = questions;
    if (question?.type !== "A" && question?.type !== "AAAA") return;
    const { name, type } = question;
    queries.push({ name: name.toLowerCase(), type });

    const records = zone.get(name.toLowerCase());
    const reply = typeof records === "object" && "A" in records ? records[type] : records;
    if (reply === "hang") return;
    const status = reply === undefined ? NXDOMAIN : reply === "fail" ? SERVFAIL : 0;
    const answers = (typeof reply === "object" ? reply : [])
      .filter((address) => isIP(address) === (type === "A" ? 4 : 6))
      .map((data) => ({ name, type, ttl, data }));
    const flags = packet.RECURSION_DESIRED | packet.RECURSION_AVAILABLE | status;
    const response = packet.encode({ type: "response", id, flags, questions, answers });
    const send = (): unknown => closed || socket.send(response, client.port, client.address);
    if (server.delayMs > 0) setTimeout(send, server.delayMs);
    else send();
  });
  await once(socket.bind(0, host), "listening");

  const server: DnsServer = {
    delayMs: 0,
    address: `${host}:${socket.address().port}`,
    queries,
    set: (name, records) => void zone.set(name, records),
    close() {
      closed = true;
      return new Promise((done) => socket.close(done));
    },
  };
  return server;
}
