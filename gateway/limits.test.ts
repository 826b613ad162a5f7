import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../access/keyring.ts";
import { sealRelayToken } from "../access/relay-token.ts";
import { GiB, HOUR, MINUTE, MiB, SECOND } from "../proto/units.ts";
import { many, stopClock, testLimits, text } from "../testkit/limits.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { TokenEndpoint } from "./credentials/token-endpoint.ts";
import { LimiterRegistry } from "./limits/registry.ts";
import { SmtpSessions } from "./mail/sessions.ts";
import { codingsOf } from "./masking/codings.ts";
import { listModels } from "./models/unified/listing.ts";
import { BodyBudget } from "./pipeline/body-buffer.ts";
import { Fetcher, inbound } from "./pipeline/fetch.ts";
import { OpenRequests } from "./pipeline/open-requests.ts";
import { RelayTokens } from "./policy/relay-tokens.ts";
import { answerForRegistry } from "./rpc/registries/downloads.ts";
import { ToolTraffic } from "./rpc/tool-traffic.ts";
import { loggedPath, TrafficLog } from "./telemetry/records.ts";

test("a gateway tracks 200,000 limits, and past that serves only those that it has", () => {
  const limiters = new LimiterRegistry({ claim() {} });
  onTestFinished(() => limiters.close());
  const use = (at) => limiters.for([{ key: `${at}`, holder: "", perSecond: 1, concurrency: 1, queueMs: 0 }]);
  for (let at = 0; at < 200_000; at++) use(at);
  expect(() => use(200_000)).toThrow("tracking 200000 limits");
  expect(use(0)).toHaveLength(1);
});

test("a record's path is cut after 2,048 characters", () => {
  expect([loggedPath(text(2048)), loggedPath(text(2049))]).toEqual([text(2048), text(2048)]);
});

testLimits([["a reply's content codings", 5, (n) => codingsOf(many(n, () => "gzip").join()), "more than 5 times"]]);

test.for([
  ["in use", 0],
  ["idle", 10 * SECOND],
])("a mail session that passes 5 min of age while %s takes nothing new", ([, idleMs]) => {
  stopClock();
  function fateAt(ageMs) {
    const [sessions, connection] = [new SmtpSessions(), {}];
    const session = { isOpen: true, openedAt: performance.now(), quit: vi.fn() };
    vi.advanceTimersByTime(ageMs - idleMs);
    sessions.giveBack(connection, session);
    vi.advanceTimersByTime(idleMs);
    return { reused: sessions.takeIdle(connection) === session, quits: session.quit.mock.calls.length };
  }
  expect(fateAt(5 * MINUTE)).toEqual({ reused: true, quits: 0 });
  expect(fateAt(5 * MINUTE + 1)).toEqual({ reused: false, quits: 1 });
});

const requests = new OpenRequests(new TrafficLog("g", { add() {} }, { count() {} }), { begin() {} });
const policy = { internalPrincipal: () => ({}), principalOfCall: () => ({}), connections: { isDisabled: () => false } };

/** `run` stands in for the pipeline's stages. */
function fetcherWith(run) {
  return new Fetcher({ pipeline: { begin: requests.begin.bind(requests), run }, policy, bodies: new BodyBudget(GiB) });
}

function reply(context, body) {
  context.head({ status: 200, headers: [] });
  context.write(body);
  context.end([]);
}

/** Stands in for the way out, to an upstream that gives this reply after a time. */
function replyingAfter(ms, json) {
  stopClock();
  return (context) => {
    setTimeout(() => reply(context, Buffer.from(JSON.stringify(json))), ms);
    vi.advanceTimersByTime(ms);
  };
}

function askForToken(ms) {
  const connection = { document: { name: "api", limits: { timeout: "2s" } }, destination: {}, secret: {} };
  const grant = {
    request: () => ({ url: new URL("https://id.test/token"), headers: [], body: "", secrets: [] }),
    read: (fields) => fields,
  };
  const fetcher = fetcherWith(replyingAfter(ms, { token: "t" }));
  return new TokenEndpoint({ fetch: (request) => fetcher.fetchDirect(request) }, connection, grant).ask();
}

test("a token endpoint has 20 s, whatever its connection's timeout", async () => {
  expect(await askForToken(20 * SECOND - 1)).toEqual({ token: "t" });
  await expect(askForToken(20 * SECOND + 1)).rejects.toMatchObject({ fault: { code: "timeout" } });
});

async function listFromProviderAfter(ms) {
  const provider = { name: "ai", provider: "openai" };
  const fetcher = fetcherWith(replyingAfter(ms, { data: [{ id: "small" }] }));
  const documents = { list: (kind) => (kind === "connection" ? [provider] : []), get: () => provider };
  let body: Buffer;
  const downstream = { head() {}, write: (chunk) => (body = chunk), end() {} };
  const principal = { rules: { has: () => true } };
  const parent = requests.begin(inbound({ method: "GET", target: "/v1/models" }), downstream, { principal });
  await listModels(parent, { documents, policy, fetcher });
  return JSON.parse(body);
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
  const traffic = new ToolTraffic({ policy, fetcher: fetcherWith((context) => reply(context, Buffer.alloc(bytes))) });
  const documents = { get: () => ({ registries: { npm: "https://npm.test" } }) };
  const question = { op: "download", registry: "npm", url: "a.tgz", headers: {} };
  return answerForRegistry(question, { documents, traffic, signal: new AbortController().signal });
}

test("an archive of 63 MB is downloaded and fits in a message, and a larger one is refused", async () => {
  const { length } = await download(63 * MiB);
  expect([length > 63 * MiB, length <= 64 * MiB]).toEqual([true, true]);
  await expect(download(63 * MiB + 1)).rejects.toMatchObject({ code: "too_large" });
});

test("10,000 relay tokens are kept, and one that was forgotten is opened again", () => {
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  const [keyring, documents] = [new Keyring(keyFile), { get() {} }];
  const passes = new RelayTokens(keyring, documents);
  const sealed = many(10_001, (at) =>
    sealRelayToken({ workspace: "w", name: `m${at}`, expiresAt: Date.now() + HOUR }, keyring, documents),
  );
  const [first, second] = sealed.map((pass) => passes.identify(pass));
  expect(passes.identify(sealed[1])).toBe(second);
  expect(passes.identify(sealed[0])).not.toBe(first);
  expect(passes.identify(sealed[0])).toEqual({ ...first, module: "m0" });
});
