import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { moduleWith } from "../../testkit/modules.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { add, clientAs, failure, install, refusal, request, runToEnd, whenRunIs } from "../../testkit/workflows.ts";

const tokenOf = (name) => `${name}-token-0123456789abcdefghij`;
const callers = Object.fromEntries(
  Object.entries({
    bot: { kind: "agent", tools: ["workflow.*", "board.*", "approvals.*", "memory.get"], workflows: ["bot-*"] },
    vera: { kind: "person" },
    ann: { kind: "person", role: "approver", workflows: ["*"] },
  }).map(([name, spec]) => [name, { ...spec, token: tokenOf(name) }]),
);

test("an agent writes, checks and dry-runs a workflow, and only another person approves it", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: upstream.connection }, callers, approvals: { secondPerson: true } });
  const [bot, vera, ann] = ["bot", "vera", "ann"].map((name) => clientAs(tokenOf(name), pcx));
  const steps = {
    read: { tool: "memory.get", with: { key: "k" } },
    list: { tool: "memory.list", onError: "continue" },
    write: { tool: "memory.put", with: { key: "k", value: "${{ steps.read.output.found }}" } },
    fetch: request("GET", "/a"),
    tell: request("POST", "/b/${{ steps.fetch.output.body.id }}", {
      if: "steps.fetch.output.status == 200",
      onError: "continue",
    }),
  };
  const source = JSON.stringify({ name: "bot-job", steps });
  const { call } = bot.tools;
  expect((await call("workflow.check", { source })).asks).toHaveLength(5);
  expect(await call("workflow.dryRun", { workflow: "bot-job", source })).toMatchObject({
    status: "succeeded",
    steps: {
      read: { status: "succeeded" },
      list: { error: failure("denied", "the rights of bot, which lack memory.list") },
      write: { status: "simulated", input: { key: "k", value: false }, output: { revision: 0 } },
      tell: { status: "simulated", input: { method: "POST" } },
    },
  });
  expect([upstream.sockets, await call("memory.get", { key: "k" })]).toMatchObject([[], { found: false }]);

  const { approval } = await call("workflow.add", { source });
  await expect(add(bot, { name: "other", steps })).rejects.toMatchObject(refusal("denied", "not among the workflows"));
  await expect(call("workflow.start", { workflow: "bot-job" })).rejects.toThrow(`pcx approve ${approval}`);
  expect(await call("board.listApprovals")).toMatchObject({
    approvals: [{ id: approval, subject: "bot-job", askedBy: ["bot"] }],
  });
  expect((await pcx.owner.tools.list()).filter(({ name }) => /\.(approve|reject|withdraw|decide)/.test(name))).toEqual(
    [],
  );
  for (const { approvals } of [bot, vera])
    await expect(approvals.approve(approval)).rejects.toMatchObject({ code: "denied" });

  const url = `${pcx.admin}/api/v1/approvals/${approval}`;
  const headers = { authorization: `Bearer ${tokenOf("ann")}` };
  expect([(await fetch(url, { headers })).status, (await fetch(`${url}/approve`, { headers })).status]).toEqual([
    200, 404,
  ]);
  await expect(ann.approvals.approve(approval, { hash: "0" })).rejects.toMatchObject({ code: "conflict" });
  expect(await ann.approvals.approve(approval, { comment: "ok" })).toMatchObject({ decidedBy: "ann", comment: "ok" });
  await expect(ann.approvals.approve(approval)).rejects.toMatchObject(refusal("conflict", "already decided"));
  expect((await ann.runs.list()).items.filter(({ dry }) => !dry)).toEqual([]);

  const run = await call("workflow.start", { workflow: "bot-job", wait: "30s" });
  expect(run).toMatchObject({ status: "succeeded", startedBy: "bot", steps: { write: { status: "succeeded" } } });
  await expect(call("workflow.resume", { run: run.id })).rejects.toThrow("only a person");
  await expect(vera.runs.start("bot-job")).rejects.toMatchObject({ code: "denied" });
  await expect
    .poll(() => pcx.records())
    .toContainEqual(expect.objectContaining({ sender: "workflow bot-job", caller: "bot", run: run.id, step: "fetch" }));

  const own = await add(ann, { name: "hers", steps });
  await expect(ann.approvals.approve(own.approval)).rejects.toMatchObject(refusal("denied", "another person"));
  await pcx.owner.approvals.approve(own.approval);
  await expect(bot.runs.get((await ann.runs.start("hers")).id)).rejects.toMatchObject({ code: "not_found" });
  expect((await bot.workflows.list()).map(({ name }) => name)).toEqual(["bot-job"]);
});

