import { join } from "node:path";
import { expect, test } from "vitest";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { failure, install, refusal, request, runToEnd, statusesOf, whenRunIs } from "../../testkit/workflows.ts";

async function startWith(handler?, config = {}) {
  const upstream = await startUpstream(handler);
  const pcx = await startPcx({ connections: { api: upstream.connection }, ...config });
  return { pcx, owner: pcx.owner, upstream, urls: () => upstream.seen.map(({ url }) => url) };
}

test("steps follow needs, if, forEach and onError, with typed inputs and outputs", async () => {
  let [open, most] = [0, 0];
  const { owner, urls } = await startWith(({ url }, response) => {
    most = Math.max(most, url.startsWith("/item") ? ++open : 0);
    response.statusCode = url.includes("bad") ? 500 : 200;
    response.setHeader("content-type", "application/json");
    setTimeout(() => response.end('{"count":2,"constructor":1}', () => url.startsWith("/item") && open--), 30);
  });
  await install(owner, {
    name: "shapes",
    inputs: { n: { type: "integer" }, label: { type: "string", default: "x" } },
    steps: {
      first: request("GET", "/first"),
      sum: { value: "${{ (steps.first.output.body.count + 1) * 1.5 }}" },
      never: request("GET", "/never", { if: "steps.sum.output > 100" }),
      after: { needs: "never", value: 1 },
      join: { value: "${{ steps.never.status == 'skipped' ? inputs.label : 'ran' }}!" },
      each: request("GET", "/item/${{ item }}", { forEach: "range(inputs.n)", concurrency: 3 }),
      shrug: request("GET", "/bad", { onError: "continue" }),
      told: { value: "${{ steps.shrug.error.code }}" },
    },
    outputs: {
      sum: { type: "number", value: "${{ steps.sum.output }}" },
      all: "${{ steps.each.output.map(r, r.status) }}",
    },
  });
  const run = await runToEnd(owner, "shapes", { n: 7 });
  expect(run).toMatchObject({
    status: "succeeded",
    outputs: { sum: 4.5, all: Array(7).fill(200) },
    steps: {
      never: { status: "skipped" },
      after: { status: "skipped" },
      join: { output: "x!" },
      told: { output: "upstream_failed" },
    },
  });
  expect([most, urls().includes("/never")]).toEqual([3, false]);
  await expect(owner.runs.start("shapes", { inputs: { n: 1.5 } })).rejects.toThrow("inputs.n: must be a whole number");
  await expect(owner.runs.start("shapes", { inputs: { n: 1, lable: "" } })).rejects.toThrow("did you mean label?");
  await expect(owner.runs.start("shapes")).rejects.toThrow("inputs.n: is required");

  await install(owner, {
    name: "fails",
    steps: {
      bad: request("GET", "/bad"),
      next: { needs: "bad", value: 1 },
      other: { sleep: "100ms" },
      last: { needs: "other", value: 1 },
    },
  });
  const failed = await runToEnd(owner, "fails");
  expect(failed).toMatchObject({ status: "failed", error: failure("upstream_failed", "step bad:") });
  expect(statusesOf(failed)).toEqual({ bad: "failed", next: "skipped", other: "succeeded", last: "succeeded" });

  const keyed = await Promise.all([1, 2, 3].map(() => owner.runs.start("fails", { idempotencyKey: "k" })));
  expect(new Set(keyed.map(({ id }) => id)).size).toBe(1);
  const page = await owner.runs.list({ limit: 2 });
  expect(page.items.map(({ id }) => id)).toEqual([keyed[0].id, failed.id]);
  expect((await owner.runs.list({ before: page.next })).items).toMatchObject([{ id: run.id }]);
  expect((await owner.runs.list({ status: "succeeded" })).items).toMatchObject([{ id: run.id }]);
});

