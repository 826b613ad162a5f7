import { once } from "node:events";
import http from "node:http";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../access/keyring.ts";
import { sealPass } from "../access/passes.ts";
import { createGuard } from "../netguard/guard.ts";
import { parseRange } from "../netguard/ranges.ts";
import { HOUR, MINUTE, MiB, SECOND } from "../proto/units.ts";
import { rawHead } from "../testkit/gateway.ts";
import { sendRaw } from "../testkit/http.ts";
import { many, stopClock, text } from "../testkit/limits.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startRawUpstream } from "../testkit/upstream.ts";
import { TokenEndpoint } from "./credentials/token-endpoint.ts";
import { LimiterRegistry } from "./limits/registry.ts";
import { Listener } from "./listener/listener.ts";
import { Sessions } from "./mail/sessions.ts";
import { listModels } from "./models/unified/listing.ts";
import { WholeBodies } from "./models/whole-bodies.ts";
import { readWhole } from "./pipeline/body-buffer.ts";
import { CollectedReply } from "./pipeline/collected-reply.ts";
import { loggedPath } from "./pipeline/headers.ts";
import { Exchanges } from "./pipeline/open-requests.ts";
import { Passes } from "./policy/relay-tokens.ts";
import { answerForRegistry } from "./rpc/registries/downloads.ts";
import { ToolTraffic } from "./rpc/tool-traffic.ts";
import { Pools } from "./upstream/pool.ts";

/** Sent again and again, so that filling a bound takes no memory. */
const BLOCK = Buffer.alloc(32 * MiB);

/** As much of an exchange as reading a body needs. It ends with the test, or when told to. */
function openExchange() {
  const listeners = [];
  const exchange = {
    finished: false,
    onFinish: (listener) => listeners.push(listener),
    expectProgress() {},
    progress() {},
    fail(fault) {
      Object.assign(exchange, { finished: true, fault });
      for (const listener of listeners.splice(0)) listener();
    },
  };
  onTestFinished(() => exchange.fail());
  return exchange;
}

async function stalledAfter(chunk: Buffer, read) {
  const body = new PassThrough();
  const exchange = openExchange();
  read(exchange, body);
  if (!body.write(chunk)) await once(body, "drain");
  await new Promise(setImmediate);
  return exchange;
}

const bodies = new WholeBodies();

test.for([
  [
    256,
    "bodies to sign",
    (exchange, body) => readWhole(exchange, { timeouts: {} }, body, BLOCK.length).catch(exchange.fail),
  ],
  [1024, "model requests", (exchange, body) => bodies.read(exchange, body, 60_000, () => {})],
])("a gateway holds %i MB of %s, and has room again when one ends", async ([megabytes, , read]) => {
  const open = await Promise.all(many(megabytes / 32, () => stalledAfter(BLOCK, read)));
  expect(open.filter(({ finished }) => finished)).toEqual([]);
  expect((await stalledAfter(Buffer.of(1), read)).fault).toMatchObject({ code: "overloaded" });
  open[0].fail();
  expect((await stalledAfter(Buffer.of(1), read)).finished).toBe(false);
});

test("a gateway tracks 200,000 limits, and past that serves only those that it has", () => {
  const limiters = new LimiterRegistry({ claim() {} });
  onTestFinished(() => limiters.close());
  const use = (at) => limiters.for([{ key: `${at}`, holder: "", perSecond: 1, concurrency: 1, queueMs: 0 }]);
  for (let at = 0; at < 200_000; at++) use(at);
  expect(() => use(200_000)).toThrow("tracking 200000 limits");
  expect(use(0)).toHaveLength(1);
});

test.for([
  [1024, "one pool", () => "a"],
  [10_000, "all pools", (at) => `${at}`],
])("%i idle sockets are kept in %s, and the next is closed", async ([most, , poolKeyOf]) => {
  const pools = new Pools();
  const closed = [];
  for (let at = 0; at <= most; at++)
    pools.giveBack({ poolKey: poolKeyOf(at), worthKeeping: true, destroy: () => closed.push(at) });
  await Promise.resolve();
  expect(closed).toEqual([most]);
});

test("a record's path is cut after 2,048 characters", () => {
  expect([loggedPath(text(2048)), loggedPath(text(2049))]).toEqual([text(2048), text(2048)]);
});

