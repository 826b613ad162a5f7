import { expect, test } from "vitest";
import { checkWithoutHost } from "../../cli/check-workflows.ts";
import { describeRun } from "../../cli/run-view.ts";
import { MiB } from "../../proto/units.ts";
import { BEARER } from "../../testkit/gateway.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { blockIn } from "../../testkit/manual.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { failure, install, runToEnd, whenRunIs } from "../../testkit/workflows.ts";

/** By path, what answers in place of a page. It says whether it did. */
const mishaps = new Map();

/** `/NAME?last=N` has pages 0 to N, each with a link to the next. */
function servePage(request, response) {
  const url = new URL(request.url, `http://${request.headers.host}`);
  const { page = "0", last = "2", size = "0", then } = Object.fromEntries(url.searchParams);
  if (mishaps.get(url.pathname)?.(Number(page), response)) return;
  url.searchParams.set("page", `${Number(page) + 1}`);
  const next = page === last ? then : url;
  response.writeHead(200, { "content-type": "application/json", ...(next && { link: `<${next}>; rel="next"` }) });
  response.end(JSON.stringify([{ page: Number(page), title: `on ${page}`, filler: "x".repeat(Number(size)) }]));
}

const shared = forThisFile(async () => {
  const upstream = await startUpstream(servePage);
  const connection = { ...upstream.connection, auth: BEARER };
  return { upstream, pcx: await startPcx({ connections: { api: connection, github: connection } }) };
});

const pagesAsked = (path, { seen } = shared.upstream) =>
  seen.flatMap(({ url }) => (url.startsWith(path) ? Number(/page=(\d+)/.exec(url)?.[1] ?? 0) : []));

const paging = (first, more = {}) => ({
  tool: "http.request",
  with: { connection: "api", path: `\${{ previous == null ? ${first} : previous.next }}` },
  within: { path: ["/*"] },
  repeat: { until: "output.next == null" },
  ...more,
});
const NUMBERS = { numbers: "${{ steps.pages.output.map(each, each.body[0].page) }}" };

async function run(name, steps, outputs = {}) {
  await install(shared.pcx.owner, { name, steps, outputs });
  return runToEnd(shared.pcx.owner, name);
}

test("a dry run passes on the real first round of a read, and no value of a simulated reply", async () => {
  const { owner } = shared.pcx;
  const steps = {
    poll: { tool: "memory.get", with: { key: "absent" }, repeat: { until: "output.found" } },
    found: { value: "${{ steps.poll.output[0].found }}" },
    put: { tool: "memory.put", with: { key: "k", value: "${{ steps.found.output }}" } },
    reread: { tool: "memory.get", with: { key: "r${{ steps.put.output.revision }}" } },
  };
  const source = JSON.stringify({ name: "rehearsed", steps });
  expect((await runToEnd(owner, "rehearsed", {}, { dry: true, source })).steps).toMatchObject({
    put: { status: "simulated", input: { value: false } },
    reread: { status: "simulated", input: { key: "r${{ steps.put.output.revision }}" }, attempts: [] },
  });
});

test("the manual's paging reads every page, and a dry run shows the first request", async () => {
  const { owner } = shared.pcx;
  const { approval, name } = await owner.workflows.add({
    source: blockIn("docs/workflows.md", "Paging and polling", "yaml"),
  });
  const dry = await runToEnd(owner, name, {}, { dry: true });
  expect(dry).toMatchObject({ status: "succeeded", steps: { pages: { status: "simulated", rounds: [{}] } } });
  expect(describeRun(dry)[1]).toMatch(/1 round: would send .*\/repos\/nodejs\/undici\/issues/);
  expect(pagesAsked("/repos")).toEqual([]);

  await owner.approvals.approve(approval);
  const real = await runToEnd(owner, name);
  expect(real.outputs).toEqual({ titles: ["on 0", "on 1", "on 2"] });
  expect(real.steps.pages).toMatchObject({
    output: [{ next: expect.stringContaining("page=1") }, {}, { next: null }],
    rounds: [{}, { status: "succeeded", input: { path: expect.stringContaining("page=1") }, attempts: [{}] }, {}],
  });
  expect(describeRun(real).slice(0, 2)).toEqual([expect.stringContaining("http.request"), "    3 rounds"]);
  expect((await owner.runs.get(real.id, { step: "pages#1" })).steps["pages#1"].output.body[0].page).toBe(1);
  expect((await owner.runs.outline(real.id)).steps[0]).toMatchObject({ id: "pages", rounds: 3 });
});