test("retries stop where a call may have acted, cancel reaches calls, and a person resumes", async () => {
  let mended = false;
  const { owner, upstream, urls } = await startWith((asked, response) => {
    const times = urls().filter((url) => url === asked.url).length;
    if (asked.url.includes("hang")) return;
    if (asked.url.includes("cut") && !mended) return asked.socket.destroy();
    response.statusCode =
      { "/flaky": times < 3 ? 503 : 200, "/missing": 404, "/each/1": mended ? 200 : 500 }[asked.url] ?? 200;
    response.end();
  });
  const count = (url) => urls().filter((each) => each === url).length;
  const retry = { attempts: 3, delay: "10ms" };
  await install(owner, {
    name: "retries",
    steps: {
      flaky: request("POST", "/flaky", { retry }),
      missing: request("GET", "/missing", { retry }),
      slowGet: request("GET", "/hang-get", { retry, timeout: "500ms" }),
      slowPost: request("POST", "/hang-post", { retry, timeout: "500ms" }),
    },
  });
  // So that no attempt spends its time on loading the module.
  await owner.tools.call("http.request", { connection: "api" });
  const { steps } = await runToEnd(owner, "retries");
  expect(Object.values(steps).map(({ attempts }) => attempts.length)).toEqual([3, 1, 3, 1]);
  expect(steps).toMatchObject({ flaky: { status: "succeeded" }, slowPost: { error: { code: "timeout" } } });

  await install(owner, {
    name: "child",
    steps: { once: request("POST", "/child-once"), cut: request("POST", "/child-cut", { needs: "once" }) },
    outputs: { status: "${{ steps.cut.output.status }}" },
  });
  await install(owner, {
    name: "lost",
    steps: {
      once: request("POST", "/once"),
      cut: request("POST", "/cut", { retry }),
      paid: request("POST", "/cut-paid"),
      each: request("POST", "/each/${{ item }}", { forEach: [0, 1, 2], concurrency: 1 }),
      call: { workflow: "child" },
      end: { needs: ["cut", "each"], value: "${{ [steps.paid.output.status, steps.call.output.status] }}" },
    },
  });
  const lost = await runToEnd(owner, "lost");
  expect([lost.status, lost.steps.cut.status, count("/cut"), count("/each/2")]).toEqual([
    "outcome_unknown",
    "outcome_unknown",
    1,
    0,
  ]);
  mended = true;
  await expect(owner.runs.resume(lost.id, { outputs: { once: {} } })).rejects.toThrow("not a step that failed");
  await owner.runs.resume(lost.id, { outputs: { paid: { status: 201 } } });
  expect(await owner.runs.wait(lost.id)).toMatchObject({ status: "succeeded", steps: { end: { output: [201, 200] } } });
  const sent = ["/once", "/cut", "/cut-paid", "/each/0", "/each/1", "/each/2", "/child-once", "/child-cut"].map(count);
  expect(sent).toEqual([1, 2, 1, 1, 2, 1, 1, 2]);
  await expect(owner.runs.resume(lost.id)).rejects.toMatchObject(refusal("conflict", "is succeeded"));

  await install(owner, { name: "hangs", steps: { hang: request("POST", "/hang-child") } });
  await install(owner, { name: "outer", steps: { call: { workflow: "hangs" }, ask: { decision: "Go?" } } });
  const { id } = await owner.runs.start("outer");
  await expect.poll(() => count("/hang-child")).toBe(1);
  const hanging = new Promise((resolve) =>
    upstream.sockets.find((socket) => socket._httpMessage?.req.url === "/hang-child").once("close", resolve),
  );
  await owner.runs.cancel(id);
  await hanging;
  const cancelled = await owner.runs.get(id);
  expect([cancelled.status, statusesOf(cancelled)]).toEqual(["cancelled", { call: "cancelled", ask: "cancelled" }]);
  expect(await owner.runs.wait(cancelled.steps.call.run)).toMatchObject({ status: "cancelled", parent: id });
  await expect.poll(() => owner.approvals.list()).toEqual([]);
});

test("steps wait for decisions and signals, through a restart, and retention spares them", async () => {
  const { pcx, owner, upstream, urls } = await startWith();
  await install(owner, {
    name: "two",
    steps: { a: { decision: "A?" }, b: { decision: "B?" }, join: request("POST", "/join", { needs: ["a", "b"] }) },
  });
  const two = await whenRunIs(owner, (await owner.runs.start("two")).id, "waiting");
  expect(await owner.approvals.list()).toMatchObject([
    { kind: "step", asks: [{ text: "A?" }] },
    { asks: [{ text: "B?" }] },
  ]);
  await owner.approvals.approve(two.steps.a.approval, { comment: "fine" });
  await expect(owner.approvals.reject(two.steps.a.approval)).rejects.toMatchObject(
    refusal("conflict", "already decided"),
  );

  const refused = await whenRunIs(owner, (await owner.runs.start("two")).id, "waiting");
  await Promise.all([
    owner.approvals.approve(refused.steps.a.approval),
    owner.approvals.reject(refused.steps.b.approval),
  ]);
  expect((await owner.runs.wait(refused.id)).steps.join.status).toBe("skipped");

  await install(owner, {
    name: "late",
    steps: {
      ask: { decision: "Quick?", expires: "50ms" },
      yes: request("POST", "/yes", { needs: "ask" }),
      chase: request("POST", "/chase", { if: "steps.ask.output.expired" }),
    },
  });
  const late = await runToEnd(owner, "late");
  await expect(owner.approvals.approve(late.steps.ask.approval)).rejects.toMatchObject(
    refusal("conflict", "is expired"),
  );
  expect(urls()).toEqual(["/chase"]);

  await install(owner, {
    name: "signals",
    steps: { go: { signal: "go" }, paid: { needs: "go", signal: "paid", forEach: [1, 2] }, nap: { sleep: "1500ms" } },
  });
  const { id } = await owner.runs.start("signals");
  for (const payload of [1, 1, 2])
    await owner.runs.signal(id, { signal: "paid", payload, idempotencyKey: `${payload}` });
  await expect(owner.runs.signal(id, { signal: "payed" })).rejects.toThrow("its signals are: go, paid");

  const unanswered = await owner.runs.start("two");
  await pcx.stop("SIGKILL");
  const config = { connections: { api: upstream.connection } };
  const { owner: again, edit } = await startPcx(config, { folder: pcx.folder });
  await again.runs.signal(id, { signal: "go" });
  expect((await again.runs.wait(id)).steps.paid.output).toMatchObject([{ payload: 1 }, { payload: 2 }]);
  await again.approvals.approve(two.steps.b.approval);
  expect((await again.runs.wait(two.id)).steps.a.output).toMatchObject({
    approved: true,
    by: "owner",
    comment: "fine",
  });
  expect(urls()).toEqual(["/chase", "/join"]);

  edit({ ...config, runs: { retention: "100ms" } });
  await expect.poll(async () => (await again.runs.list()).items).toMatchObject([{ id: unanswered.id }]);
  await expect(again.runs.get(late.id)).rejects.toMatchObject({ code: "not_found" });
});

