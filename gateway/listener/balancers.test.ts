import { isIP } from "node:net";
import { setImmediate as nextTurn } from "node:timers/promises";
import fc from "fast-check";
import { pino } from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import { MAX_HOPS, TrustedProxies } from "../../access/trusted-proxies.ts";
import { CheckedSettings } from "../../config-file/checked-settings.ts";
import { HEADER_TIMEOUT_MS, MAX_HEADER_BYTES, parseProxyHeader } from "../../platform/proxy-protocol.ts";
import { check } from "../../proto/validation.ts";
import { damaged, textFrom } from "../../testkit/fuzz.ts";
import { until } from "../../testkit/gateway.ts";
import { sendRaw } from "../../testkit/http.ts";
import { answerOn, connectHttp2 } from "../../testkit/http2.ts";
import { answer, startListener } from "../../testkit/listener.ts";
import { CLOSE_BEFORE_EXPIRY_MS } from "../pipeline/intercept.ts";
import { Peer } from "./peer.ts";

const TRUSTED = { trustedProxies: ["127.0.0.1", "10.0.0.0/8"], proxyProtocol: true };
const V1 = "PROXY TCP4 203.0.113.7 10.0.0.1 50000 7400\r\n";
const IPV4 = "cb0071070a000001c3501ce8";
const IPV6 = `20010db8${"0".repeat(22)}07${"0".repeat(32)}c3501ce8`;
const proxies = new TrustedProxies(TRUSTED, pino({ enabled: false }));

function v2(commandAndFamily, rest = "") {
  const length = (rest.length / 2).toString(16).padStart(4, "0");
  return Buffer.from(`0d0a0d0a000d0a515549540a${commandAndFamily}${length}${rest}`, "hex").toString("latin1");
}
const request = (...headers) => ["GET / HTTP/1.1", "Host: pcx", "Connection: close", ...headers, "\r\n"].join("\r\n");
const startEcho = (settings = TRUSTED) =>
  startListener((asked, downstream) => answer(downstream, `${asked.client} ${asked.origin()}`), undefined, settings);
const bodyOf = async (client) => (await client.closed).split("\r\n\r\n")[1];

test.for([
  ["version 1", V1, "203.0.113.7 http://pcx"],
  ["version 1 for IPv6", "PROXY TCP6 2001:db8::7 ::1 50000 7400\r\n", "2001:db8::7 http://pcx"],
  ["version 1 with no address", "PROXY UNKNOWN\r\n", "127.0.0.1 http://pcx"],
  ["version 2", v2("2111", IPV4), "203.0.113.7 http://pcx"],
  ["version 2 for IPv6", v2("2121", IPV6), "2001:db8::7 http://pcx"],
  [
    "version 2 with a vendor's field and TLS",
    v2("2111", `${IPV4}ea000201ff2000050100000000`),
    "203.0.113.7 https://pcx",
  ],
  ["version 1 for IPv4 in IPv6", "PROXY TCP6 ::ffff:203.0.113.7 ::1 50000 7400\r\n", "203.0.113.7 http://pcx"],
  [
    "version 2 for IPv4 in IPv6",
    v2("2121", `${"0".repeat(20)}ffffcb007107${IPV6.slice(32)}`),
    "203.0.113.7 http://pcx",
  ],
  ["version 2 for a health check", v2("2000"), "127.0.0.1 http://pcx"],
])("%s gives the client, whether it comes whole or byte by byte", async ([, header, seen]) => {
  const { url } = await startEcho();
  expect(await bodyOf(sendRaw(url, header + request()))).toBe(seen);
  const slow = sendRaw(url, "");
  slow.socket.setNoDelay();
  for (const byte of header + request()) await nextTurn(slow.socket.write(byte, "latin1"));
  expect(await bodyOf(slow)).toBe(seen);
});