test("200 pages may together be larger than any one value, and each round adds the same to the journal", async () => {
  const size = Math.round((30 * MiB) / 200);
  const pages = paging(`'/large?last=199&size=${size}'`, { repeat: { until: "output.next == null", max: 200 } });
  const { id, outputs, revision } = await run("large", { pages }, NUMBERS);
  expect(outputs.numbers).toEqual([...Array(200).keys()]);
  expect(revision).toBeLessThan(2 * 200 + 10);
  const { items } = await shared.pcx.owner.runs.changes(id);
  expect(items.filter(({ step }) => step === "pages").map(({ status }) => status)).toEqual(["running", "succeeded"]);
});

test("a next link gets neither the key nor a request beyond what was approved", async () => {
  const elsewhere = await startUpstream();
  const leadingTo = (next) => paging(`'/first?last=0&then=${encodeURIComponent(next)}'`, { onError: "continue" });
  const { steps } = await run("astray", {
    allowed: leadingTo("/second?last=0"),
    deeper: leadingTo("/admin/users"),
    away: { ...leadingTo(`${elsewhere.url}/x`), within: { path: ["/**"] } },
    noScheme: { ...leadingTo(`//127.0.0.1:${elsewhere.port}/x`), within: { path: ["/**"] } },
  });
  expect(steps).toMatchObject({
    allowed: { status: "succeeded", rounds: [{}, {}] },
    deeper: { error: failure("denied", 'deeper#1: denied: the path "/admin/users" is outside') },
    away: { status: "failed", output: [{ next: `${elsewhere.url}/x` }] },
    noScheme: { status: "failed", output: [{ next: `${elsewhere.url}/x` }] },
  });
  expect([elsewhere.sockets, pagesAsked("/admin")]).toEqual([[], []]);
});

test("a next link that leads back to its own page ends at max", async () => {
  mishaps.set("/circle", (_, response) => response.writeHead(200, { link: '</circle>; rel="next"' }).end());
  const pages = paging("'/circle'", { repeat: { until: "output.next == null", max: 4 } });
  expect(await run("circle", { pages })).toMatchObject({ status: "failed", error: { code: "too_large" } });
  expect(pagesAsked("/circle")).toHaveLength(4);
});

test("each item repeats by itself, and each round has its own retries and timeout", async () => {
  const failed = new Set();
  mishaps.set("/item-b", (page, response) => {
    if (failed.has(page)) return false;
    return failed.add(page) && (page === 1 || response.writeHead(503).end());
  });
  const pages = paging("'/item-' + item + '?last=' + string(index * 2)", {
    forEach: ["a", "b"],
    timeout: "2s",
    retry: { attempts: 2, delay: "10ms" },
  });
  const numbers = "${{ steps.pages.output.map(rounds, rounds.map(each, each.body[0].page)) }}";
  const { outputs, steps } = await run("items", { pages }, { numbers });
  expect(outputs.numbers).toEqual([[0], [0, 1, 2]]);
  const codes = steps.pages.items[1].rounds.map(({ attempts }) => attempts[0].error.code);
  expect(codes).toEqual(["upstream_failed", "timeout", "upstream_failed"]);
  expect(steps.pages.output.map((rounds) => rounds.length)).toEqual([1, 3]);
});

test("reaching max fails the step, and a resumed run goes on from the round where it stopped", async () => {
  const { owner } = shared.pcx;
  const resumed = (id, outputs) => owner.runs.resume(id, { outputs }).then(() => owner.runs.wait(id));
  mishaps.set("/resumed", (page, response) => page === 3 && response.writeHead(500).end());
  const pages = paging("'/resumed?last=4'", { repeat: { until: "output.next == null", max: 2 } });
  const { id, error } = await run("resumed", { pages }, NUMBERS);
  expect(error).toEqual(failure("too_large", "`output.next == null` is still false at repeat.max, which is 2"));
  expect((await resumed(id)).error).toEqual(failure("upstream_failed", "pages#3: "));
  mishaps.delete("/resumed");
  expect((await resumed(id)).outputs.numbers).toEqual([0, 1, 2, 3, 4]);
  expect(pagesAsked("/resumed")).toEqual([0, 1, 2, 3, 3, 4]);

  mishaps.set("/given", (page, response) => page === 1 && response.writeHead(500).end());
  const first = await run("given", { pages: paging("'/given'") }, NUMBERS);
  await expect(resumed(first.id, { pages: {} })).rejects.toThrow(
    "its output is a list; give one, or name a round such as pages#1",
  );
  const round = { body: [{ page: 7 }], next: "/given?page=2" };
  expect((await resumed(first.id, { "pages#1": round })).outputs.numbers).toEqual([0, 7, 2]);
  const second = await runToEnd(owner, "given");
  expect((await resumed(second.id, { pages: [round] })).outputs.numbers).toEqual([7]);
});

