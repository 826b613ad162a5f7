/** Requests that a `confirm` rule holds, by every way in. With no hold, each is answered at once. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { afterEach, expect, test } from "vitest";
import { resultsOf, startScripted } from "../testkit/agents.ts";
import { makeCertificate } from "../testkit/certificates.ts";
import { approvalOf, questionAbout, startBank } from "../testkit/confirm.ts";
import { as, askByProxy, BEARER, KEY, openTunnel, recordOf, tokenOf, until, withTokens } from "../testkit/gateway.ts";
import { grpcClient, ORDERS, startGrpcUpstream } from "../testkit/grpc.ts";
import type { Asking } from "../testkit/http.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { moduleWith } from "../testkit/modules.ts";
import { needs } from "../testkit/needs.ts";
import { startApiOf, startIssuer } from "../testkit/oauth.ts";
import { clientOf, startPcx, TOKEN } from "../testkit/pcx.ts";
import { openAiAt, startProvider } from "../testkit/providers.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startMailServer } from "../testkit/smtp.ts";
import { tunnelTo } from "../testkit/tunnels.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { add, failure, refusal, request, runToEnd, whenRunIs } from "../testkit/workflows.ts";
import { MAX_BODY_BYTES, MAX_OPEN_QUESTIONS } from "./question-store.ts";

const FORM = { "content-type": "application/x-www-form-urlencoded" };
const GZIPPED = { "content-encoding": "gzip", "content-type": "text/plain" };
const HELD = { status: 403, body: { code: "approval_required", approval: expect.stringMatching(/^req_/) } };

const shared = forThisFile(async () => {
  const [bank, other, orders, llm, spare, smtp] = await Promise.all([
    startBank(),
    startBank(),
    startGrpcUpstream(),
    startProvider("openai"),
    startProvider("openai"),
    startMailServer(makeCertificate(["127.0.0.1"])),
  ]);
  const hangsUp = await startUpstream(({ method, socket }, response) =>
    method === "DELETE" ? socket.destroy() : response.end(),
  );
  const script = await startScripted();
  const issuer = await startIssuer();
  const guarded = await startApiOf(issuer, 401);
  const confirm = [
    ...["POST /refunds", "DELETE /**"],
    { rule: "POST /payouts", approvers: ["ann"] },
    { rule: "PUT /payouts", approvers: ["bob"] },
  ];
  const anyHost = { hosts: ["127.0.0.1:*"], private: ["127.0.0.1/32"] };
  const path = moduleWith('uses: ["post-cortex.http"], connections: ["api"]', {
    Refund: [
      "external",
      `(ctx, { body }) => ctx.host.call("http.request", { connection: "api", method: "POST", path: "/refunds", body })`,
    ],
    Relay: [
      "external",
      `async () => (await fetch(process.env.PCX_GATEWAY + "/c/api/refunds", { method: "POST", body: "by relay" })).json()`,
    ],
  });
  const file = join(scratchFolder(), "desk.json");
  const paths = { "/refunds": { post: { operationId: "refund", responses: {} } } };
  writeFileSync(file, JSON.stringify({ openapi: "3.0.3", info: { title: "Desk", version: "1" }, paths }));
  const pcx = await startPcx({
    approvals: { hold: "0s", secondPerson: true },
    connections: {
      api: { ...bank.connection, auth: BEARER, headers: { "X-Tenant": "fixed-tenant" }, confirm },
      open: other.connection,
      flaky: { ...hangsUp.connection, confirm: ["DELETE /**"] },
      oauth: { ...guarded.connection, auth: issuer.auth, confirm: ["POST /**"] },
      slow: {
        ...other.connection,
        url: `${other.url}/slow`,
        confirm: ["POST /**"],
        limits: { rate: "1/h", queue: "0s" },
      },
      orders: { ...orders.connection, confirm: [`POST ${ORDERS.delete.path}`] },
      llm: { ...llm.connection, confirm: ["POST /**"] },
      spare: spare.connection,
      script: script.connection,
      outbox: { ...smtp.connection, confirm: ["POST /"] },
    },
    templates: { tenant: { url: "https://tenant.test", confirm: ["POST /refunds"] } },
    agents: { clerk: { model: "script/obedient", tools: ["http.request"], connections: ["api"] } },
    aliases: { smart: ["llm/small", "spare/small"] },
    modules: {
      desk: { openapi: { file, connection: "open", operations: ["refund"] } },
      shop: { path, connections: ["api"], grants: { network: ["shop.test"] } },
    },
    callers: withTokens({
      ci: { connections: ["*"], tools: ["*"], ...anyHost, intercept: true },
      crawler: { connections: ["api"], ...anyHost },
      stranger: anyHost,
      flood: { connections: ["api"] },
      junior: { tools: ["desk.*"], connections: [{ name: "open", confirm: ["POST /**"] }, "open"] },
      maker: {
        tools: ["desk.*", "agent.*"],
        agents: ["made"],
        connections: ["script", { name: "open", confirm: ["POST /**"] }],
      },
      careful: { connections: ["api"], tools: ["memory.*", "http.request"], confirm: ["memory.put", "http.*"] },
      sloppy: { tools: ["memory.*"], confirm: ["memory.putt"] },
      ann: { kind: "person", role: "approver", connections: ["api"] },
      bob: { kind: "person", role: "approver" },
      vera: { kind: "person" },
    }),
  });
  const clientFor = (name: string) => clientOf(pcx, tokenOf(name));
  return {
    pcx,
    bank,
    other,
    orders,
    llm,
    spare,
    smtp,
    hangsUp,
    issuer,
    guarded,
    clientFor,
    ann: clientFor("ann").approvals,
  };
});

afterEach(() => expect(shared.bank.arrived(), "nothing else reached the upstream").toEqual([]));

const post = (path: string, body: Asking["body"], headers = {}) =>
  shared.pcx.ask(`/c/api${path}`, { method: "POST", body, headers });
const errorOf = (work: Promise<unknown>) =>
  work.then(
    () => expect.unreachable(),
    (error) => error,
  );

test("a repeat asks no second question, and a yes sends exactly that request, once", async () => {
  const { pcx, bank, ann } = shared;
  const refund = (headers = {}, body = "amount=5", path = "/refunds?a=1") => post(path, body, { ...FORM, ...headers });
  const first = await refund({ "idempotency-key": "1", "x-stainless-retry-count": "0" });
  expect(first).toMatchObject(HELD);
  expect(first.text).toContain("send exactly the same request again");
  const id = approvalOf(first);
  expect(approvalOf(await refund({ "Idempotency-Key": "2", "x-stainless-retry-count": "1" }))).toBe(id);
  await ann.approve(id);

  const others = [
    await refund({}, "amount=6"),
    await refund({}, "amount=5", "/refunds?a=2"),
    await refund({ "stripe-account": "acct_2" }),
    await refund({ "content-type": "text/plain" }),
    await refund(as("ann").headers),
  ];
  expect(others).toMatchObject(Array(5).fill(HELD));
  expect(new Set([id, ...others.map(approvalOf)]).size).toBe(6);
  await expect(ann.approve(approvalOf(others[4]))).rejects.toMatchObject(refusal("denied", "another person"));
  expect(bank.arrived()).toEqual([]);

  const sent = await refund();
  expect([sent.status, bank.arrived()]).toEqual([200, ["POST /refunds?a=1 amount=5"]]);
  expect(bank.seen.at(-1).headers).toMatchObject({ authorization: `Bearer ${KEY}`, "x-tenant": "fixed-tenant" });
  expect(await recordOf(pcx, sent)).toMatchObject({ verdict: "allowed", approval: id, rule: "confirm: POST /refunds" });
  expect(await recordOf(pcx, first)).toMatchObject({ verdict: "denied", code: "approval_required", approval: id });

  const again = await ann.get(approvalOf(await refund()));
  expect(again.asks[1].text).toContain(`the same was approved as ${id}`);
  expect(await ann.get(id)).toMatchObject({ status: "approved", decidedBy: "ann", usedAt: expect.any(String) });
  expect((await post("/charges", "amount=5")).status).toBe(200);
  expect(bank.arrived()).toEqual(["POST /charges amount=5"]);
});

test("a no, and a yes that is withdrawn, refuse the repeat and ask nobody again", async () => {
  const { ann } = shared;
  const id = approvalOf(await post("/refunds", "no"));
  await ann.reject(id, { comment: "Too much" });
  expect((await post("/refunds", "no")).body).toMatchObject({ ...failure("denied", "Too much"), approval: id });
  await expect(ann.approve(id)).rejects.toMatchObject(refusal("conflict", "rejected by ann"));

  const slip = approvalOf(await post("/refunds", "slip"));
  await ann.approve(slip);
  await ann.withdraw(slip);
  expect((await post("/refunds", "slip")).body).toMatchObject({ code: "denied", approval: slip });
});

test("the approver sees all that changes the meaning as plain text, and no secret", async () => {
  const { pcx, ann, bank, clientFor } = shared;
  const body = `pay\u202e\u001b[2J ${KEY} ${TOKEN}\nsecond line`;
  const headers = { "Stripe-Account": "acct_9", cookie: "own-secret", ...GZIPPED, "x-tenant": "own" };
  const id = approvalOf(await post("/refunds?to=bob&access_token=own-secret", gzipSync(body), headers));
  const shown = `pay\\u{202e}\\u{1b}[2J ${"*".repeat(KEY.length)} ${"*".repeat(TOKEN.length)}`;
  const approval = await ann.get(id);
  expect(approval).toMatchObject({ kind: "request", subject: "ci", askedBy: ["ci"] });
  expect(approval.detail).toEqual({
    ...{ caller: "ci", connection: "api", rule: "POST /refunds", method: "POST" },
    url: `${bank.url}/refunds?to=bob&access_token=(hidden)`,
    headers: Object.entries({ ...GZIPPED, cookie: "(hidden)", "stripe-account": "acct_9" }),
    body: `${shown}\nsecond line`,
  });
  const { stdout } = await pcx.cli(["approvals", id]);
  expect(stdout).toContain(`    stripe-account: acct_9\n    | ${shown}\n    | second line\n`);

  const forOthers = [
    await clientFor("vera").approvals.get(id),
    await clientFor("ci").tools.call("approvals.get", { id }),
  ];
  for (const view of forOthers) expect(JSON.stringify(view)).not.toMatch(/second line|acct_9|bob/);
  const binary = await ann.get(approvalOf(await post("/refunds", Buffer.of(0xff, 0x5c, 0x41))));
  expect(binary.detail).toMatchObject({ body: "\\xff\\x5cA", escaped: true });
});

test("a form is shown as it is sent, without the fields that hold the caller's token", async () => {
  const { ann, bank } = shared;
  const refund = () => post("/refunds", `charge=ch_1&amount=100+${TOKEN}`, FORM);
  expect((await ann.approve(approvalOf(await refund()))).detail.body).toBe("charge=ch_1");
  expect([(await refund()).status, bank.arrived()]).toEqual([200, ["POST /refunds charge=ch_1"]]);
});

test("a compressed form is refused, since fields can hide where decoding does not look", async () => {
  const body = Buffer.concat([gzipSync("amount=5"), Buffer.from("\0&amount=5000")]);
  expect((await post("/refunds", body, { ...GZIPPED, ...FORM })).body).toMatchObject(
    failure("invalid", "uncompressed"),
  );
});

test("a form is the same with another boundary", async () => {
  const form = (boundary: string, amount: string) =>
    post(
      "/refunds",
      `--${boundary}\r\nContent-Disposition: form-data; name="n"\r\n\r\n${amount}\r\n--${boundary}--\r\n`,
      {
        "content-type": `multipart/form-data; boundary=${boundary}`,
      },
    );
  const id = approvalOf(await form("one", "5"));
  expect([approvalOf(await form("two", "5")) === id, approvalOf(await form("two", "6")) === id]).toEqual([true, false]);
});

test("a rule's approvers alone decide, and a second method does not choose easier ones", async () => {
  const { ann, clientFor } = shared;
  const id = approvalOf(await post("/payouts", "1"));
  await expect(clientFor("bob").approvals.approve(id)).rejects.toMatchObject(refusal("denied", "only ann"));
  const asDelete = approvalOf(await post("/payouts", "1", { "x-http-method-override": "DELETE" }));
  expect((await ann.get(asDelete)).approvers).toEqual(["ann"]);
  const asPut = await post("/payouts", "1", { "x-http-method-override": "PUT" });
  expect(asPut.body).toMatchObject(failure("denied", "send it with one method"));
  expect((await post("/payouts", "_method=PUT", FORM)).body).toMatchObject(failure("denied", "_method"));
  expect(await ann.approve(id)).toMatchObject({ status: "approved" });
});

test("no spelling of the method or the path gets round a rule", async () => {
  const { bank } = shared;
  expect(await post("/x", "", { "X-HTTP-Method-Override": "delete" })).toMatchObject(HELD);
  expect(await post("/x?_method=DELETE", "")).toMatchObject(HELD);
  expect(await post("/x?_method=DELETE%20", "")).toMatchObject(HELD);
  const { stages } = await shared.pcx.owner.connections.test("api", { path: "/x?_method=DELETE" });
  expect(stages.at(-1).detail).toContain("not tried");
  expect(await post("//Refunds/;v=1", "")).toMatchObject(HELD);
  const padding = `a=${"x".repeat(2 * MAX_BODY_BYTES)}`;
  const multipart = { "content-type": "multipart/form-data; boundary=b" };
  for (const [body, headers] of [
    ["_method=DELETE", FORM],
    ["a=1&%5Fm%65thod=DELETE", {}],
    [`${padding}&_method=DELETE`, { ...FORM, "transfer-encoding": "chunked" }],
    ['--b\r\nContent-Disposition: form-data; name="_method"\r\n\r\nDELETE\r\n--b--', multipart],
  ] as const)
    expect((await post("/x", body, headers)).body).toMatchObject(failure("denied", "_method"));
  expect(bank.arrived()).toEqual([]);

  const plain = `${padding}&payment_method=card`;
  expect((await post("/x", plain, { ...FORM, "transfer-encoding": "chunked" })).status).toBe(200);
  expect(bank.arrived()).toEqual([`POST /x ${plain}`]);
});

test("the proxy and its tunnels hold it too, and hosts gives no way to the same address", async () => {
  const { pcx, bank, ann, clientFor } = shared;
  const asking = { method: "POST", body: "by proxy" };
  const id = approvalOf(await askByProxy(pcx, `${bank.url}/refunds`, "ci", asking));
  const tunnel = await tunnelTo(pcx.gateway, `127.0.0.1:${bank.port}`, { token: TOKEN });
  expect(approvalOf(await tunnel.ask("/refunds", asking))).toBe(id);
  await ann.approve(id);
  expect((await tunnel.ask("/refunds", asking)).status).toBe(200);
  expect(bank.arrived()).toEqual(["POST /refunds by proxy"]);

  const byUrl = clientFor("ci").tools.call("http.request", { url: `${bank.url}/refunds`, method: "POST" });
  await expect(byUrl).rejects.toMatchObject(refusal("denied", "send this on that connection"));
  // Its hosts lead there with no key, and a rule must not give it one: it may be fetching a stranger's URL.
  expect((await askByProxy(pcx, `${bank.url}/customers`, "crawler")).body).toMatchObject(
    failure("denied", "intercept: true"),
  );
  expect((await openTunnel(pcx, `127.0.0.1:${bank.port}`, "crawler")).status).toBe(403);
  // This one has no such connection, and so none of its keys.
  expect((await openTunnel(pcx, `127.0.0.1:${bank.port}`, "stranger")).status).toBe(200);
});

test("a caller's entry holds only that caller's requests, whatever its other entries allow", async () => {
  const { pcx, other } = shared;
  expect(await pcx.ask("/c/open/a", { method: "POST", ...as("junior") })).toMatchObject(HELD);
  expect((await pcx.ask("/c/open/b", as("junior"))).status).toBe(200);
  expect((await pcx.ask("/c/open/c", { method: "POST" })).status).toBe(200);
  expect(other.arrived()).toEqual(["GET /b", "POST /c"]);
});

test("a program under pcx exec is held, and a later run of it uses the yes", async () => {
  needs("curl", "the namespaces of pcx exec");
  const { pcx, other, ann } = shared;
  const curl = ["sh", "-c", 'curl -s -d confined "$PCX_GATEWAY/c/open/a"'];
  const run = async () => JSON.parse((await pcx.cli(["exec", "--caller", "junior", "--", ...curl])).stdout);
  await ann.approve((await run()).approval);
  expect([await run(), other.arrived()]).toEqual([{ id: "re_1" }, ["POST /a confined"]]);
});

test("the command line sets confirm on a connection and on a caller", async () => {
  const { pcx } = shared;
  await pcx.cli(["connection", "create", "made", "--url", "https://made.test", "--confirm", "DELETE /**"]);
  await pcx.cli(["caller", "create", "made", "--confirm", "mail.send"]);
  expect((await pcx.owner.connections.get("made")).confirm).toEqual(["DELETE /**"]);
  expect((await pcx.owner.callers.get("made")).confirm).toEqual(["mail.send"]);
});

test("a connection adds to its template's rules, and cannot drop them", async () => {
  const { connections } = shared.pcx.owner;
  const made = await connections.create({ name: "acme", extends: "tenant", confirm: ["DELETE /**"] });
  expect(made.confirm).toEqual(["POST /refunds", "DELETE /**"]);
  expect((await connections.update("acme", { confirm: made.confirm })).confirm).toEqual(made.confirm);
  expect((await connections.update("acme", { confirm: [] })).confirm).toEqual(["POST /refunds"]);
});

test("a gRPC call is held, and its status names the question", async () => {
  const { pcx, orders, ann } = shared;
  const client = grpcClient(pcx.gateway, `${TOKEN}@orders`);
  const { status, details } = await client.call("delete", "order-7");
  expect([status, orders.seen]).toEqual(["PERMISSION_DENIED", []]);
  const approval = await ann.approve(/req_\w+/.exec(details)[0]);
  expect(approval.detail.body).toContain("order-7");
  expect(await client.call("delete", "order-7")).toMatchObject({ status: "OK", messages: ["order-7"] });
});

test("the models API holds a call, and does not fall back to another provider meanwhile", async () => {
  const { pcx, llm, spare, ann } = shared;
  const chat = (content: string) =>
    openAiAt(`${pcx.gateway}/v1`).chat.completions.create({ model: "smart", messages: [{ role: "user", content }] });
  const { status, error } = await errorOf(chat("Hello there"));
  expect([status, error.code]).toEqual([403, "approval_required"]);
  expect((await ann.approve(error.approval)).detail.body).toContain("Hello there");
  await expect(chat("Something else")).rejects.toMatchObject({ status: 403 });
  await chat("Hello there");
  expect([llm.requests.length, spare.requests.length]).toEqual([1, 0]);
});

test("http.request is held, after a redirect too, and so is mail", async () => {
  const { bank, smtp, ann, clientFor } = shared;
  const { call } = clientFor("ci").tools;
  const input = { connection: "api", method: "POST", path: "/moved/refunds", body: "moved", redirects: 1 };
  const redirected = await errorOf(call("http.request", input));
  expect(redirected).toMatchObject(refusal("approval_required", "An earlier request of this call was sent"));
  expect(bank.arrived()).toEqual(["POST /moved/refunds moved"]);
  await ann.approve(redirected.approval);
  await call("http.request", { ...input, path: "/refunds" });
  expect(bank.arrived()).toEqual(["POST /refunds moved"]);

  const mail = { connection: "outbox", to: ["a@example.test"], bcc: ["b@example.test"], subject: "Hi", text: "Dear A" };
  const { approval } = await errorOf(call("mail.send", mail));
  expect((await ann.approve(approval)).detail.body).toMatch(/Bcc: <b@example.test>.*Dear A/s);
  await expect(call("mail.send", { ...mail, bcc: [] })).rejects.toMatchObject({ code: "approval_required" });
  expect(smtp.received).toEqual([]);
  await call("mail.send", mail);
  expect(smtp.received).toHaveLength(1);
});

test("a module's request is held, whether it calls http.request or uses its relay", async () => {
  needs("network namespaces");
  const { bank, ann, clientFor } = shared;
  const { call } = clientFor("ci").tools;
  const { approval } = await errorOf(call("shop.refund", { body: "by module" }));
  expect(await ann.approve(approval)).toMatchObject({ askedBy: ["ci"], detail: { sender: "module shop" } });
  await call("shop.refund", { body: "by module" });
  await ann.approve((await call("shop.relay", {})).approval);
  expect(await call("shop.relay", {})).toEqual({ id: "re_1" });
  expect(bank.arrived()).toEqual(["POST /refunds by module", "POST /refunds by relay"]);
});

test("a caller's confirm holds calls of its tools, and one yes outlasts the wait for a second", async () => {
  const { bank, ann, clientFor } = shared;
  const { call } = clientFor("careful").tools;
  const { approval } = await errorOf(call("memory.put", { key: "k", value: 1 }));
  expect(await call("memory.get", { key: "k" })).toMatchObject({ found: false });
  expect(await ann.approve(approval)).toMatchObject({ kind: "call", detail: { tool: "memory.put" } });
  await expect(call("memory.put", { key: "k", value: 2 })).rejects.toMatchObject({ code: "approval_required" });
  await call("post-cortex.memory.put", { value: 1, key: "k" });
  expect(await call("memory.get", { key: "k" })).toMatchObject({ value: 1 });
  await expect(call("memory.put", { key: "k", value: 1 })).rejects.toMatchObject({ code: "approval_required" });

  const refund = () => call("http.request", { connection: "api", method: "POST", path: "/refunds", body: "twice" });
  for (const kind of ["call", "request"])
    expect(await ann.approve((await errorOf(refund())).approval)).toMatchObject({ kind });
  await refund();
  expect(bank.arrived()).toEqual(["POST /refunds twice"]);

  const misspelt = clientFor("sloppy").tools.call("memory.put", { key: "k", value: 1 });
  await expect(misspelt).rejects.toMatchObject(refusal("denied", "memory.putt in the confirm of caller sloppy"));
});

test("a workflow's step waits for the answer", async () => {
  const { pcx, bank, ann } = shared;
  const { owner } = pcx;
  await ann.approve((await add(owner, { name: "pay", steps: { refund: request("POST", "/refunds") } })).approval);
  const dry = await runToEnd(owner, "pay", {}, { dry: true });
  expect(dry.steps.refund.log).toMatchObject([{ message: expect.stringContaining("would be held") }]);

  const start = async () => {
    const { id } = await owner.runs.start("pay");
    return { id, approval: (await whenRunIs(owner, id, "waiting")).steps.refund.approval };
  };
  const [yes, no, dropped] = [await start(), await start(), await start()];
  expect(await ann.get(yes.approval)).toMatchObject({ subject: "pay", askedBy: ["owner"], detail: { run: yes.id } });
  await ann.reject(no.approval);
  expect(await owner.runs.wait(no.id)).toMatchObject({ status: "failed", error: failure("denied", "ann said no") });
  await owner.runs.cancel(dropped.id);
  await until(async () => (await ann.get(dropped.approval)).status === "superseded");
  expect(bank.arrived()).toEqual([]);

  await ann.approve(yes.approval);
  await whenRunIs(owner, yes.id, "succeeded");
  expect(bank.arrived()).toEqual(["POST /refunds"]);
});

test("each round of a repeat waits for a yes of its own", async () => {
  const { pcx, bank, ann } = shared;
  const refund = request("POST", "/refunds", { repeat: { until: "round == 1" } });
  await ann.approve((await add(pcx.owner, { name: "rounds", steps: { refund } })).approval);
  const { id } = await pcx.owner.runs.start("rounds");
  for (const round of [0, 1]) {
    const question = await questionAbout({ approvals: ann }, `refund#${round}`);
    expect(bank.arrived()).toHaveLength(round);
    await ann.approve(question.id);
  }
  await whenRunIs(pcx.owner, id, "succeeded");
  expect(bank.arrived()).toEqual(["POST /refunds"]);
});

test("an agent is told to wait, and its next turn uses the yes", async () => {
  const { bank, ann, clientFor } = shared;
  const input = { connection: "api", method: "POST", path: "/refunds", body: "by agent" };
  const turn = () => resultsOf(shared.pcx.owner, "clerk", [["http_request", input]]);
  const [told] = await turn();
  expect(told).toContain("send exactly the same request again");
  expect(await ann.approve(/req_\w+/.exec(told)[0])).toMatchObject({ detail: { sender: "agent clerk" } });
  await expect(clientFor("ci").tools.call("http.request", input)).rejects.toMatchObject({ code: "approval_required" });
  await turn();
  expect(bank.arrived()).toEqual(["POST /refunds by agent"]);
});

test("waiting uses up no retry, and a retry needs a yes of its own", async () => {
  const { pcx, bank, ann } = shared;
  const refund = request("POST", "/refunds?flaky", { retry: { attempts: 2, delay: "1ms" } });
  await ann.approve((await add(pcx.owner, { name: "retried", steps: { refund } })).approval);
  const { id } = await pcx.owner.runs.start("retried");
  for (const words of [id, "this is a repeat: the same"]) {
    const isAsked = (each) => each.subject === "retried" && JSON.stringify(each).includes(words);
    await ann.approve((await until(async () => (await ann.list({})).find(isAsked))).id);
  }
  await whenRunIs(pcx.owner, id, "succeeded");
  expect(bank.arrived()).toEqual(Array(2).fill("POST /refunds?flaky"));
});

test("an OpenAPI tool's request is held by its caller's rule, and the error names the question", async () => {
  const { other, ann, clientFor } = shared;
  const refund = () => clientFor("junior").tools.call("desk.refund", {});
  const error = await errorOf(refund());
  expect([error.code, other.arrived()]).toEqual(["approval_required", []]);
  await ann.approve(error.approval);
  await refund();
  expect(other.arrived()).toEqual(["POST /refunds"]);
});

test("a caller cannot shed its rule by making an agent with the OpenAPI tool and no connection", async () => {
  const { other, clientFor } = shared;
  const maker = clientFor("maker");
  const put = (more) =>
    maker.tools.call("agent.put", {
      agent: "made",
      definition: { model: "script/obedient", tools: ["desk.refund"], ...more },
    });
  expect(await put({})).toHaveProperty("approval");
  expect(await put({ connections: [{ name: "open", confirm: ["POST /**"] }] })).not.toHaveProperty("approval");
  expect(await resultsOf(maker, "made", [["desk_refund", {}]])).toEqual([
    expect.stringContaining("waits for a person"),
  ]);
  expect(other.arrived()).toEqual([]);
});

test("a step that has already acted fails and says so, unless its retry.on lets it act again", async () => {
  const { pcx, bank, ann } = shared;
  const start = async (name, more) => {
    const input = { connection: "api", method: "POST", path: "/moved/refunds", body: name, redirects: 1 };
    const refund = { tool: "http.request", with: input, within: { path: ["/**"] }, ...more };
    await ann.approve((await add(pcx.owner, { name, steps: { refund } })).approval);
    return (await pcx.owner.runs.start(name)).id;
  };
  const { error } = await whenRunIs(pcx.owner, await start("once", { retry: 3 }), "failed");
  expect(error).toEqual(failure("approval_required", "An earlier request of this call was sent"));
  expect(bank.arrived()).toEqual(["POST /moved/refunds once"]);

  const id = await start("again", { retry: { attempts: 2, delay: "1ms", on: ["approval_required"] } });
  await ann.approve((await whenRunIs(pcx.owner, id, "waiting")).steps.refund.approval);
  await whenRunIs(pcx.owner, id, "succeeded");
  expect(bank.arrived()).toEqual([...Array(2).fill("POST /moved/refunds again"), "POST /refunds again"]);
});

test("pcx explain says that a request would be held, and asks nobody", async () => {
  const { pcx, ann } = shared;
  const before = await ann.list({});
  const explain = (url: string) => pcx.owner.explain({ url, method: "POST", caller: "ci" });
  expect(await explain("/c/api/payouts")).toMatchObject({ verdict: "held", rule: "confirm: POST /payouts" });
  expect(await explain("/c/api/charges")).toMatchObject({ verdict: "allowed" });
  expect(await ann.list({})).toEqual(before);
});

test("a limit that refuses the request leaves its yes unspent", async () => {
  const { pcx, ann } = shared;
  const send = () => pcx.ask("/c/slow/a", { method: "POST" });
  const id = approvalOf(await send());
  expect([(await pcx.ask("/c/slow/a")).status, shared.other.arrived()]).toEqual([200, ["GET /slow/a"]]);
  await ann.approve(id);
  expect((await send()).status).toBe(429);
  expect((await ann.get(id)).usedAt).toBeUndefined();
});

test("an approved DELETE is not sent again when its socket closes", async () => {
  const { pcx, ann, hangsUp } = shared;
  await ann.approve(approvalOf(await pcx.ask("/c/flaky/a", { method: "DELETE" })));
  await pcx.ask("/c/flaky/warm");
  expect((await pcx.ask("/c/flaky/a", { method: "DELETE" })).status).toBe(502);
  expect(hangsUp.seen.map(({ method }) => method)).toEqual(["GET", "DELETE"]);
});

test("an approved request is not sent again after a 401, and its repeat gets a new token", async () => {
  const { pcx, ann, issuer, guarded } = shared;
  const send = () => pcx.ask("/c/oauth/a", { method: "POST", body: "once" });
  await pcx.ask("/c/oauth/warm");
  issuer.revokeAccessTokens();
  for (const status of [401, 200]) {
    await ann.approve(approvalOf(await send()));
    expect((await send()).status).toBe(status);
  }
  expect(guarded.seen.map(({ method }) => method)).toEqual(["GET", "POST", "POST"]);
});

test("the body and a caller's open questions have limits", async () => {
  const { ann } = shared;
  const largest = approvalOf(await post("/refunds", "x".repeat(MAX_BODY_BYTES)));
  expect((await ann.get(largest)).detail.body).toHaveLength(MAX_BODY_BYTES);
  for (const omitted of [undefined, 1]) {
    const id = approvalOf(await post("/refunds", "x".repeat(2000 + (omitted ?? 0))));
    const { detail } = await questionAbout({ approvals: ann }, id);
    expect([detail.body.length, detail.omitted]).toEqual([2000, omitted]);
  }
  const tooLarge = "x".repeat(MAX_BODY_BYTES + 1);
  expect((await post("/refunds", tooLarge)).status).toBe(413);
  expect((await post("/refunds", gzipSync(tooLarge), GZIPPED)).status).toBe(413);

  const ask = (body: number) => post("/refunds", String(body), as("flood").headers);
  const answers = await Promise.all(Array.from({ length: MAX_OPEN_QUESTIONS + 5 }, (_, at) => ask(at)));
  const asked = answers.filter(({ status }) => status === 403).map(approvalOf);
  expect([asked.length, answers.filter(({ status }) => status === 429).length]).toEqual([MAX_OPEN_QUESTIONS, 5]);
  expect(await post("/refunds", "another caller's")).toMatchObject(HELD);
  const firstPage = await ann.list({ subject: "flood", limit: 60 });
  const rest = await ann.list({ subject: "flood", after: firstPage.at(-1).id });
  expect([...firstPage, ...rest].map(({ id }) => id)).toEqual(asked.sort());
  await ann.reject(asked[0]);
  expect(await ask(-1)).toMatchObject(HELD);
});
