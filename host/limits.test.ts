import { once } from "node:events";
import { join } from "node:path";
import { PassThrough } from "node:stream";
import { expect, test, vi } from "vitest";
import { createKeyFile, Keyring } from "../access/keyring.ts";
import { encodeFramed } from "../mesh/format.ts";
import { PcxError } from "../proto/failure.ts";
import { KiB, MiB } from "../proto/units.ts";
import { pythonProbe } from "../testkit/custom-modules.ts";
import { many, testLimits, text } from "../testkit/limits.ts";
import { startEmbeddedMesh, startReplica } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { Conversation } from "./agents/conversation.ts";
import { AgentDefinitions } from "./agents/definitions.ts";
import { shortened } from "./agents/messages.ts";
import { ConversationStore } from "./agents/records.ts";
import { AgentService } from "./agents/service.ts";
import { WebhookBodies } from "./api/webhook-bodies.ts";
import { Calls } from "./core/calls/calls.ts";
import { Catalog } from "./core/catalog/catalog.ts";
import { addVersion, versionsOf } from "./core/catalog/custom-versions.ts";
import { Store } from "./core/store/store.ts";
import { textOfLock } from "./installer/dependencies/lock-file.ts";
import { parseMarker } from "./installer/dependencies/markers.ts";
import { Registries } from "./installer/dependencies/registries.ts";
import { openSubmission } from "./installer/package.ts";
import { sumUsage } from "./observability/usage/day-sums.ts";
import { admit } from "./sign-in/people.ts";
import { IdentityProvider } from "./sign-in/provider.ts";
import { Expression } from "./workflows/language/expression.ts";
import { TemplateReader } from "./workflows/language/template.ts";
import { RunContext } from "./workflows/runs/context.ts";
import { Journal } from "./workflows/runs/journal.ts";
import { ToolSteps } from "./workflows/runs/tool-steps.ts";
import { viewOfRun } from "./workflows/runs/view.ts";
import { WaitingSteps } from "./workflows/runs/waiting-steps.ts";
import { Library } from "./workflows/versions/library.ts";
import { addVersion as addWorkflow } from "./workflows/versions/versions.ts";

const BY = { author: "test", reason: "test" };
const workspace = "default";

async function startStore() {
  const mesh = await startEmbeddedMesh();
  const keyFile = join(scratchFolder(), "key");
  createKeyFile(keyFile);
  return new Store(mesh, await startReplica({ mesh }), new Keyring(keyFile));
}

/** A store that lacks one of `count` documents. */
async function storeShortOf(count, putOne) {
  const store = await startStore();
  await store.change(BY, (transaction) => {
    transaction.put("oidc", [], { issuer: "i", groups: { staff: [] } });
    for (let at = 1; at < count; at++) putOne(transaction, `n${at}`);
  });
  return store;
}

async function addPerson(count) {
  const store = await storeShortOf(count, (transaction, name) => transaction.put("person", [name], { subject: name }));
  await store.preview((transaction) => admit(transaction, { name: "new", subject: "new", groups: ["staff"] }, "i"));
}

function install(transaction, source) {
  const request = { workspace, kind: "module", subject: "new", asks: [], detail: source };
  return addVersion(transaction, { workspace, name: "new", source, installedBy: "test" }, request);
}

function putOfKind(kind) {
  return (transaction, name) => transaction.put(kind, [workspace, name], { workspace, name });
}

async function addModule(count) {
  await (await storeShortOf(count, putOfKind("custom-module"))).preview((transaction) => install(transaction, {}));
}

async function addAgent(count) {
  const store = await storeShortOf(count, putOfKind("agent"));
  const principal = { sender: { kind: "caller", name: "ci" }, rights: { agents: ["*"] } };
  await new AgentDefinitions(store).put({ workspace, author: "ci", principal }, "new", { model: "ai/small" });
}

async function changeAtOnce(count) {
  const store = await startStore();
  const outcomes = await Promise.allSettled(many(count, async () => store.change(BY, () => {})));
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
}