test("a workflow step repeats, an until that gives no boolean fails, and a cancel ends a pause", async () => {
  const { owner } = shared.pcx;
  const outputs = { n: "${{ steps.add.output }}" };
  await install(owner, {
    name: "add",
    inputs: { n: { type: "number" } },
    steps: { add: { value: "${{ inputs.n + 10 }}" } },
    outputs,
  });
  const counting = (repeat) => ({ workflow: "add", with: { n: "${{ round == 0 ? 0 : previous.n }}" }, repeat });
  const { steps } = await run("counts", {
    count: counting({ until: "output.n >= 30", every: "200ms" }),
    vague: counting({ until: "output.n" }),
  });
  expect(steps).toMatchObject({
    count: { output: [{ n: 10 }, { n: 20 }, { n: 30 }] },
    vague: { error: failure("invalid", "until must give true or false") },
  });
  const [first, second] = steps.count.rounds;
  expect(Date.parse(second.startedAt) - Date.parse(first.endedAt)).toBeGreaterThanOrEqual(200);
  expect(second.run).not.toBe(first.run);

  await install(owner, {
    name: "polls",
    steps: { poll: paging("'/poll'", { repeat: { until: false, every: "1h" } }) },
  });
  const waiting = await whenRunIs(owner, (await owner.runs.start("polls")).id, "waiting");
  expect(describeRun(waiting)[1]).toMatch(/1 round: until 2/);
  await owner.runs.cancel(waiting.id);
  expect((await owner.runs.get(waiting.id)).steps.poll).toMatchObject({
    status: "cancelled",
    rounds: [{ status: "succeeded" }],
  });
});

test("a pause between rounds, and a round in flight, outlast their host", async () => {
  const upstream = await startUpstream(servePage);
  const config = { connections: { api: upstream.connection } };
  const pcx = await startPcx(config);
  mishaps.set("/held", (page) => page === 1);
  const steps = {
    pages: paging("'/held'"),
    poll: paging("'/paused?last=1'", { repeat: { until: "output.next == null", every: "3s" } }),
  };
  await install(pcx.owner, { name: "w", steps, outputs: NUMBERS });
  const { id } = await pcx.owner.runs.start("w");
  await expect.poll(() => pagesAsked("/held", upstream)).toEqual([0, 1]);
  await expect.poll(async () => (await pcx.owner.runs.get(id)).steps.poll.status).toBe("waiting");
  await pcx.stop("SIGKILL");
  mishaps.delete("/held");
  const { owner } = await startPcx(config, { folder: pcx.folder });
  expect((await owner.runs.wait(id)).outputs).toEqual({ numbers: [0, 1, 2] });
  expect([pagesAsked("/held", upstream), pagesAsked("/paused", upstream)]).toEqual([
    [0, 1, 1, 2],
    [0, 1],
  ]);
});

test.each([
  [{ repeat: { until: "output.nxt == null" } }, "repeat.until: output has no field nxt; did you mean next?"],
  [{ repeat: { until: "output.status" } }, "repeat.until: must be true or false, and output.status is a whole number"],
  [{ repeat: { max: 5 } }, "repeat.until"],
  [{ repeat: { until: true, max: 100_001 } }, "repeat.max: must be at most 100000"],
  [{ repeat: undefined }, "there is no variable previous here"],
  [{ if: "previous == null" }, "if: there is no variable previous here"],
  [{ with: { connection: "api", body: "${{ previous.bdy }}" } }, "previous has no field bdy"],
  [{ with: { connection: "api", body: "${{ output.body }}" } }, "there is no variable output here"],
  [{ with: { connection: "api", path: "${{ previous.status }}" } }, "must be text, and previous.status is"],
  [{ within: undefined }, "with.path: is chosen by an expression, so list its choices"],
  [{ tool: undefined, with: undefined, within: undefined, value: 1 }, "repeat: goes only with tool or workflow"],
])("the check refuses %j", async (change, words) => {
  const check = (pages) => checkWithoutHost([{ source: JSON.stringify({ name: "w", steps: { pages } }) }]);
  await check(paging("'/a'"));
  await expect(check(paging("'/a'", change))).rejects.toThrow(words);
});