test("a bad expression fails its own step, and 1,000 steps, 10,000 items and large values are within the limits", async () => {
  const { owner } = await startWith((_, response) => response.end("x".repeat(3_000_000)));
  await install(owner, {
    name: "bad",
    steps: {
      missing: { value: "${{ trigger.nothing }}" },
      endless: { value: "${{ range(9000).all(a, range(9000).all(b, a + b >= 0)) }}" },
      huge: { value: `\${{ ['0123456789']${".map(s, [s, s])".repeat(24)} }}` },
      wide: { forEach: "range(100001)", value: 1 },
      notList: { forEach: "1 + 1", value: 1 },
      notBoolean: { if: "1 + 1", value: 1 },
      pattern: { value: `\${{ '${"a".repeat(40)}!'.matches('^(a+)+$') }}` },
    },
  });
  expect((await runToEnd(owner, "bad")).steps).toMatchObject({
    missing: { error: failure("invalid", "`trigger.nothing` failed") },
    endless: { error: failure("invalid", "a + b >= 0))` failed: it ran for over 1000 ms") },
    huge: { error: failure("invalid", "['0123456789']") },
    wide: { error: failure("too_large", "up to 100000 items") },
    notList: { error: failure("invalid", "must give a list") },
    notBoolean: { error: failure("invalid", "must give true or false") },
    pattern: { status: "succeeded", output: false },
  });

  const chain = Array.from({ length: 1000 }, (_, at) => [`s${at + 1}`, { value: `\${{ steps.s${at}.output + 1 }}` }]);
  const steps = {
    s0: { value: 0 },
    ...Object.fromEntries(chain),
    each: { forEach: "range(10000)", value: "${{ item + steps.s1000.output }}" },
    large: request("GET", "/large"),
  };
  const outputs = {
    sum: "${{ sum(steps.each.output.map(n, n - 1000)) }}",
    size: "${{ size(steps.large.output.body) }}",
  };
  await install(owner, { name: "big", steps, outputs });
  const big = await runToEnd(owner, "big");
  expect(big.error).toBeUndefined();
  expect([big.outputs, big.steps.large.output.body.length]).toEqual([{ sum: 49_995_000, size: 3_000_000 }, 3_000_000]);

  const again = { tool: "workflow.start", with: { workflow: "loop" } };
  await install(owner, { name: "loop", steps: { again } });
  await owner.runs.start("loop");
  await expect
    .poll(async () => (await owner.runs.list({ workflow: "loop", status: "failed" })).items)
    .toMatchObject([{ error: failure("denied", "limit of 8 runs") }]);
});

test("waiting runs that no longer fit in memory still wake, and a backup carries them", async () => {
  const { pcx, owner, urls } = await startWith((_, response) => response.end("x".repeat(12_000_000)));
  const steps = {
    large: request("GET", "/large"),
    nap: { needs: "large", sleep: "2s" },
    go: { needs: "nap", signal: "go" },
    size: { needs: "go", value: "${{ size(steps.large.output.body) }}" },
  };
  await install(owner, { name: "w", steps });
  const ids = await Promise.all([1, 2, 3].map(async () => (await owner.runs.start("w")).id));
  const statusOf = async (id, step) => (await owner.runs.get(id, { step })).steps[step].status;
  for (const id of ids) await expect.poll(() => statusOf(id, "go")).toBe("waiting");

  const { owner: restored } = await startPcx({ callers: {} }, { args: ["--key", join(pcx.folder, ".pcx/key")] });
  await restored.restore(await new Response(await owner.backup()).blob());
  expect(await restored.runs.get(ids[0], { step: "go" })).toMatchObject({ status: "waiting", held: true });
  await restored.runs.resume(ids[0], {});
  for (const [id, client] of [...ids.map((each) => [each, owner]), [ids[0], restored]]) {
    await client.runs.signal(id, { signal: "go" });
    expect((await client.runs.get(id, { step: "size", wait: "30s" })).steps.size.output).toBe(12_000_000);
  }
  expect(urls()).toHaveLength(3);
});