async function signInAtOnce(count) {
  const { requests } = await startEmbeddedMesh();
  const issuer = "https://id.test";
  const body = JSON.stringify({ issuer, authorization_endpoint: `${issuer}/in`, token_endpoint: `${issuer}/token` });
  const asked = [];
  await requests.serve({ tier: "gateway" }, async ({ body: question }) => {
    if (!Buffer.from(question).includes("/token"))
      return Buffer.from(JSON.stringify({ status: 200, type: "application/json", body }));
    await new Promise((resolve) => asked.push(resolve));
    return Buffer.from(JSON.stringify({ status: 400, type: "application/json", body: '{"error":"invalid_grant"}' }));
  });
  const provider = new IdentityProvider(requests);
  const oidc = { issuer, clientId: "pcx" };
  const { checks } = await provider.begin(oidc, "https://pcx.test/back");
  const back = new URL(`https://pcx.test/back?code=1&state=${checks.expectedState}`);
  const ends = many(count, () => provider.finish(oidc, back, checks).catch((error) => error));
  await expect.poll(() => asked.length).toBe(100);
  for (const answer of asked) answer();
  for (const error of await Promise.all(ends)) if (!error.message.includes("invalid_grant")) throw error;
}

/** Adds to a conversation that holds this many bytes. */
async function converse(bytes) {
  const records = new ConversationStore((await startEmbeddedMesh()).state);
  const conversation = new Conversation(records, { workspace, agent: "a", conversation: "c" });
  const piece = 256 * KiB;
  for (const size of [...Array(31).fill(piece), bytes - 31 * piece, 10])
    await conversation.add({ role: "user", text: text(size - 2) });
}

/** Keeps a small value that takes a run to this many bytes. */
async function fillRun(bytes) {
  const journal = new Journal((await startEmbeddedMesh()).state, "r");
  journal.bytes = bytes - 3;
  await new RunContext(journal, {}, {}).keep(123, "it");
}

async function sumRows(count) {
  const { state } = await startEmbeddedMesh();
  for (let from = 0; from < count; from += 10_000) {
    const row = (at) => [`w/${from + at}//c/m`, Array(9).fill(1)];
    const rows = Object.fromEntries(many(Math.min(10_000, count - from), row));
    await state.put("usage", `days/2026-01-01/${from}`, Buffer.from(JSON.stringify({ rows })));
  }
  return sumUsage(state, { since: "2026-01-01", by: "caller" }, undefined);
}

/** The last archive is as long as it takes to make this many bytes in all. */
async function download(bytes) {
  const reply = encodeFramed({ status: 200, url: "https://npm.test" }, Buffer.alloc(32 * MiB));
  const short = reply.subarray(0, reply.length - 32 * MiB + (bytes % (32 * MiB)));
  const replies = [...Array(Math.floor(bytes / (32 * MiB))).fill(reply), short];
  const registries = new Registries({ send: async () => replies.shift() }, {});
  while (replies.length > 0) await registries.get("npm", "", "it", {});
}

/** Makes the last of this many calls, on a host that has no module. */
async function callAmong(count) {
  const outbox = { add() {}, addDurably: async () => {} };
  const calls = new Calls({ catalog: { find() {} }, outbox, tracer: { begin() {} } });
  calls.load.open = count - 1;
  const principal = {
    sender: { kind: "caller", name: "ci" },
    rights: {},
    mayCall: () => false,
    refusal: () => new PcxError("denied", "no"),
  };
  const error = await calls
    .call({ workspace, depth: 0 }, { principal, tool: "a.b", input: {} })
    .catch((refusal) => refusal);
  if (error.code !== "denied") throw error;
}

async function signal(count) {
  const journal = new Journal((await startEmbeddedMesh()).state, "r");
  journal.state.signals.set("go", new Map(many(count - 1, (at) => [`${at}`, {}])));
  const version = { program: { steps: new Map([["a", { spec: { signal: "go" } }]]) } };
  journal.state.head = { id: "r" };
  await new WaitingSteps(new RunContext(journal, version, {})).signal({
    id: "last",
    name: "go",
    payload: null,
    by: "ci",
  });
  await journal.flush();
}

/** Each turn gets as far as finding that the sender may not start its agent. */
async function askAtOnce(count) {
  const principal = { sender: { kind: "caller", name: "ci" }, rights: {} };
  const calls = {
    openInHost: () => ({
      chain: { workspace, caller: "ci", depth: 0 },
      call: { principal },
      actor: { workspace, principal, caller: "ci", author: "ci" },
    }),
  };
  const service = new AgentService({ store: await startStore(), modules: { calls } }, {});
  const errors = await Promise.all(
    many(count, () => service.ask({ agent: "a", message: "Hi" }).catch((error) => error)),
  );
  for (const error of errors) if (error.code !== "denied") throw error;
}