test("a version that asks for more waits, runs keep theirs, and a withdrawal reaches them", async () => {
  const upstream = await startUpstream(({ url }, response) => url === "/v/hang" || response.end());
  const { owner } = await startPcx({ connections: { api: upstream.connection } });
  const version = (path, method = "GET") => ({
    name: "w",
    inputs: { p: { type: "string", default: "p" } },
    steps: { go: { signal: "go" }, send: request(method, path, { needs: "go" }) },
  });
  const start = async (inputs?) => (await owner.runs.start("w", { inputs })).id;
  const finish = (id) => owner.runs.signal(id, { signal: "go" }).then(() => owner.runs.wait(id));
  await install(owner, version("/v/${{ inputs.p }}"));
  const [old, hanging, idle] = [await start(), await start({ p: "hang" }), await start()];

  expect(await add(owner, version("/v/narrower"))).toMatchObject({ version: 2, approval: null });
  const { approval } = await add(owner, version("/v/more", "POST"));
  expect(await owner.approvals.get(approval)).toMatchObject({
    added: [{ text: "http.request: POST /v/more on the connection api" }],
    removed: [{ text: "http.request: GET /v/* on the connection api" }],
  });
  expect(await finish(await start())).toMatchObject({ version: 2, status: "succeeded" });
  await owner.approvals.approve(approval);
  expect(await finish(old)).toMatchObject({ version: 1, status: "succeeded" });
  expect(upstream.seen.map(({ url }) => url)).toEqual(["/v/narrower", "/v/p"]);

  await install(owner, { name: "parent", steps: { call: { workflow: "w", timeout: "200ms" } } });
  expect((await owner.workflows.get("parent")).asks.map(({ text }) => text)).toContain(
    "http.request: POST /v/more on the connection api",
  );
  expect((await runToEnd(owner, "parent")).error).toEqual(failure("timeout", "passed its timeout"));
  const { approval: last } = await install(owner, version("/v/most", "DELETE"));
  expect((await runToEnd(owner, "parent")).error).toEqual(failure("denied", "now asks for more"));

  await owner.runs.signal(hanging, { signal: "go" });
  await expect.poll(() => upstream.seen.length).toBe(3);
  await owner.approvals.withdraw(last);
  expect((await owner.runs.wait(hanging)).error).toEqual(failure("denied", "was withdrawn"));
  expect((await finish(idle)).error).toEqual(failure("denied", "was withdrawn"));
  await expect(start()).rejects.toThrow("is not approved");
  await install(owner, version("/v/${{ inputs.p }}"));
  await owner.runs.resume(idle);
  await whenRunIs(owner, idle, "succeeded");
});