test.for([
  ["a name for an address", "PROXY TCP4 example.org 10.0.0.1 1 2\r\n"],
  ["the wrong family", "PROXY TCP6 203.0.113.7 10.0.0.1 1 2\r\n"],
  ["a line with no end", `PROXY UNKNOWN ${"x".repeat(100)}`],
  ["version 3", v2("3111", IPV4)],
  ["too few bytes for its addresses", v2("2121", IPV4)],
])("a header with %s closes the socket unanswered", async ([, header]) => {
  const { url, sockets } = await startEcho();
  expect(await sendRaw(url, header + request()).closed).toBe("");
  await until(() => sockets.open === 0);
});

test("a damaged header is refused or names an address, and is read the same wherever its bytes are split", () => {
  const sound = [V1, v2("2111", `${IPV4}ea000201ff2000050100000000`), v2("2121", IPV6)];
  const pieces = ["\0", "\x01", "\x20", "\x21", "\xff", "\r\n", "1", ".", ":", "%"];
  function verdictOn(bytes) {
    try {
      return parseProxyHeader(bytes);
    } catch (error) {
      // A RangeError would be a read past the end.
      expect(error.name).toBe("Error");
      return "refused";
    }
  }
  const property = fc.property(fc.oneof(...sound.map((header) => damaged(header, pieces))), (header) => {
    const bytes = Buffer.from(header + request(), "latin1");
    const whole = verdictOn(bytes);
    if (whole?.client) expect(isIP(whole.client)).not.toBe(0);
    for (let end = 1; end < bytes.length; end += 5) expect(verdictOn(bytes.subarray(0, end)) ?? whole).toEqual(whole);
  });
  fc.assert(property, { numRuns: 300 });
});

