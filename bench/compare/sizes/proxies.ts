/** The inputs of intercepted tunnels, and of load balancers in front of a gateway. */
import { once } from "node:events";
import { connect, type Socket } from "node:net";
import { text } from "node:stream/consumers";
import { connect as connectTls, createSecureContext } from "node:tls";
import { HEADERS } from "../../pcx.ts";
import { expectSame, type Input, type Subject, times } from "./input.ts";
import { configure, eachOf, expectStatus } from "./jobs.ts";

const REQUESTS = 200;
const PATH = "/c/api/orders/1";
const OK = "HTTP/1.1 200";
const BALANCERS = { trustedProxies: ["127.0.0.1/32", "10.0.0.0/8"] };
/** Version 2, for TCP over IPv4. */
const PROXY_START = Buffer.from("\r\n\r\n\0\r\nQUIT\n\x21\x11");
const [LENGTH_BYTES, ADDRESS_BYTES] = [2, 12];
/** A field of the type NOOP, with no value: the most fields that fit a header. */
const EMPTY_FIELD = Buffer.of(4, 0, 0);

function addressIn(firstBytes: string, at: number): string {
  return `${firstBytes}.${at >> 8}.${at & 0xff}`;
}

function send({ gateway }: Subject, bytes: string | Buffer): Socket {
  const socket = connect(Number(new URL(gateway).port), "127.0.0.1");
  socket.write(bytes);
  return socket;
}

function proxyHeader(client: number, bytes: number): Buffer {
  const rest = Buffer.alloc(bytes - PROXY_START.length).fill(EMPTY_FIELD, LENGTH_BYTES + ADDRESS_BYTES);
  rest.writeUInt16BE(rest.length - LENGTH_BYTES);
  rest.set(addressIn("198.18", client).split(".").map(Number), LENGTH_BYTES);
  return Buffer.concat([PROXY_START, rest]);
}

/** Each socket names another client. One whose header was not read would be refused. */
function proxiedSockets(shapeOf: (size: number) => { count: number; bytes: number }): Input["prepare"] {
  const request = `GET ${PATH} HTTP/1.1\r\nHost: pcx\r\nAuthorization: ${HEADERS.authorization}\r\nConnection: close\r\n\r\n`;
  return (subject, size) => {
    const { count, bytes } = shapeOf(size);
    const openings = times(count, (at) => Buffer.concat([proxyHeader(at, bytes), Buffer.from(request)]));
    return () =>
      eachOf(openings, async (opening) => expectSame((await text(send(subject, opening))).slice(0, OK.length), OK));
  };
}

export const PROXIES: readonly Input[] = [
  {
    title: "Intercepted hosts, each with a new certificate",
    usual: 100,
    unit: "hosts",
    // Each host is an address, and its tunnel ends after the handshake, so pcx looks up and dials nothing.
    async prepare(subject, size) {
      const hosts = times(size, (at) => addressIn("127.1", at));
      const connections = Object.fromEntries(hosts.map((host, at) => [`api-${at}`, { url: `https://${host}` }]));
      await configure(subject, `hosts-${size}`, { connections: ["*"] }, { connections });
      await subject.owner.ca.get();
      const certificates = new Set<string>();
      return async (round) => {
        // This empties the gateway's cache of certificates.
        await subject.owner.ca.rotate();
        const secureContext = createSecureContext({ ca: (await subject.owner.ca.get()).certificate });
        await eachOf(hosts, async (host) => {
          const fields = `Host: ${host}:443\r\nProxy-Authorization: ${HEADERS.authorization}`;
          const socket = send(subject, `CONNECT ${host}:443 HTTP/1.1\r\n${fields}\r\n\r\n`);
          expectSame(`${await once(socket, "data")}`.slice(0, OK.length), OK);
          const secure = connectTls({ socket, host, secureContext });
          await once(secure, "secureConnect");
          certificates.add(secure.getPeerCertificate().fingerprint256);
          await once(secure.resume().end(), "close");
        });
        expectSame(certificates.size, (round + 1) * size);
      };
    },
  },
  {
    title: "Clients that PROXY headers name",
    usual: REQUESTS,
    unit: "sockets",
    settings: { ...BALANCERS, proxyProtocol: true },
    prepare: proxiedSockets((size) => ({ count: size, bytes: 100 })),
  },
  {
    title: `A PROXY header of empty fields, ${REQUESTS} times`,
    usual: 400,
    unit: "bytes",
    settings: { ...BALANCERS, proxyProtocol: true },
    prepare: proxiedSockets((size) => ({ count: REQUESTS, bytes: size })),
  },
  {
    title: `An \`X-Forwarded-For\` of trusted proxies, ${REQUESTS} times`,
    usual: 200,
    unit: "addresses",
    settings: BALANCERS,
    prepare({ gateway }, size) {
      const headers = { ...HEADERS, "x-forwarded-for": times(size, (at) => addressIn("10.0", at)).join(", ") };
      const urls = times(REQUESTS, () => gateway + PATH);
      return () => eachOf(urls, (url) => expectStatus(url, { headers }, 200));
    },
  },
];