/** A change that wins its last race. */
async function race(count) {
  const mesh = await startEmbeddedMesh();
  let races = 0;
  const append = (...draft) =>
    ++races < count ? Promise.reject(new PcxError("conflict", "lost")) : mesh.config.append(...draft);
  const store = new Store({ ...mesh, config: { ...mesh.config, append } }, await startReplica({ mesh }));
  await store.change(BY, (transaction) => transaction.put("person", ["a"], {}));
}

/** Shows a run whose one output is said to have this size. */
async function showOutput(bytes) {
  const step = { status: "succeeded", attempts: [], output: { ref: "r", bytes } };
  const state = { run: {}, steps: new Map([["a", step]]), summary: () => ({}), roundsOf: () => [], outcomeOf() {} };
  const { steps } = await viewOfRun({ state, values: { read: async () => 1 } }, ["a"]);
  if (steps.a.output !== 1) throw new Error(`omitted: ${steps.a.omitted}`);
}

const evaluate = (source, scope = {}) => new Expression(source).evaluate(scope);
const submit = (path) => openSubmission({ files: { ...pythonProbe().files, [path]: "" } }, expect.unreachable);

testLimits([
  ["changes that wait on a host", 1000, changeAtOnce, "1000 changes are waiting"],
  ["people", 10_000, addPerson, "10000 people have signed in"],
  ["sign-ins that wait for the provider", 100, signInAtOnce, "100 sign-ins are waiting"],
  ["a workspace's custom modules", 1000, addModule, "has 1000 custom modules"],
  ["a workspace's agents", 2000, addAgent, "has 2000 agents"],
  ["a conversation's bytes", 8 * MiB, converse, "more than 8 MB"],
  ["a host's open calls", 20_000, callAmong, "20000 calls open"],
  ["signals that no step has taken", 100_000, signal, "holds 100000 signals"],
  ["the bytes that an install downloads", 1024 * MiB, download, "limit of 1024 MB"],
  ["a host's turns", 1000, askAtOnce, "1000 turns under way"],
  ["a change's races with other hosts", 50, race, "committed first 50 times"],
  ["the bytes of large values in a run's view", 64 * MiB, showOutput, "omitted: output"],
  ["a lock file's bytes", 8 * MiB, (n) => textOfLock("it", Buffer.alloc(n, " ")), "limit of 8 MB"],
  ["a marker's characters", 4000, (n) => parseMarker(`os_name == '${text(n - 13)}'`), "marker"],
  [
    "the characters of a path in a package",
    1000,
    (n) => submit(`${`${text(99)}/`.repeat(9)}${text(n - 900)}`),
    "up to 1000 plain",
  ],
  ["an expression's characters", 4000, (n) => evaluate(`'${text(n - 2)}'`), "over 4000 characters"],
  ["a list's items in an expression", 1_000_000, (n) => evaluate(`size(range(${n}))`), "at most 1000000 items"],
  [
    "the characters of joined text",
    24 * MiB,
    (n) => evaluate("a + 'x' == ''", { a: text(n - 1) }),
    "too long for any tool",
  ],
  ["a workflow's values", 500_000, (n) => new TemplateReader().read(Array(n - 1).fill(0), []), "at most 500000 values"],
  ["the bytes that a run stores", 512 * MiB, fillRun, "past 512 MB"],
]);

test("a question about usage that has over 100,000 sums is refused, and a smaller one is answered", async () => {
  await expect(sumRows(100_001)).rejects.toThrow("over 100000 sums");
  expect(await sumRows(1000)).toHaveLength(1000);
});

test("a model is given 40,000 characters of a result, and told if there were more", () => {
  expect(shortened(text(40_000))).toBe(text(40_000));
  expect(shortened(text(40_001))).toMatch(/^x{40000}[^x].*\bcut\b/is);
});