test("a header is bounded in size and in time", async () => {
  const ofSize = (bytes) => Buffer.from(v2("2111", IPV4.padEnd(2 * (bytes - 16), "0")), "latin1");
  expect(parseProxyHeader(ofSize(MAX_HEADER_BYTES))).toMatchObject({ client: "203.0.113.7" });
  expect(() => parseProxyHeader(ofSize(MAX_HEADER_BYTES + 1).subarray(0, 16))).toThrow("over");

  const { url, sockets } = await startEcho();
  vi.useFakeTimers({ toFake: ["setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const [silent, slow] = [sendRaw(url, "PROXY TCP4"), sendRaw(url, "PROXY TCP4")];
  while (sockets.open < 2) await nextTurn();
  vi.advanceTimersByTime(HEADER_TIMEOUT_MS - 1);
  slow.socket.write(V1.slice("PROXY TCP4".length) + request());
  expect(await bodyOf(slow)).toBe("203.0.113.7 http://pcx");
  vi.advanceTimersByTime(1);
  expect(await silent.closed).toBe("");
});

test("a trusted proxy that sends no header gets only its probes answered, unless the header is optional", async () => {
  const [strict, lenient] = await Promise.all([TRUSTED, { ...TRUSTED, proxyProtocol: "optional" }].map(startEcho));
  const forwarded = request("X-Forwarded-For: 198.51.100.9");
  expect(await sendRaw(strict.url, forwarded).closed).toMatch(/^HTTP\/1.1 400.*no PROXY header/s);
  const overHttp2 = await answerOn(connectHttp2(strict.url).request({ ":path": "/" }));
  expect(overHttp2).toMatchObject({ status: 400 });
  expect(await sendRaw(strict.url, forwarded.replace("/", "/readyz")).closed).toMatch(/^HTTP\/1.1 200/);
  expect(await bodyOf(sendRaw(lenient.url, forwarded))).toBe("198.51.100.9 http://pcx");
  expect(await bodyOf(sendRaw(lenient.url, V1 + forwarded))).toBe("203.0.113.7 http://pcx");
});

test("nobody but a trusted proxy is believed", async () => {
  const forwarded = request("X-Forwarded-For: 198.51.100.9", "X-Forwarded-Proto: https");
  const [trusting, wary, plain] = await Promise.all(
    [TRUSTED, { ...TRUSTED, trustedProxies: ["10.0.0.0/8"] }, { ...TRUSTED, proxyProtocol: false }].map(startEcho),
  );
  expect(await bodyOf(sendRaw(plain.url, forwarded))).toBe("198.51.100.9 https://pcx");
  expect(await bodyOf(sendRaw(wary.url, forwarded))).toBe("127.0.0.1 http://pcx");
  for (const { url } of [wary, plain]) expect(await sendRaw(url, V1 + request()).closed).toMatch(/^HTTP\/1.1 400/);
  // A balancer that passes bytes on passes the client's own headers too.
  expect(await bodyOf(sendRaw(trusting.url, V1 + forwarded))).toBe("203.0.113.7 http://pcx");
  expect(await bodyOf(sendRaw(trusting.url, `PROXY UNKNOWN\r\n${forwarded}`))).toBe("127.0.0.1 http://pcx");
  expect(await bodyOf(sendRaw(trusting.url, V1.replace("203.0.113.7", "10.0.0.2") + forwarded))).toBe(
    "198.51.100.9 https://pcx",
  );
  expect(await sendRaw(trusting.url, V1 + V1 + request()).closed).toMatch(/^HTTP\/1.1 400/);
});

test.for([
  ["1.1.1.1, 203.0.113.7", "http, https", "203.0.113.7", "https"],
  ["1.1.1.1, 203.0.113.7, 10.0.0.2", "HTTPS, http", "203.0.113.7", "https"],
  ["203.0.113.7:50000,::ffff:10.0.0.2", "https", "203.0.113.7", "https"],
  ["[2001:DB8::7]:50000", "", "2001:db8::7", "http"],
  ["203.0.113.7, unknown, 10.0.0.2", "javascript", "10.0.0.2", "http"],
  [`203.0.113.7${", 10.0.0.2".repeat(MAX_HOPS - 1)}`, "", "203.0.113.7", "http"],
  [`203.0.113.7${", 10.0.0.2".repeat(MAX_HOPS)}`, "", "10.0.0.2", "http"],
  ["", "https", "127.0.0.1", "https"],
])("X-Forwarded-For %j is read from its end, past the trusted proxies", ([list, schemes, address, scheme]) => {
  expect(proxies.behind({ address: "127.0.0.1", scheme: "http" }, list, schemes)).toEqual({ address, scheme });
});

test("nothing that a client writes in X-Forwarded-For changes the address that a trusted proxy adds", () => {
  const invented = textFrom(["10.0.0.9", "::1", "[", "]", ":80", ",", " ", '"', "%", "unknown"], 40);
  const property = fc.property(invented, fc.nat(MAX_HOPS - 1), (text, hops) => {
    const list = `${text}, 203.0.113.7${", 10.0.0.2".repeat(hops)}`;
    expect(proxies.behind({ address: "127.0.0.1", scheme: "http" }, list).address).toBe("203.0.113.7");
  });
  fc.assert(property);
});

test("a certificate proves nothing of forwarded requests, and its socket drains before it expires", () => {
  const client = { address: "10.0.0.2", scheme: "https" };
  const lasting = (ms) => ({ names: ["lb.test"], expiresAt: Date.now() + ms });
  const certificate = lasting(2 * CLOSE_BEFORE_EXPIRY_MS);
  const forwarded = ["X-Forwarded-For", "203.0.113.7"];
  expect(new Peer(client, { proxies, certificate }).certificateFor(forwarded)).toBeUndefined();
  expect(new Peer(client, { proxies, certificate }).certificateFor([])).toBe(certificate);
  expect(new Peer(client, { certificate }).certificateFor(forwarded)).toBe(certificate);
  expect(new Peer(client, { certificate }).isDraining).toBe(false);
  expect(new Peer(client, { certificate: lasting(CLOSE_BEFORE_EXPIRY_MS) }).isDraining).toBe(true);
});

test("settings that could not mean what they say are refused", () => {
  const messageFor = (settings) => check(CheckedSettings, settings).errors?.[0].message;
  expect(messageFor({ ...TRUSTED, denyRanges: ["10.20.0.0/16"] })).toBeUndefined();
  expect(messageFor({ proxyProtocol: true })).toContain("only from trustedProxies");
  expect(messageFor({ denyRanges: ["10.20.3.4/16"] })).toContain("bits set past /16");
});