/** `lowered` replaces limits that Node enforces, and `stated` is what they were. A request for /hold gets no reply. */
async function startListener(lowered = {}) {
  const created = vi.spyOn(http, "createServer");
  const listener = new Listener({
    proxy: { namesConnection: () => false, handle() {} },
    metrics: { countUnidentified() {} },
    maxWaitMs: () => 500,
  });
  const server = created.mock.results[0].value;
  created.mockRestore();
  const stated = Object.fromEntries(Object.keys(lowered).map((key) => [key, server[key]]));
  Object.assign(server, lowered);
  const { port } = await listener.listen({ host: "127.0.0.1", port: 0 });
  onTestFinished(() => void server.close());
  const send = (bytes) => sendRaw(`http://127.0.0.1:${port}`, bytes);
  /** Gives the listener's end of the socket too. */
  async function request(path) {
    const client = send(rawHead(`GET ${path}`));
    const [[{ socket }]] = await Promise.all([
      once(server, "request"),
      path === "/hold" || once(client.socket, "data"),
    ]);
    return { ...client, accepted: socket };
  }
  return { stated, send, request };
}

test("the listener takes 100,000 sockets, and closes the next", async () => {
  const { stated, send, request } = await startListener({ maxConnections: 1 });
  expect(stated).toEqual({ maxConnections: 100_000 });
  expect((await request("/healthz")).received()).toMatch(/^HTTP\/1.1 200/);
  expect(await send(rawHead("GET /healthz")).closed).toBe("");
});

test("headers have 30 s to arrive, and a request whose headers came may take longer", async () => {
  const { stated, send, request } = await startListener({ headersTimeout: 200, connectionsCheckingInterval: 20 });
  expect(stated.headersTimeout).toBe(30 * SECOND);
  const whole = await request("/hold");
  expect(await send("GET /healthz HTTP/1.1\r\n").closed).toMatch(/^HTTP\/1.1 400 .*"code":"invalid"/s);
  expect([whole.accepted.destroyed, whole.received()]).toEqual([false, ""]);
});

test("a caller's socket is closed after 10 to 21 min of idleness, but not while it waits for a reply", async () => {
  stopClock();
  const { request } = await startListener();
  const [early, waiting] = [await request("/healthz"), await request("/hold")];
  vi.advanceTimersByTime(10 * MINUTE);
  const late = await request("/healthz");
  const closed = () => [early, late, waiting].map(({ accepted }) => accepted.destroyed);
  vi.advanceTimersByTime(10 * MINUTE);
  expect(closed()).toEqual([false, false, false]);
  vi.advanceTimersByTime(MINUTE);
  expect(closed()).toEqual([true, true, false]);
});

/** Gives a function that sends one request through the pools, and gives the socket that carried it. */
async function startPooling(header = "") {
  const { port, url } = await startRawUpstream((socket) =>
    socket.on("data", () => socket.write(`HTTP/1.1 204 OK\r\n${header}\r\n`)),
  );
  const guard = createGuard({});
  const dialled = vi.spyOn(guard, "dial");
  const pools = new Pools(guard);
  onTestFinished(() => {
    pools.close();
    guard.close();
  });
  const destination = { origin: url, host: "127.0.0.1", port, granted: [parseRange("127.0.0.1/32")], poolKey: "a" };
  stopClock();
  return async () => {
    const lane = pools.take(destination);
    await new Promise((onResponseEnd, reject) => {
      const handler = {
        onRequestStart() {},
        onResponseStart() {},
        onResponseEnd,
        onResponseError: (_, error) => reject(error),
      };
      lane.dispatch({ method: "GET", path: "/" }, handler, 10 * SECOND);
    });
    pools.giveBack(lane);
    await new Promise(setImmediate);
    return dialled.mock.results.at(-1).value;
  };
}

test("an idle upstream socket is closed after 15 s", async () => {
  const socket = await (await startPooling())();
  vi.advanceTimersByTime(15 * SECOND - 1);
  expect(socket.destroyed).toBe(false);
  vi.advanceTimersByTime(1);
  expect(socket.destroyed).toBe(true);
});

test("an upstream may name a longer idle time, but its socket takes nothing new after 5 min", async () => {
  const request = await startPooling("Keep-Alive: timeout=3600\r\n");
  const first = await request();
  vi.advanceTimersByTime(5 * MINUTE - 1);
  expect(await request()).toBe(first);
  vi.advanceTimersByTime(1);
  expect(await request()).not.toBe(first);
  expect(first.destroyed).toBe(true);
});

