// Carries a sandbox's connections to a gateway. It adds the token after the first line and reads no further, so that
// the gateway alone parses and judges what a program sends. Each connection therefore brings one request or tunnel.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, isIP, type Socket } from "node:net";
import { connect as connectTls, TLSSocket } from "node:tls";
import { failureOf, messageOf, PcxError } from "../../proto/failure.ts";
import { PROBLEM_TYPE, portOf, problemOf, withoutBrackets } from "../../proto/http.ts";
import type { LogLine } from "../../proto/module/call.ts";
import { type GatewayAddress, RELAY_TOKEN_SCHEME } from "../../proto/module/relay.ts";
import { KiB, SECOND } from "../../proto/units.ts";

export const MAX_SOCKETS = 1024;
export const MAX_LINE_BYTES = 32 * KiB;
export const DIAL_TIMEOUT_MS = 3 * SECOND;
const LINGER_MS = 5 * SECOND;
const QUIET_AFTER_WARNING_MS = 10 * SECOND;
/** Only after a whole request line is the token sure to be read as a header of its own. */
const REQUEST_LINE = /^[A-Z-]+ [^\s\0]+ HTTP\/1\.[01]\r\n$/;
const HTTP2_PREFACE_LINE = "PRI * HTTP/2.0\r\n";
const DENIAL = /^HTTP\/1\.1 403 .*\r\nProxy-Status: pcx;/is;

/** Whom a relay speaks for. */
export interface RelaySource {
  /** As an error names it, such as `the node of module git`. */
  readonly name: string;
  /** Throws if it may send nothing now. `renew` is for when none of its gateways answered. */
  current(renew: boolean): Promise<{ readonly pass: string; readonly gateways: readonly GatewayAddress[] }>;
}

/** The relay of one sandbox. */
export class Relay {
  /** How many requests the gateway has denied. Only for advice: an upstream could answer the same. */
  denials = 0;
  readonly #source: RelaySource;
  readonly #log: (line: LogLine) => void;
  readonly #sockets = new Set<Socket>();
  #warnedAt = -Infinity;
  #lastReached: string | undefined;

  constructor(source: RelaySource, log: (line: LogLine) => void) {
    this.#source = source;
    this.#log = log;
  }

  /** With an `origin`, the program knows of no proxy, and believes that it has dialled that origin itself. */
  accept(socket: Socket, origin?: URL): void {
    socket.on("error", () => {});
    if (this.#sockets.size >= MAX_SOCKETS) {
      this.#warn(`it has ${MAX_SOCKETS} connections open`);
      socket.resetAndDestroy();
      return;
    }
    this.#sockets.add(socket.setNoDelay().once("close", () => this.#sockets.delete(socket)));
    const carried = origin?.protocol === "https:" ? this.#tunnel(socket, origin) : this.#carry(socket, origin);
    carried.catch((error) => this.#refuse(socket, error));
  }

  /** Throws unless a gateway can be dialled. */
  async check(): Promise<void> {
    (await this.#reachGateway(false)).gateway.destroy();
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }

  async #carry(socket: Socket, origin: URL | undefined): Promise<void> {
    const line = await firstLineOf(socket);
    if (line === undefined) return void socket.destroy();
    // gRPC with no TLS. Its streams have no line to add the token after, so it goes in a tunnel too.
    if (origin && line === HTTP2_PREFACE_LINE) {
      socket.unshift(Buffer.from(line));
      return this.#tunnel(socket, origin);
    }
    if (!REQUEST_LINE.test(line))
      throw new PcxError("invalid", "the relay is an HTTP/1.1 proxy, and was sent something else");
    const gateway = await this.#begin(origin ? line.replace(" /", () => ` ${origin.origin}/`) : line);
    gateway.once("data", (head: Buffer) => {
      if (DENIAL.test(head.toString("latin1", 0, 4 * KiB))) this.denials++;
    });
    join(socket, gateway);
    join(gateway, socket);
  }

  async #tunnel(socket: Socket, origin: URL): Promise<void> {
    const authority = `${origin.hostname}:${portOf(origin)}`;
    const gateway = await this.#begin(`CONNECT ${authority} HTTP/1.1\r\n`);
    gateway.write(`Host: ${authority}\r\n\r\n`);
    let line = await firstLineOf(gateway);
    const isOpen = line?.startsWith("HTTP/1.1 200 ");
    while (isOpen && line !== undefined && line !== "\r\n") line = await firstLineOf(gateway, /^/);
    if (!isOpen || line === undefined) {
      gateway.destroy();
      return void socket.destroy();
    }
    join(socket, gateway);
    join(gateway, socket);
  }

