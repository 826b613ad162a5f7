/** The header by which a load balancer names a socket's real client: HAProxy's PROXY protocol, versions 1 and 2. */
import { isIP, type Socket } from "node:net";
import ipaddr from "ipaddr.js";

export const MAX_HEADER_BYTES = 4096;
export const HEADER_TIMEOUT_MS = 10_000;

const V1_SIGNATURE = Buffer.from("PROXY ");
const V1_MAX_BYTES = 107;
const V1_LINE = /^PROXY (?:UNKNOWN(?: .*)?|TCP([46]) (\S+) \S+ \d{1,5} \d{1,5})$/;

const V2_SIGNATURE = Buffer.from("\r\n\r\n\0\r\nQUIT\n");
const V2_FIXED_BYTES = 16;
const [V2_LOCAL, V2_PROXY] = [0x20, 0x21];
/** By the byte for family and transport: TCP over IPv4, and over IPv6. */
const V2_ADDRESS_BYTES: Readonly<Record<number, number>> = { 17: 4, 33: 16 };
const V2_PORT_BYTES = 2;
const [TYPE_SSL, CLIENT_SSL] = [0x20, 0x01];

export interface ProxyHeader {
  /** In bytes. It is 0 if the socket begins with something else. */
  readonly length: number;
  /** Left out where the balancer speaks for itself, as in a health check. */
  readonly client?: string;
  /** The client spoke TLS, which the balancer ended. */
  readonly usedTls?: boolean;
}

/** Undefined while more bytes are needed. It throws if the header is malformed. */
export function parseProxyHeader(bytes: Buffer): ProxyHeader | undefined {
  const begins = (signature: Buffer): boolean =>
    bytes.subarray(0, signature.length).equals(signature.subarray(0, bytes.length));
  if (begins(V1_SIGNATURE)) return parseV1(bytes);
  return begins(V2_SIGNATURE) ? parseV2(bytes) : { length: 0 };
}

function parseV1(bytes: Buffer): ProxyHeader | undefined {
  const end = bytes.subarray(0, V1_MAX_BYTES).indexOf("\r\n");
  if (end < 0 && bytes.length < V1_MAX_BYTES) return undefined;
  const [line, family, client] = V1_LINE.exec(bytes.toString("latin1", 0, Math.max(end, 0))) ?? [];
  if (!line || (client && isIP(client) !== Number(family))) throw new Error("it is not a line of version 1");
  return { length: end + 2, client: client && canonical(client) };
}

function parseV2(bytes: Buffer): ProxyHeader | undefined {
  if (bytes.length < V2_FIXED_BYTES) return undefined;
  const command = bytes.readUInt8(12);
  const size = V2_ADDRESS_BYTES[bytes.readUInt8(13)];
  const length = V2_FIXED_BYTES + bytes.readUInt16BE(14);
  if (command !== V2_LOCAL && command !== V2_PROXY) throw new Error("its version or command is unknown");
  if (length > MAX_HEADER_BYTES) throw new Error(`it is over ${MAX_HEADER_BYTES} bytes`);
  if (bytes.length < length) return undefined;
  if (command === V2_LOCAL || size === undefined) return { length };

  const fieldsAt = V2_FIXED_BYTES + 2 * (size + V2_PORT_BYTES);
  if (length < fieldsAt) throw new Error("it is too short for its addresses");
  const client = ipaddr.fromByteArray([...bytes.subarray(V2_FIXED_BYTES, V2_FIXED_BYTES + size)]).toString();
  return { length, client: canonical(client), usedTls: saysTls(bytes.subarray(fieldsAt, length)) };
}

/** A balancer that listens for both families names an IPv4 client as `::ffff:a.b.c.d`. */
function canonical(address: string): string {
  return ipaddr.process(address).toString();
}

/** Each field is a byte of type, two of length, and a value. */
function saysTls(fields: Buffer): boolean {
  for (let at = 0; at + 3 < fields.length; at += 3 + fields.readUInt16BE(at + 1))
    if (fields[at] === TYPE_SSL) return (fields.readUInt8(at + 3) & CLIENT_SSL) !== 0;
  return false;
}

/**
 * Takes the header off a new socket, and leaves the socket paused at the byte after it. Undefined if the socket closes
 * first. If the header is malformed or late, it closes the socket and rejects.
 */
export function readProxyHeader(socket: Socket): Promise<ProxyHeader | undefined> {
  return new Promise((resolve, reject) => {
    let bytes = Buffer.alloc(0);
    const timer = setTimeout(() => fail(new Error(`it took over ${HEADER_TIMEOUT_MS / 1000} s`)), HEADER_TIMEOUT_MS);
    const close = (): void => void socket.destroy();
    const onClose = (): void => finish(undefined);

    function onData(chunk: Buffer): void {
      bytes = Buffer.concat([bytes, chunk]);
      try {
        const header = parseProxyHeader(bytes);
        if (!header) return;
        finish(header);
        socket.unshift(bytes.subarray(header.length));
      } catch (error) {
        fail(error);
      }
    }
    function finish(header: ProxyHeader | undefined): void {
      clearTimeout(timer);
      socket.pause().off("data", onData).off("end", close).off("close", onClose);
      resolve(header);
    }
    function fail(error: unknown): void {
      reject(error);
      close();
    }
    socket.on("data", onData).on("end", close).on("error", close).on("close", onClose);
  });
}
