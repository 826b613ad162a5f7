import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { resultsOf, startScripted, TOKENS_PER_STEP } from "../../testkit/agents.ts";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { CHAT_PATH, startChat } from "../../testkit/chat.ts";
import { metricAt } from "../../testkit/fleet.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { blockIn, commandsIn, follow } from "../../testkit/manual.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startMailServer } from "../../testkit/smtp.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { add, install, refusal, request, runToEnd, whenRunIs } from "../../testkit/workflows.ts";

const BODY = "the-request-body";
const FAILS = { tool: "http.request", with: { connection: "nowhere", method: "POST", path: "/", body: BODY } };
const certificate = sharedCertificate(["127.0.0.1"]);
const shared = forThisFile(async () => ({ pcx: await startPcx({ adminUrl: "https://pcx.test" }) }));

/** A rule for each event, so that none waits for the pace of another. */
const rulesFor = (...events) => events.map((on) => ({ on, connection: "chat", path: CHAT_PATH }));
const like = (fields) => expect.objectContaining(fields);
const warnings = async () => (await shared.pcx.owner.status()).processes.flatMap((each) => each.warnings).join("\n");
const runsOf = async (workflow) => (await shared.pcx.owner.runs.list({ workflow })).items;

async function withChat(notify, { connections, ...more } = {}) {
  const chat = await startChat();
  const { owner } = shared.pcx;
  // With no rule in between, nothing of an earlier test is still on its way.
  await owner.apply({});
  const apply = (rules) =>
    owner.apply({ connections: { chat: chat.connection, ...connections }, notify: rules, ...more });
  return { chat, owner, apply, applied: await apply(notify) };
}

test("approvals of each kind and failed runs are told of with a link, and with no body and no trace of the path", async () => {
  const { pcx } = shared;
  const agents = { careful: { model: "script/obedient", tools: ["memory.put"], confirm: ["*"] } };
  const connections = { script: (await startScripted()).connection };
  const rules = rulesFor("approval.requested", "approval.decided", "run.failed");
  const { chat, owner, apply, applied } = await withChat(rules, { connections, agents });
  const steps = { ok: { decision: `Send ${BODY}?` }, send: { ...FAILS, needs: "ok" } };
  const { approval } = await install(owner, { name: "w", steps });
  await runToEnd(owner, "w", {}, { dry: true });
  const run = await whenRunIs(owner, (await owner.runs.start("w", {})).id, "waiting");
  const asking = resultsOf(owner, "careful", [["memory_put", { key: "a", value: BODY }]]);
  await expect.poll(() => chat.heard("approval.requested")).toHaveLength(3);
  expect(await metricAt(pcx.metrics, "pcx_approvals_waiting")).toBe(2);

  const call = chat.heard("approval.requested").find(({ kind }) => kind === "call");
  await owner.approvals.reject(call.id, { comment: "<!channel> no" });
  await owner.approvals.approve(run.steps.ok.approval);
  await Promise.all([asking, owner.runs.wait(run.id)]);
  await expect.poll(() => chat.notices).toHaveLength(7);
  expect(chat.heard("approval.decided")).toMatchObject([
    { id: approval, kind: "workflow", subject: "w", status: "approved", decidedBy: "owner" },
    { id: call.id, subject: "careful", status: "rejected", comment: "<!channel> no" },
    { id: run.steps.ok.approval, kind: "step", status: "approved" },
  ]);
  const url = `https://pcx.test/console/w/default/runs/${run.id}`;
  expect(chat.notices.find(({ event }) => event === "run.failed")).toEqual({
    text: `[pcx] Run ${run.id} of workflow w failed at step send, with denied. ${url}`,
    event: "run.failed",
    id: expect.stringMatching(/^evt_/),
    workspace: "default",
    at: expect.any(String),
    url,
    payload: { id: run.id, workflow: "w", status: "failed", step: "send", code: "denied", parent: "" },
  });
  expect(JSON.stringify(chat.notices)).not.toContain(BODY);
  expect(await metricAt(pcx.metrics, "pcx_runs_total")).toBe(1);

  await expect.poll(() => pcx.records({ caller: "(notify)" })).toHaveLength(7);
  const shown = [applied, await pcx.records(), await owner.audit(), await owner.notify.list(), pcx.stderr()];
  expect(JSON.stringify(shown)).not.toContain("the-secret-path");
  const files = readdirSync(join(pcx.folder, ".pcx"), { recursive: true }).filter((file) => file.endsWith("data.mdb"));
  expect(files.length).toBeGreaterThan(1);
  for (const file of files) expect(readFileSync(join(pcx.folder, ".pcx", file)).includes(CHAT_PATH), file).toBe(false);
  expect((await apply(rules)).changes).toEqual([]);
});