test("no expression takes a request outside what was approved", async () => {
  const upstream = await startUpstream(({ url }, response) =>
    response.writeHead(url.startsWith("/to/") ? 302 : 200, { location: decodeURIComponent(url.slice(4)) }).end(),
  );
  const dns = await startDns({ "a.shop.test": ["127.0.0.1"] });
  const { owner } = await startPcx({
    dns: { servers: [dns.address] },
    connections: { api: upstream.connection, admin: upstream.connection },
  });
  const v = "${{ inputs.v }}";
  const http = (given, within?) => ({ tool: "http.request", with: given, within });
  const steps = {
    piece: request("GET", `/users/${v}/x?q=${v}`),
    path: request("GET", v, { within: { path: "/users/*" } }),
    method: request(v, "/", { within: { method: ["GET", "PUT"] } }),
    connection: http({ connection: v }, { connection: ["api"] }),
    override: http({ connection: "api", headers: { "x-http-method-override": v } }),
    redirect: http({ connection: "api", path: `/to/${v}`, redirects: 1 }),
    url: http({ url: v }, { url: "http://*.shop.test/open/**" }),
    urlOverride: http({ url: `http://a.shop.test/?_method=${v}` }),
    tool: { tool: v, within: { tool: "memory.l*" } },
  };
  const chosen = Object.entries(steps).map(([id, step]) => [id, { ...step, if: `inputs.step == '${id}'` }]);
  await install(owner, {
    name: "w",
    inputs: { step: { type: "string" }, v: { type: "any" } },
    steps: Object.fromEntries(chosen),
  });
  const outcome = async (step, value) => (await runToEnd(owner, "w", { step, v: value })).error?.detail ?? "sent";

  // Names that are let through reach the guard, which finds them inside.
  const cases = [
    ["piece", "a/b?c#d&e=é", "sent"],
    ["piece", "..", "cannot be part of a URL"],
    ["piece", "", "cannot be part of a URL"],
    ["piece", "../../admin", "denied"],
    ["path", "/users/7?page=2", "sent"],
    ["path", "/users/7/keys", "is outside"],
    ["path", "/users/%2e%2e", "is outside"],
    ["path", "", "is outside"],
    ["method", "put", "sent"],
    ["method", "DELETE", "is outside"],
    ["connection", "api", "sent"],
    ["connection", "admin", "is outside"],
    ["override", "DELETE", "matches no rule"],
    ["redirect", "/admin", "matches no rule"],
    ["url", "http://a.shop.test/open/1", "resolves to 127.0.0.1"],
    ["url", "http://a.shop.test/shut", "is outside"],
    ["url", "http://a.shop.test:81/open/1", "is outside"],
    ["url", "http://a.shop.test@b.test/open/1", "is outside"],
    ["url", "http://a.shop.test.b.test/open/1", "is outside"],
    ["urlOverride", "GET", "resolves to 127.0.0.1"],
    ["urlOverride", "DELETE", "is outside"],
    ["tool", "memory.list", "sent"],
    ["tool", "memory.delete", "may not call memory.delete"],
  ];
  for (const [step, value, words] of cases) expect(await outcome(step, value), `${step} ${value}`).toContain(words);
  const piece = "a%2Fb%3Fc%23d%26e%3D%C3%A9";
  expect(upstream.seen.map(({ method, url }) => `${method} ${url}`)).toEqual([
    `GET /users/${piece}/x?q=${piece}`,
    "GET /users/7?page=2",
    "PUT /",
    "GET /",
    "GET /to/%2Fadmin",
  ]);
});

test("pcx.yaml owns its workflows, which may call its modules, and a tool that grows stronger is refused", async () => {
  const folder = scratchFolder();
  const file = join(folder, "flows/w.yaml");
  mkdirSync(join(folder, "flows"));
  writeFileSync(file, "name: w\nsteps: { hello: { tool: greet.hello } }");
  const config = (effect) => ({
    modules: { greet: { path: moduleWith("", { Hello: [effect, "() => ({})"] }) } },
    workflows: ["flows/*.yaml"],
  });
  const pcx = await startPcx(config("read"), { folder });
  const { owner } = pcx;
  await expect.poll(() => owner.approvals.list()).toMatchObject([{ asks: [{ text: "greet.hello", effect: "read" }] }]);
  await owner.approvals.approve((await owner.approvals.list())[0].id);
  expect((await runToEnd(owner, "w")).status).toBe("succeeded");
  await expect(add(owner, { name: "w", steps: { a: { value: 1 } } })).rejects.toThrow("belongs to pcx.yaml");

  pcx.edit(config("external"));
  await expect
    .poll(() => owner.approvals.list())
    .toMatchObject([{ added: [{ text: "greet.hello", effect: "external" }] }]);
  expect((await runToEnd(owner, "w")).error).toEqual(failure("denied", "was approved as read, and is now external"));
  await owner.approvals.reject((await owner.approvals.list())[0].id);
  expect((await pcx.cli(["apply", "--json"])).stdout).toContain('"changes":[]');

  rmSync(file);
  await expect.poll(() => owner.workflows.list()).toEqual([]);
});
