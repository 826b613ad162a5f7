// Carries a module's connections to a gateway. It adds the token after the first line and reads no further, so that
// the gateway alone parses and judges what a module sends. Each connection therefore brings one request or tunnel.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { connect as connectTls, TLSSocket } from "node:tls";
import type { Named } from "../../proto/config/documents.ts";
import { failureOf, messageOf, PcxError } from "../../proto/failure.ts";
import { PROBLEM_TYPE, problemOf, withoutBrackets } from "../../proto/http.ts";
import type { LogLine } from "../../proto/module/call.ts";
import { type GatewayAddress, RELAY_TOKEN_SCHEME } from "../../proto/module/relay.ts";
import { KiB, SECOND } from "../../proto/units.ts";
import type { RelayTokens } from "./relay-tokens.ts";

export const MAX_SOCKETS = 1024;
const MAX_LINE_BYTES = 32 * KiB;
const DIAL_TIMEOUT_MS = 3 * SECOND;
const LINGER_MS = 5 * SECOND;
const QUIET_AFTER_WARNING_MS = 10 * SECOND;
/** Only after a whole request line is the token sure to be read as a header of its own. */
const REQUEST_LINE = /^[A-Z-]+ [^\s\0]+ HTTP\/1\.[01]\r\n$/;
const DENIAL = /^HTTP\/1\.1 403 .*\r\nProxy-Status: pcx;/is;

/** The relay of one sandboxed process. */
export class Relay {
  /** How many requests the gateway has denied. Only for advice: an upstream could answer the same. */
  denials = 0;
  readonly #module: Named;
  readonly #relayTokens: RelayTokens;
  readonly #log: (line: LogLine) => void;
  readonly #sockets = new Set<Socket>();
  #warnedAt = -Infinity;

  constructor(module: Named, relayTokens: RelayTokens, log: (line: LogLine) => void) {
    this.#module = module;
    this.#relayTokens = relayTokens;
    this.#log = log;
  }

  accept(socket: Socket): void {
    socket.on("error", () => {});
    if (this.#sockets.size >= MAX_SOCKETS) {
      this.#warn(`it has ${MAX_SOCKETS} connections open`);
      socket.resetAndDestroy();
      return;
    }
    this.#sockets.add(socket.setNoDelay().once("close", () => this.#sockets.delete(socket)));
    this.#carry(socket).catch((error) => this.#refuse(socket, error));
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  async #carry(socket: Socket): Promise<void> {
    const line = await firstLineOf(socket);
    if (line === undefined) return void socket.destroy();
    if (!REQUEST_LINE.test(line))
      throw new PcxError("invalid", "the relay is an HTTP/1.1 proxy, and was sent something else");
    const { gateway, pass } = await this.#reachGateway(false).catch(() => this.#reachGateway(true));
    gateway.write(`${line}Proxy-Authorization: ${RELAY_TOKEN_SCHEME}${pass}\r\nConnection: close\r\n`, "latin1");
    gateway.once("data", (head: Buffer) => {
      if (DENIAL.test(head.toString("latin1", 0, 4 * KiB))) this.denials++;
    });
    join(socket, gateway);
    join(gateway, socket);
  }

  async #reachGateway(renew: boolean): Promise<{ gateway: Socket; pass: string }> {
    const { name } = this.#module;
    const answer = await this.#relayTokens.current(this.#module, { renew });
    if (!answer) throw new PcxError("denied", `denied: module ${name} has the network only while it is being called`);
    const failures: string[] = [];
    for (const address of answer.gateways) {
      try {
        return { gateway: await dial(address), pass: answer.pass };
      } catch (error) {
        failures.push(`${address.url}: ${messageOf(error)}`);
      }
    }
    const why = failures.join("; ") || "none listens on an address that it could reach";
    throw new PcxError("unavailable", `the node of module ${name} reaches no gateway (${why})`);
  }

  #refuse(socket: Socket, error: unknown): void {
    const problem = problemOf(failureOf(error), randomUUID());
    this.#warn(problem.detail);
    const body = JSON.stringify(problem);
    const head = [`Content-Type: ${PROBLEM_TYPE}`, `Content-Length: ${Buffer.byteLength(body)}`, "Connection: close"];
    socket.resume().end(`HTTP/1.1 ${problem.status} Refused\r\n${head.join("\r\n")}\r\n\r\n${body}`);
    socket.setTimeout(LINGER_MS, () => socket.destroy());
  }

  #warn(why: string): void {
    if (performance.now() - this.#warnedAt < QUIET_AFTER_WARNING_MS) return;
    this.#warnedAt = performance.now();
    this.#log({ level: "warn", message: `the relay refused a request: ${why}` });
  }
}

/** Leaves the rest unread. Past the limit, it gives what it has; undefined if the module hung up first. */
function firstLineOf(socket: Socket): Promise<string | undefined> {
  return new Promise((resolve) => {
    let line = "";
    const onGone = (): void => resolve(undefined);
    const onData = (chunk: Buffer): void => {
      const length = chunk.indexOf("\n") + 1 || chunk.length;
      line += chunk.toString("latin1", 0, length);
      if (/^[A-Z]/.test(line) && chunk[length - 1] !== 10 && line.length <= MAX_LINE_BYTES) return;
      socket.pause().off("data", onData).unshift(chunk.subarray(length));
      resolve(line);
    };
    socket.on("data", onData).once("end", onGone).once("close", onGone);
  });
}

/** A host has said which certificate the gateway shows, so a node needs no authority to be configured. */
async function dial({ url, fingerprint }: GatewayAddress): Promise<Socket> {
  const { hostname, port, protocol } = new URL(url);
  const isTls = protocol === "https:";
  const to = { host: withoutBrackets(hostname), port: Number(port || (isTls ? 443 : 80)), allowHalfOpen: true };
  const socket = (isTls ? connectTls({ ...to, rejectUnauthorized: false }) : connect(to)).on("error", () => {});
  try {
    await once(socket, isTls ? "secureConnect" : "connect", { signal: AbortSignal.timeout(DIAL_TIMEOUT_MS) });
    if (socket instanceof TLSSocket && socket.getPeerCertificate().fingerprint256 !== (fingerprint ?? ""))
      throw new Error("it shows another certificate than the gateway's");
    return socket.setNoDelay();
  } catch (error) {
    socket.destroy();
    throw error;
  }
}

function join(from: Socket, to: Socket): void {
  if (from.destroyed) to.destroy();
  else from.once("close", (failed) => (failed ? to.destroy() : to.destroySoon())).pipe(to);
}