test("a notice that fails shows in the status and the list, and is sent once its rule is corrected", async () => {
  const rule = { on: "run.failed", connection: "chat", path: "/mistyped-secret" };
  const { chat, owner, apply } = await withChat([rule]);
  await install(owner, { name: "fails", steps: { a: FAILS } });
  const { id } = await runToEnd(owner, "fails");
  await expect.poll(warnings).toContain("notices on connection chat are not delivered");
  await expect.poll(() => owner.notify.list()).toMatchObject([{ waiting: 1, failure: expect.stringContaining("404") }]);
  expect(await shared.pcx.cli(["notify", "test"])).toMatchObject({ code: 1, stdout: expect.stringContaining("404") });
  await owner.apply({ connections: { chat: { ...chat.connection, allow: ["GET /**"] } }, notify: [rule] });
  expect(await owner.notify.test()).toMatchObject([{ failure: expect.stringContaining("allow list") }]);
  expect(JSON.stringify([await warnings(), await shared.pcx.records()])).not.toContain("mistyped-secret");

  await apply(rulesFor("run.failed"));
  await expect.poll(() => chat.heard("run.failed")).toMatchObject([{ id }]);
  await expect.poll(warnings).not.toContain("notices");
  expect(await owner.notify.test()).toMatchObject([{ delivered: true }]);
  await expect(apply([{ ...rule, on: "run.faild" }])).rejects.toMatchObject(refusal("invalid", "run.failed"));
  await expect(apply([{ ...rule, to: "a@example.com" }])).rejects.toMatchObject(refusal("invalid", "not both"));
});

test("a rule's path goes only to a connection that no admin can point elsewhere", async () => {
  const rule = { on: "run.failed", connection: "made" };
  const { chat, owner, apply } = await withChat([]);
  await owner.connections.create({ name: "made", ...chat.connection, url: chat.url + CHAT_PATH });
  await expect(apply([{ ...rule, path: CHAT_PATH }])).rejects.toMatchObject(refusal("invalid", "path is a secret"));
  await apply([rule, ...rulesFor("run.failed")]);
  expect(await owner.notify.test()).toMatchObject([{ delivered: true }, { delivered: true }]);
  await expect(owner.connections.update("chat", { url: "https://a.test" })).rejects.toMatchObject({ code: "conflict" });
});

test("a budget is told of by mail when low and when spent, once each, and a refused recipient alone is sent it again", async () => {
  let refusal = 550;
  const mail = await startMailServer(certificate, {
    refuse: (address) => (address === "bob@example.com" ? refusal : undefined),
  });
  const script = { ...(await startScripted()).connection, budget: { tokens: 5 * TOKENS_PER_STEP, per: "month" } };
  const byMail = { on: "budget.low", connection: "outbox", to: ["Ada <ada@example.com>", "bob@example.com"] };
  const { chat, owner } = await withChat([...rulesFor(["budget.low", "budget.spent"]), byMail], {
    connections: { paid: script, outbox: mail.connection },
    agents: { plain: { model: "paid/obedient" } },
  });
  const spend = async (calls) => {
    for (let call = 0; call < calls; call++) await resultsOf(owner, "plain", []);
  };
  await spend(4);
  const budget = { kind: "connection", name: "paid", per: "month", unit: "tokens", limit: 500 };
  await expect.poll(() => chat.heard("budget.low")).toMatchObject([{ ...budget, spent: 400 }]);
  await expect.poll(warnings).toContain("bob@example.com: 550");
  expect(chat.heard("budget.spent")).toEqual([]);
  refusal = undefined;
  await spend(1);
  await expect.poll(() => chat.heard("budget.spent")).toMatchObject([{ ...budget, spent: 500 }]);
  await expect.poll(() => mail.received.map(({ to }) => to)).toEqual([["ada@example.com"], ["bob@example.com"]]);
  expect(`${mail.received[0].raw}`).toMatch(/^Subject: \[pcx\] The budget of connection paid is running low/m);
  expect(`${mail.received[0].raw}`.replaceAll("=\r\n", "")).toContain(
    "https://pcx.test/console/w/default/connections/paid",
  );
  expect(chat.notices).toHaveLength(2);
});