test.for([
  ["in use", 0],
  ["idle", 10 * SECOND],
])("a mail session that passes 5 min of age while %s takes nothing new", ([, idleMs]) => {
  stopClock();
  function fateAt(ageMs) {
    const [sessions, connection] = [new Sessions(), {}];
    const session = { isOpen: true, openedAt: performance.now(), quit: vi.fn() };
    vi.advanceTimersByTime(ageMs - idleMs);
    sessions.giveBack(connection, session);
    vi.advanceTimersByTime(idleMs);
    return { reused: sessions.takeIdle(connection) === session, quits: session.quit.mock.calls.length };
  }
  expect(fateAt(5 * MINUTE)).toEqual({ reused: true, quits: 0 });
  expect(fateAt(5 * MINUTE + 1)).toEqual({ reused: false, quits: 1 });
});

const newExchanges = () => new Exchanges("g", { add() {} }, { count() {} }, { begin() {} });

function reply(exchange, body) {
  exchange.head({ status: 200, headers: [] });
  exchange.write(body);
  exchange.end([]);
}

/** Stands in for the way out, to an upstream that gives this reply after a time. */
function replyingAfter(ms, json) {
  stopClock();
  return (exchange) => {
    setTimeout(() => reply(exchange, Buffer.from(JSON.stringify(json))), ms);
    vi.advanceTimersByTime(ms);
  };
}

function askForToken(ms) {
  const connection = { document: { name: "api" }, destination: {} };
  const grant = {
    request: () => ({ url: new URL("https://id.test/token"), headers: [], body: "", secrets: [] }),
    read: (fields) => fields,
  };
  const send = replyingAfter(ms, { token: "t" });
  return new TokenEndpoint({ exchanges: newExchanges(), send }, connection, grant).ask();
}

test("a token endpoint has 20 s", async () => {
  expect(await askForToken(20 * SECOND - 1)).toEqual({ token: "t" });
  await expect(askForToken(20 * SECOND + 1)).rejects.toMatchObject({ fault: { code: "timeout" } });
});

async function listFromProviderAfter(ms) {
  const provider = { name: "ai", provider: "openai" };
  const connection = { basePath: "", credential: { headers: [] } };
  const outbound = {
    admit: (_, __, proceed) => proceed({ connection }),
    send: replyingAfter(ms, { data: [{ id: "small" }] }),
  };
  const documents = { list: (kind) => (kind === "connection" ? [provider] : []), get: () => provider };
  const [exchanges, collected] = [newExchanges(), new CollectedReply()];
  collected.exchange = exchanges.begin({}, collected);
  const visit = { exchange: collected.exchange, sender: { has: () => true, toConnection() {} }, headers: [] };
  await listModels({ documents, exchanges, outbound, policy: { connections: { isDisabled: () => false } } }, visit);
  return JSON.parse((await collected.outcome).reply.body);
}

test("a provider has 10 s to list its models, and is then named in the errors", async () => {
  expect(await listFromProviderAfter(10 * SECOND - 1)).toEqual({
    object: "list",
    data: [expect.objectContaining({ id: "ai/small" })],
  });
  expect(await listFromProviderAfter(10 * SECOND + 1)).toMatchObject({
    data: [],
    errors: ["ai: it gave no list in 10000 ms"],
  });
});

function download(bytes) {
  const permit = { allow: true, destination: { host: "npm.test", port: 443 } };
  const traffic = new ToolTraffic({
    policy: { barToCaller() {}, senderOfCall: () => ({ toHost: () => permit }) },
    outbound: {
      admit: (_, decision, proceed) => proceed(decision),
      send: (exchange) => reply(exchange, Buffer.alloc(bytes)),
    },
    exchanges: newExchanges(),
    hindrance() {},
  });
  const documents = { get: () => ({ registries: { npm: "https://npm.test" } }) };
  const question = { op: "download", registry: "npm", url: "a.tgz", headers: {} };
  return answerForRegistry(question, { documents, traffic, signal: new AbortController().signal });
}

test("an archive of 63 MB is downloaded and fits in a message, and a larger one is refused", async () => {
  const { length } = await download(63 * MiB);
  expect([length > 63 * MiB, length <= 64 * MiB]).toEqual([true, true]);
  await expect(download(63 * MiB + 1)).rejects.toMatchObject({ code: "too_large" });
});

test("10,000 passes are kept, and one that was forgotten is opened again", () => {
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const [keyring, documents] = [new Keyring(keyFile), { get() {} }];
  const passes = new Passes(keyring, documents);
  const sealed = many(10_001, (at) =>
    sealPass({ workspace: "w", name: `m${at}`, expiresAt: Date.now() + HOUR }, keyring, documents),
  );
  const [first, second] = sealed.map((pass) => passes.identify(pass));
  expect(passes.identify(sealed[1])).toBe(second);
  expect(passes.identify(sealed[0])).not.toBe(first);
  expect(passes.identify(sealed[0])).toEqual({ ...first, module: "m0" });
});