  /** Sends a gateway the request line and the token. The rest of the head must follow. */
  async #begin(line: string): Promise<Socket> {
    const { gateway, pass } = await this.#reachGateway(false).catch(() => this.#reachGateway(true));
    gateway.write(`${line}Proxy-Authorization: ${RELAY_TOKEN_SCHEME}${pass}\r\nConnection: close\r\n`, "latin1");
    return gateway;
  }

  async #reachGateway(renew: boolean): Promise<{ gateway: Socket; pass: string }> {
    const { pass, gateways } = await this.#source.current(renew);
    const rank = ({ url }: GatewayAddress): number => (url === this.#lastReached ? 0 : 1);
    const failures: string[] = [];
    for (const address of gateways.toSorted((one, other) => rank(one) - rank(other))) {
      try {
        const gateway = await dial(address);
        this.#lastReached = address.url;
        return { gateway, pass };
      } catch (error) {
        failures.push(`${address.url}: ${messageOf(error)}`);
      }
    }
    const why = failures.join("; ") || "none listens on an address that it could reach";
    throw new PcxError("unavailable", `${this.#source.name} reaches no gateway (${why})`);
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

/** Leaves the rest unread. Past the limit, or on a wrong `start`, it gives what it has; undefined if the peer hung up. */
function firstLineOf(socket: Socket, start = /^[A-Z]/): Promise<string | undefined> {
  return new Promise((resolve) => {
    let line = "";
    const onGone = (): void => resolve(undefined);
    const onData = (chunk: Buffer): void => {
      const length = chunk.indexOf("\n") + 1 || chunk.length;
      line += chunk.toString("latin1", 0, length);
      if (start.test(line) && chunk[length - 1] !== 10 && line.length <= MAX_LINE_BYTES) return;
      socket.pause().off("data", onData).off("end", onGone).off("close", onGone).unshift(chunk.subarray(length));
      resolve(line);
    };
    if (socket.destroyed || socket.readableEnded) onGone();
    else socket.on("data", onData).once("end", onGone).once("close", onGone).resume();
  });
}

/** Where a host has said which certificate the gateway shows, no authority needs to be configured. */
async function dial({ url, fingerprint }: GatewayAddress): Promise<Socket> {
  const address = new URL(url);
  const isTls = address.protocol === "https:";
  const to = { host: withoutBrackets(address.hostname), port: portOf(address), allowHalfOpen: true };
  const trust = { rejectUnauthorized: !fingerprint, servername: isIP(to.host) ? undefined : to.host };
  const socket = (isTls ? connectTls({ ...to, ...trust }) : connect(to)).on("error", () => {});
  const signal = AbortSignal.timeout(DIAL_TIMEOUT_MS);
  try {
    await once(socket, isTls ? "secureConnect" : "connect", { signal });
    if (fingerprint && socket instanceof TLSSocket && socket.getPeerCertificate().fingerprint256 !== fingerprint)
      throw new Error("it shows another certificate than the gateway's");
    return socket.setNoDelay();
  } catch (error) {
    socket.destroy();
    throw signal.aborted ? new Error(`no answer within ${DIAL_TIMEOUT_MS / SECOND} s`) : error;
  }
}

function join(from: Socket, to: Socket): void {
  if (from.destroyed) to.destroy();
  else from.once("close", (failed) => (failed ? to.destroy() : to.destroySoon())).pipe(to);
}
