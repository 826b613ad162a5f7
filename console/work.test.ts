/** The pages for the board, workflows, modules and agents, in Chromium. */
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { type Script, startAgents } from "../testkit/agents.ts";
import { HOSTILE, openConsole, PHONE } from "../testkit/browser.ts";
import { questionAbout } from "../testkit/confirm.ts";
import { act, button, inPanel, isSound, link, runIs, see, step } from "../testkit/console.ts";
import { installApproved, typescriptProbe } from "../testkit/custom-modules.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { moduleWith } from "../testkit/modules.ts";
import { needs } from "../testkit/needs.ts";
import { runPcx, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { add, install, request, runToEnd, whenRunIs } from "../testkit/workflows.ts";

const VIEWER = `viewer-${TOKEN}`;
const APPROVER = `approver-${TOKEN}`;

const helper: Script = ({ message, results }) => {
  if (message === "Think for ever") return new Promise(() => {});
  if (results.length === 0) return [["memory_list"], ["memory_put", { key: "plan", value: HOSTILE }]];
  return `Done ${HOSTILE}`;
};

const pcx = forThisFile(async () => {
  const api = { seen: [] as string[], isDown: false };
  const upstream = await startUpstream(({ method, url }, response) => {
    api.seen.push(`${method} ${url}`);
    response.writeHead(api.isDown ? 500 : 200, { "content-type": "text/plain" }).end(HOSTILE);
  });
  const settings = `key: { type: "string", secret: true }, size: { type: "integer" }, zone: { type: "string" }`;
  const path = moduleWith(`description: ${JSON.stringify(HOSTILE)}, settings: { ${settings} }`, {
    Peek: ["read", "(ctx, asked) => (ctx.log(asked.say), { ...ctx.settings, ...asked })"],
  });
  const config = {
    // The same server, without the exception that lets the other be reached.
    connections: { api: upstream.connection, inside: { url: upstream.url } },
    callers: {
      vera: { kind: "person", role: "viewer", token: VIEWER },
      ada: { kind: "person", role: "approver", token: APPROVER },
    },
    modules: { mine: { path, settings: { zone: "eu" } } },
    agents: { helper: { model: "script/helper", tools: ["memory.*"], confirm: ["memory.put"] } },
  };
  return { ...(await startAgents(config, { helper })), api, upstream };
});

test("a workflow is approved, started from its form, and its refusal read on its step", async () => {
  const inside = { tool: "http.request", with: { connection: "inside" }, needs: ["fetch"] };
  const inputs = { repo: { type: "string" }, count: { type: "integer", default: 2 }, tags: { type: "array" } };
  const steps = { fetch: request("GET", "/repos/${{ inputs.repo }}"), inside };
  const on = { cron: "0 0 29 2 *", with: { repo: "node", tags: [] } };
  await add(pcx.owner, { name: "stars", description: HOSTILE, inputs, steps, on });
  const page = await openConsole(pcx, "/board");
  const waiting = link(page, "Let the workflow stars run?");
  await waiting.waitFor();
  await isSound(page);
  await waiting.click();
  await see(page, "Fetch data from api");
  await see(page, "Starts by itself");
  await see(page, "on the schedule 0 0 29 2 * (UTC)");
  await act(page, "Dry run", { repo: "undici", tags: "[]" });
  await see(page, "/repos/undici");
  expect(pcx.api.seen).toEqual([]);
  await isSound(page);
  await act(page, "Approve");
  await see(page, "Approved by owner");

  await link(page, "Workflows").click();
  await see(page, HOSTILE);
  await isSound(page);
  await link(page, "stars").click();
  await step(page, "fetch").waitFor();
  await isSound(page);
  await button(page, "Start").click();
  await page.getByLabel("repo").fill("node");
  await page.getByLabel("tags").fill("{}");
  await button(page, "Start run").click();
  await page
    .getByRole("alert")
    .getByText(/^tags: must be a list/)
    .waitFor();
  await page.getByLabel("tags").fill('["a"]');
  await button(page, "Start run").click();
  await runIs(page, "failed");
  await inPanel(page, "which is not reached from here");
  expect(pcx.api.seen).toEqual(["GET /repos/node"]);
  await isSound(page);

  await step(page, "inside").press("ArrowUp");
  await page.waitForURL(/\/console\/runs\/run_\w+\?step=fetch$/);
  await page.reload();
  await inPanel(page, JSON.stringify(HOSTILE));
  await link(page, "Inputs and outputs").click();
  await see(page, /"repo": "node",\s+"count": 2,\s+"tags": \[\s+"a"/);
  await link(page, "1 failed").click();
  await link(page, "inside").waitFor();
  expect(await link(page, "fetch").count()).toBe(0);
  await isSound(page);
});

test("a viewer reads and cannot decide, while an approver can, on a phone", async () => {
  const ask = async (method: string) =>
    (await add(pcx.owner, { name: "post", steps: { send: request(method, "/notes") } })).approval as string;
  const id = await ask("POST");
  const viewer = await openConsole(pcx, `/approvals/${id}`, { token: VIEWER });
  await see(viewer, "Only an approver or an admin can decide this.");
  await see(viewer, "no dry run yet");
  expect(await viewer.getByRole("main").getByRole("button").count()).toBe(0);
  const approveAs = (page: Page, approval: string) =>
    page.evaluate(`fetch("/api/v1/approvals/${approval}/approve", { method: "POST", headers: { "pcx-console": "1" } })
      .then((reply) => reply.json())`);
  expect(await approveAs(viewer, id)).toMatchObject({ status: 403, detail: expect.stringContaining("approver or") });

  const approver = await openConsole(pcx, `/approvals/${id}`, { token: APPROVER, viewport: PHONE });
  await act(approver, "Approve");
  expect(await pcx.owner.approvals.get(id)).toMatchObject({ status: "approved", decidedBy: "ada" });
  const change = await ask("DELETE");
  await approver.goto(`/console/approvals/${change}`);
  await see(approver, /New\s*Delete data in api/);
  await see(approver, /No longer asked for\s*Send data to api/);
  await act(approver, "Reject", { Comment: HOSTILE });
  await see(approver, HOSTILE);
  expect(await pcx.owner.approvals.get(change)).toMatchObject({ status: "rejected", comment: HOSTILE });
  expect(await approveAs(approver, await ask("PUT"))).toMatchObject({ status: "approved" });
});

test("a run is coloured as it goes, and can be resumed and cancelled", async () => {
  const steps = { call: request("GET", "/flaky"), go: { needs: ["call"], signal: "go" } };
  await install(pcx.owner, { name: "flaky", steps: { ...steps, rest: { needs: ["go"], sleep: "1h" } } });
  pcx.api.isDown = true;
  const { id } = await runToEnd(pcx.owner, "flaky");
  pcx.api.isDown = false;
  const page = await openConsole(pcx, `/runs/${id}`);
  await step(page, "call").and(page.locator(".bad")).waitFor();
  await act(page, "Resume");
  await step(page, "call").and(page.locator(".good")).waitFor();
  await act(page, "Send the signal");
  await step(page, "rest").getByText("waiting").waitFor({ state: "attached" });
  await act(page, "Cancel run");
  await runIs(page, "cancelled");
  expect((await pcx.owner.runs.get(id)).status).toBe("cancelled");
});

test("among 500 steps, a link to one item of a step brings it into view", async () => {
  const chain = Array.from({ length: 499 }, (_, at) => [`s${at}`, { value: at, needs: at < 9 ? [] : [`s${at - 9}`] }]);
  const last = { needs: ["s498"], forEach: "[1, 2, 3]", value: "item ${{ item }}" };
  await install(pcx.owner, { name: "large", steps: { ...Object.fromEntries(chain), last } });
  const { id } = await runToEnd(pcx.owner, "large");
  const page = await openConsole(pcx, `/runs/${id}?step=last[2]`);
  await inPanel(page, '"item 3"');
  const isInView = async (name: string) => {
    const [box, frame] = [await step(page, name).boundingBox(), await page.locator(".graph").boundingBox()];
    return box.x > frame.x && box.x < frame.x + frame.width && box.y > frame.y && box.y < frame.y + frame.height;
  };
  await expect.poll(() => isInView("last")).toBe(true);
  expect(await isInView("s0")).toBe(false);
  await button(page, "Fit").click();
  await expect.poll(() => isInView("s0")).toBe(true);
});

test("a module's settings are saved, its tool is tried, and its log is read", async () => {
  const page = await openConsole(pcx, "/modules");
  await see(page, HOSTILE);
  await isSound(page);
  await link(page, "mine").click();
  await link(page, "mine.peek").waitFor();
  await isSound(page);
  await link(page, "Settings").click();
  await see(page, "eu set in pcx.yaml");
  await page.getByLabel("key").fill("sk-typed-in");
  await button(page, "Save settings").click();
  await see(page, "It is set, and never shown");
  expect(await page.getByLabel("key").inputValue()).toBe("");
  await page.getByLabel("size").fill("3");
  await button(page, "Save settings").click();
  await expect.poll(async () => (await pcx.owner.modules.get("mine")).settings.size).toBe(3);
  await isSound(page);

  await page.goto("/console/modules/mine/tools/peek");
  await page.getByLabel("arguments").fill(JSON.stringify({ say: `said ${HOSTILE}` }));
  await button(page, "Call").click();
  await see(page, '"key": "sk-typed-in"');
  await page.getByLabel("arguments").fill('{"say":"a","id":7615917337495251239,"rate":0.1234567890123456789}');
  await button(page, "Call").click();
  await see(page, /"id": 7615917337495251239,\s+"rate": 0.1234567890123456789/);
  await page.goto("/console/modules/mine?tab=log");
  await see(page, `said ${HOSTILE}`);

  await page.goto("/console/modules/http/tools/request");
  await page.getByLabel("connection").fill("api");
  await page.getByLabel("path", { exact: true }).fill("/tried");
  await button(page, "Add to accept").click();
  await page.getByLabel("accept 1").fill("404");
  await page.getByLabel("query").fill('{"rate":0.1234567890123456789}');
  await button(page, "Call").click();
  await see(page, JSON.stringify(HOSTILE));
  expect(pcx.api.seen.at(-1)).toBe("GET /tried?rate=0.1234567890123456789");
  await isSound(page);
});

test("a custom module's request shows how its code differs, hidden characters included", async () => {
  needs("deno");
  await installApproved(pcx.owner, typescriptProbe());
  const { approval } = await pcx.owner.modules.install(typescriptProbe({ top: `// \u202e${HOSTILE}` }));
  const page = await openConsole(pcx, `/approvals/${approval}`);
  await page.locator("ins").waitFor();
  expect(await page.locator("ins").allTextContents()).toEqual([`// \\u{202e}${HOSTILE}`]);
  await isSound(page);
});

test("a held request shows its URL, headers and body as text, and a yes sends it", async () => {
  await pcx.owner.connections.create({ name: "bank", ...pcx.upstream.connection, confirm: ["POST /**"] });
  const input = {
    connection: "bank",
    method: "POST",
    path: "/refunds",
    headers: { account: "a9" },
    body: `\u202e${HOSTILE}`,
  };
  const calling = pcx.owner.tools.call("http.request", input);
  const page = await openConsole(pcx, `/approvals/${(await questionAbout(pcx.owner, "/refunds")).id}`);
  for (const text of [`${pcx.upstream.url}/refunds`, "account: a9", `\\u{202e}${HOSTILE}`]) await see(page, text);
  await isSound(page);
  await act(page, "Approve");
  expect(await calling).toMatchObject({ status: 200 });
});

test("an agent's calls show as they happen, one waits for a yes, and a turn can be stopped", async () => {
  const page = await openConsole(pcx, "/agents");
  await link(page, "helper").waitFor();
  await isSound(page);
  await link(page, "helper").click();
  await page.getByLabel("Begin a conversation").fill("Make a plan");
  await isSound(page);
  await page.getByLabel("Begin a conversation").press("Enter");
  await see(page, /memory.list.*answered/);
  await see(page, /memory.put.*asked a person/);
  await isSound(page);
  await link(page, "Review this call").click();
  await page.getByRole("definition").getByText(HOSTILE).waitFor();
  await act(page, "Approve");
  await link(page, "See the conversation").click();
  await see(page, `Done ${HOSTILE}`);

  await page.getByText("succeeded").waitFor();
  await page.getByLabel("Message").fill("Think for ever");
  await button(page, "Send").click();
  await button(page, "Stop").click();
  await see(page, "owner stopped the turn");
  expect((await pcx.owner.agents.conversations("helper")).items).toMatchObject([{ status: "cancelled" }]);
});

test("an admin keeps tasks on a board, which a viewer can only read", async () => {
  const page = await openConsole(pcx, "/board?tab=tasks");
  await act(page, "New board", { Name: "launch" });
  await link(page, "launch").click();
  await act(page, "New task", { Title: HOSTILE, Assignee: "helper" });
  await see(page, HOSTILE);
  await isSound(page);
  await page.getByText(HOSTILE).click();
  await act(page, "Edit task", { Title: "Write the page", Assignee: "" });
  await act(page, "Add a comment", { Comment: "Keep it short" });

  const viewer = await openConsole(pcx, new URL(page.url()).pathname.replace("/console", ""), { token: VIEWER });
  for (const text of ["Write the page", "Unassigned", "Keep it short"]) await see(viewer, text);
  await isSound(viewer);
  expect(await viewer.getByRole("main").getByRole("button").count()).toBe(0);
});

test("after a restore, one held run is released on its page and the rest are cancelled from the board", async () => {
  const old = await startPcx({});
  await install(old.owner, { name: "later", steps: { go: { signal: "go" } } });
  const start = async () => whenRunIs(old.owner, (await old.owner.runs.start("later", {})).id, "waiting");
  const [kept, dropped] = [await start(), await start()];
  const folder = scratchFolder();
  await old.cli(["backup", `${folder}/pcx.backup`]);
  await runPcx(["restore", "pcx.backup"], { cwd: folder });
  const restored = await startPcx({}, { folder });

  const page = await openConsole(restored, "/board");
  await link(page, "Let the restored work of later go on?").click();
  await page.waitForURL(/approvals/);
  const hold = page.url();
  await link(page, "See the held runs").click();
  await page.locator(`a[href*="${kept.id}"]`).click();
  await runIs(page, "held");
  await isSound(page);
  await act(page, "Release");
  await runIs(page, "waiting");
  await page.goto(hold);
  await act(page, "Reject");
  await whenRunIs(restored.owner, dropped.id, "cancelled");
  await whenRunIs(restored.owner, kept.id, "waiting");
});