test("a workflow lists 50 earlier versions, and keeps 20 requests", async () => {
  const store = await startStore();
  const [earlier, requests] = [[], []];
  for (let at = 0; at < 52; at++) {
    const compiled = { file: { name: "w" }, permissions: [{ workflow: `w${at}` }] };
    await store.change(BY, (transaction) =>
      addWorkflow(transaction, { workspace, hash: `${at}`, compiled }, "api", "ci"),
    );
    earlier.push(store.documents.get("workflow", workspace, "w").earlier.length);
    requests.push(store.documents.list("approval", workspace).length);
  }
  expect([earlier.slice(49), requests.slice(18, 21)].flat()).toEqual([49, 50, 50, 19, 20, 20]);
});

test("an install keeps a custom module's last 10 approved versions", async () => {
  const store = await startStore();
  const oldest = [];
  for (let at = 1; at <= 12; at++) {
    await store.change(BY, (transaction) => install(transaction, { at }));
    const versions = versionsOf(store.documents, { workspace, name: "new" });
    const approved = { ...versions.at(-1), approval: {} };
    await store.change(BY, (transaction) => transaction.put("module-version", [workspace, "new", `${at}`], approved));
    oldest.push(versions[0].number);
  }
  expect(oldest.slice(10)).toEqual([1, 2]);
});

test("a host reads 256 MB of webhooks at once, and has room again when a sender leaves", async () => {
  const bodies = new WebhookBodies();
  const largest = Buffer.alloc(4 * MiB);
  const senders = many(64, () => new PassThrough());
  const readings = senders.map((sender) => bodies.read(sender).catch((error) => error.code));
  await Promise.all(senders.map((sender) => sender.write(largest) || once(sender, "drain")));
  const send = () => bodies.read(new PassThrough().end("1"));

  await expect(send()).rejects.toMatchObject({ code: "overloaded" });
  senders[0].destroy();
  expect(await readings[0]).toBe("invalid");
  expect(String(await send())).toBe("1");
  senders[1].end();
  expect((await readings[1]).length).toBe(4 * MiB);
});

/** What is recorded of an attempt whose call logs these lines. */
async function logOfAttempt(lines) {
  const set = vi.fn();
  const context = {
    head: {},
    version: { asked: {} },
    journal: { flush() {} },
    isLive: true,
    signal: new AbortController().signal,
    step: () => ({ attempts: [] }),
    read: () => ({}),
    keep() {},
    set,
  };
  const deps = { isDraining: () => false, call: ({ onLog }) => lines.map(onLog) };
  await new ToolSteps(context, {}, deps).tryAgain({ spec: {} }, "a");
  const [, { status }, log] = set.mock.lastCall;
  return [status, log.length];
}

test("a step's attempt keeps 100 lines of log, or 64 KB, and succeeds with more", async () => {
  const lineOf = (bytes) => ({ message: text(bytes - '{"message":""}'.length) });
  expect(await logOfAttempt(many(100, () => lineOf(20)))).toEqual(["succeeded", 100]);
  expect(await logOfAttempt(many(101, () => lineOf(20)))).toEqual(["succeeded", 100]);
  expect(await logOfAttempt([lineOf(32 * KiB), lineOf(32 * KiB)])).toEqual(["succeeded", 2]);
  expect(await logOfAttempt([lineOf(32 * KiB), lineOf(32 * KiB + 1)])).toEqual(["succeeded", 1]);
});

test("100,000 modules' entries are kept, and one that was forgotten is worked out again", () => {
  const documents = { get: (kind) => (kind === "module" ? { package: "hash" } : undefined) };
  const catalog = new Catalog({ documents }, new Map());
  const find = (number) => catalog.find(workspace, `m${number}`);
  const [first, second] = [find(0), find(1)];
  for (let number = 2; number <= 100_000; number++) find(number);
  expect(find(1)).toBe(second);
  expect(find(0)).not.toBe(first);
  expect(find(0)).toEqual({ ...first, spec: expect.objectContaining({ name: "m0" }) });
});

test("32 MB of workflows are kept, and one that was forgotten is read again", async () => {
  const source = text(2 * MiB - KiB);
  const get = async (name) => Buffer.from(`{"source":"${source}","file":{"name":"${name}","steps":{}}}`);
  const library = new Library({ blobs: { get } });
  const load = (number) => library.load({ hash: `w${number}` });
  const [first, second] = [await load(0), await load(1)];
  for (let number = 2; number <= 16; number++) await load(number);
  expect((await load(1)) === second).toBe(true);
  const again = await load(0);
  expect([again === first, again.file.name, again.program]).toEqual([false, "w0", first.program]);
});
