/**
 * The program behind `startUpstream`. It shares its cores with the load, so it does as little as it can: it takes only
 * requests with no body, and answers with bytes made in advance.
 */
import { readFileSync } from "node:fs";
import net, { type AddressInfo, type Socket } from "node:net";
import tls from "node:tls";
import { KiB, MiB } from "../proto/units.ts";
import { LARGE_PATH } from "./upstream.ts";

const MAX_HEAD_BYTES = 64 * KiB;
const [key = "", delay, certFile, keyFile] = process.argv.slice(2);
const delayMs = Number(delay);

function reply(status: string, body: string): Buffer {
  const head = `HTTP/1.1 ${status}\r\nContent-Type: application/json\r\nContent-Length: ${body.length}\r\n\r\n`;
  return Buffer.from(head + body);
}

function jsonOf(bytes: number): string {
  const items = Array.from({ length: (12 * bytes) / KiB }, (_, id) => ({
    id,
    sku: `sku-${7919 * id}`,
    status: "shipped",
    cents: 1250,
  }));
  const unpadded = JSON.stringify({ items, note: "" }).length;
  return JSON.stringify({ items, note: "".padEnd(bytes - unpadded, "Leave it at the back door. ") });
}

const SMALL = reply("200 OK", jsonOf(KiB));
const LARGE = reply("200 OK", jsonOf(MiB));
const NO_KEY = reply("401 Unauthorized", '{"error":"the key is missing"}');

function replyTo(head: string): Buffer {
  if (!head.includes(key)) return NO_KEY;
  return head.startsWith(`GET ${LARGE_PATH} `) ? LARGE : SMALL;
}

function serve(socket: Socket): void {
  let unfinished = "";
  socket.setNoDelay().on("error", () => socket.destroy());
  socket.on("data", (chunk) => {
    const heads = (unfinished + chunk.toString("latin1")).split("\r\n\r\n");
    unfinished = heads.pop() ?? "";
    for (const head of heads) {
      if (delayMs > 0) setTimeout(() => socket.write(replyTo(head)), delayMs);
      else socket.write(replyTo(head));
    }
    if (unfinished.length > MAX_HEAD_BYTES) socket.destroy();
  });
}

const server =
  certFile && keyFile
    ? tls.createServer({ cert: readFileSync(certFile), key: readFileSync(keyFile) }, serve)
    : net.createServer(serve);
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => {
  console.log(JSON.stringify({ port: (server.address() as AddressInfo).port }));
});