test("a failing connection is told of once, but not over itself", async () => {
  const down = await startUpstream((_, response) => response.writeHead(503).end());
  const auth = { type: "oauth2", tokenUrl: `${down.url}/token`, clientId: "id", clientSecret: "the-client-secret" };
  const connections = { api: { ...down.connection, breaker: { failures: 1 } }, oauth: { ...down.connection, auth } };
  const overItself = { on: "connection.failing", connection: "api", path: "/notice" };
  const { chat, owner } = await withChat([...rulesFor("connection.failing"), overItself], { connections });
  const call = (connection) => owner.tools.call("http.request", { connection }).catch(() => {});
  for (let times = 0; times < 3; times++) await call("api");
  await expect.poll(() => chat.heard("connection.failing")).toMatchObject([{ connection: "api", cause: "breaker" }]);
  expect(await owner.notify.list()).toMatchObject([{}, { waiting: 0 }]);
  await call("oauth");
  await expect
    .poll(() => chat.heard("connection.failing"))
    .toMatchObject([{}, { connection: "oauth", cause: "token" }]);
  await expect.poll(() => owner.notify.list()).toMatchObject([{ waiting: 0 }, { waiting: 1 }]);
});

test("every command of the guide does what its page says", async () => {
  const page = "docs/guides/notify.md";
  const cwd = shared.pcx.folder;
  const { notify } = load(blockIn(page, "Add a rule", "yaml").replace("${CHAT_PATH}", CHAT_PATH));
  const { chat } = await withChat(notify);
  const run = (heading) => follow(commandsIn(page, heading), { cwd });
  expect(await run("Add a rule")).toMatchObject([{ code: 0, stdout: expect.stringContaining("delivered") }]);
  writeFileSync(join(cwd, "broken.yaml"), blockIn(page, "Make something happen", "yaml"));
  expect(await run("Make something happen")).toMatchObject([{ code: 0 }, { code: 0 }, { code: 1 }]);
  const shown = () => chat.notices.slice(1).map(({ text }) => text.replace(/ http.*/, "").replace(/_\w+/, "_…"));
  await expect.poll(shown).toEqual(blockIn(page, "Make something happen", "text").trim().split("\n"));
  expect(await run("See that notices arrive")).toMatchObject([
    { code: 0, stdout: expect.stringMatching(/chat .* 0 /) },
  ]);
});

test("built-in events start workflows, whose own failures and questions lead to no loop", async () => {
  const api = await startUpstream();
  const { chat, owner } = await withChat(rulesFor("run.failed"), { connections: { api: api.connection } });
  const report = request("POST", "/${{ trigger.payload.workflow }}/${{ trigger.payload.code }}");
  const onFailure = { name: "on-failure", on: { event: "run.failed" } };
  await expect(add(owner, { ...onFailure, steps: { a: { value: "${{ trigger.payload.cod }}" } } })).rejects.toThrow(
    "did you mean code?",
  );
  await expect(add(owner, { ...onFailure, on: { event: "run.faild" }, steps: { report } })).rejects.toThrow(
    "did you mean run.failed?",
  );
  await install(owner, { name: "first", steps: { a: FAILS } });
  const ask = { decision: "Again?", expires: "1ms" };
  await install(owner, {
    ...onFailure,
    steps: { report, ask, child: { workflow: "first", needs: "report" } },
  });
  await install(owner, {
    name: "on-question",
    on: { event: "approval.requested", if: "trigger.payload.kind == 'step'" },
    steps: { ask, a: FAILS },
  });

  await runToEnd(owner, "first");
  // The first run, the two that events start, and the child.
  await expect.poll(() => chat.heard("run.failed")).toHaveLength(4);
  // A later event has been through both queues, so any run of those before it has started.
  await install(owner, { name: "last", on: { event: "approval.decided" }, steps: { a: { value: 1 } } });
  await expect.poll(() => runsOf("last")).toMatchObject([{ status: "succeeded" }]);
  expect(await runsOf("on-failure")).toMatchObject([{ status: "failed", startedBy: "(run.failed)" }]);
  expect(await runsOf("on-question")).toMatchObject([{ status: "failed", startedBy: "(approval.requested)" }]);
  expect(api.seen).toEqual([like({ url: "/first/denied" })]);
});

test("a notice outlasts a rotation of the key and the death of pcx", async () => {
  const { pcx } = shared;
  const notify = rulesFor("approval.requested");
  const { chat, owner } = await withChat(notify);
  chat.status = 503;
  await pcx.cli(["key", "add", ".pcx/key"]);
  await owner.rotateKey();
  const tried = await add(owner, { name: "tried", steps: { a: FAILS } });
  await expect.poll(() => chat.seen.length).toBeGreaterThan(0);
  const fresh = await add(owner, { name: "fresh", steps: { a: FAILS } });
  await pcx.stop("SIGKILL");
  await startPcx({ connections: { chat: chat.connection }, notify }, { folder: pcx.folder });
  chat.status = 200;
  await expect
    .poll(() => chat.heard("approval.requested"))
    .toMatchObject([{ id: tried.approval }, { id: fresh.approval }]);
  const ids = chat.seen.map(({ headers }) => headers["webhook-id"]);
  expect([...new Set(ids)]).toEqual(chat.notices.map(({ id }) => id));
});
