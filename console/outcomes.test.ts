/** What the pages say of dry runs, versions, questions, resumed runs, rounds, conversations and modules. */
import { text } from "node:stream/consumers";
import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { type Script, startAgents } from "../testkit/agents.ts";
import { openConsole } from "../testkit/browser.ts";
import { questionAbout } from "../testkit/confirm.ts";
import { act, button, inPanel, isSound, link, runIs, see, step } from "../testkit/console.ts";
import { tokenOf, until, withTokens } from "../testkit/gateway.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { startSessionServer } from "../testkit/remote-mcp.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { add, install, request, runToEnd, whenRunIs } from "../testkit/workflows.ts";

const SHOP = {
  openapi: "3.1.0",
  info: { title: "Shop", version: "1.0" },
  paths: { "/orders": { get: { operationId: "listOrders", summary: "Lists orders." } } },
};

/** Its message is the paths to post to. */
const payer: Script = ({ message, results }) =>
  results.length > 0 || !message.startsWith("/")
    ? `Done with ${message}`
    : message.split(" ").map((path) => ["http_request", { connection: "api", method: "POST", path }]);

const restless: Script = ({ message }) => (message === "Go round" ? [["memory_list"]] : "At rest");

const pcx = forThisFile(async () => {
  const api = { seen: [] as string[], down: new Set<string>() };
  const upstream = await startUpstream(async (incoming, response) => {
    const { url = "" } = incoming;
    await text(incoming);
    api.seen.push(url);
    if (url === "/lost") response.destroy();
    else if (url !== "/hang") response.writeHead(api.down.delete(url) ? 503 : 200).end(`reply to ${url}`);
  });
  const tracker = await startSessionServer();
  const config = {
    connections: {
      api: { ...upstream.connection, confirm: ["POST /refunds"] },
      tracker: tracker.connection,
      unreachable: { url: tracker.url },
    },
    callers: withTokens({ ada: { kind: "person", role: "approver" } }),
    modules: {
      shop: { openapi: { connection: "api", document: SHOP, operations: ["*"] } },
      tracker: { mcp: { connection: "tracker" } },
      silent: { mcp: { connection: "unreachable" } },
    },
    agents: {
      payer: { model: "script/payer", tools: ["http.request"], connections: ["api"], confirm: ["http.request"] },
      restless: { model: "script/restless", tools: ["memory.list"], limits: { steps: 2 } },
    },
  };
  return { ...(await startAgents(config, { payer, restless })), api, tracker };
});

const rowsOf = (page: Page) => page.locator("tbody tr").allTextContents();

test("a plain approver's dry run goes through, and shows no made-up value", async () => {
  const body = { cents: "${{ steps.order.output.status * 100 }}", note: "${{ steps.order.output.body }}", fee: 5 };
  const steps = {
    rate: { tool: "memory.get", with: { key: "rate" } },
    order: request("GET", "/orders/7"),
    pay: { tool: "http.request", with: { connection: "api", method: "POST", path: "/refunds", body }, needs: ["rate"] },
    tell: request("POST", "/told/${{ steps.pay.output.status }}"),
  };
  const { approval } = await add(pcx.owner, { name: "refund", steps });
  const page = await openConsole(pcx, `/approvals/${approval}`, { token: tokenOf("ada") });
  await act(page, "Dry run");
  await see(page, /succeeded Version 1, started by ada/);
  await see(page, "Nothing was read, since this dry run has the rights of ada, which lack memory.get");
  await see(page, JSON.stringify(body, null, 2));
  await see(page, "This would be held until a person approves it");
  await see(page, "/told/${{ steps.pay.output.status }}");
  await isSound(page);
  await link(page, "order").click();
  await inPanel(page, "Nothing was sent, so there is no reply");
  expect(await page.getByRole("heading", { name: "Output" }).count()).toBe(0);

  const { steps: real } = await runToEnd(pcx.owner, "refund", {}, { dry: true });
  expect(real.rate).toMatchObject({ status: "succeeded", output: { found: false } });
});

test("a dry run is not shown for a version that arrives after it, while Approve is open", async () => {
  const version = (cents: number) => ({
    name: "payout",
    steps: {
      pay: { tool: "http.request", with: { connection: "api", method: "POST", path: "/pay", body: { cents } } },
    },
  });
  const { approval } = await add(pcx.owner, version(5));
  const page = await openConsole(pcx, `/approvals/${approval}`);
  await act(page, "Dry run");
  await see(page, '"cents": 5');
  await button(page, "Approve").click();
  expect(await add(pcx.owner, version(5000))).toMatchObject({ approval, version: 2 });
  const dialog = page.getByRole("dialog", { name: "Approve version 1 of payout?" });
  await dialog.getByText("This has changed since you opened the dialog").waitFor();
  await button(page, "Close").click();
  await see(page, "Version 2 has had no dry run yet");
  expect(await page.getByText('"cents": 5').count()).toBe(0);
  await act(page, "Dry run");
  await see(page, '"cents": 5000');
  await link(page, "version 2 of payout").click();
  await see(page, "This page shows version 2");
});

test("after a rejection each version opens, and a superseded approval keeps its approver", async () => {
  const version = (name: string) => ({ name: "changing", steps: { [name]: request("POST", `/${name}`) } });
  const first = await install(pcx.owner, version("first"));
  await install(pcx.owner, version("second"));
  await pcx.owner.approvals.reject((await add(pcx.owner, version("third"))).approval);

  const page = await openConsole(pcx, "/workflows/changing");
  await step(page, "second").waitFor();
  await isSound(page);
  await link(page, "Version 3").click();
  await step(page, "third").waitFor();
  await link(page, "Versions").click();
  await link(page, "Version 1").click();
  await step(page, "first").waitFor();
  await link(page, "What it may do").click();
  await see(page, "POST /first");
  await page.goto(`/console/approvals/${first.approval}`);
  await see(page, /Approved by owner.*no longer in force/);
});

test("what waits is listed oldest first, also after a row that has since been decided", async () => {
  const asked: string[] = [];
  for (const name of "abcdef")
    asked.push((await add(pcx.owner, { name: `queue-${name}`, steps: { one: request("POST", "/") } })).approval);
  const page = await openConsole(pcx, "/board");
  await see(page, "queue-f");
  expect((await rowsOf(page)).flatMap((row) => /queue-(\w)/.exec(row)?.[1] ?? []).join("")).toBe("abcdef");
  await pcx.owner.approvals.reject(asked[1]);
  const next = await pcx.owner.approvals.list({ order: "oldest", after: asked[1], limit: 2 });
  expect(next.map(({ id }) => id)).toEqual(asked.slice(2, 4));
});

test("a question shows its text and its answer", async () => {
  const steps = {
    ask: { decision: "Refund ${{ inputs.cents }} cents?" },
    late: { signal: "paid", expires: "10ms" },
  };
  await install(pcx.owner, { name: "asking", inputs: { cents: { type: "integer" } }, steps });
  const { id } = await pcx.owner.runs.start("asking", { inputs: { cents: 500 } });
  const question = await questionAbout(pcx.owner, "Refund 500");
  const page = await openConsole(pcx, `/runs/${id}?step=ask`);
  await inPanel(page, "ask: Refund 500 cents?");
  await pcx.owner.approvals.reject(question.id);
  await step(page, "ask").and(page.locator(".bad")).waitFor();
  await link(page, "1 expired").waitFor();
  await see(page, "A person said no at ask.");
  await isSound(page);
  await link(page, "1 rejected").click();
  await expect.poll(() => rowsOf(page)).toEqual([expect.stringMatching(/^askrejected/)]);

  await page.goto(`/console/runs/${(await runToEnd(pcx.owner, "asking", { cents: 7 }, { dry: true })).id}?step=ask`);
  await inPanel(page, "ask: Refund 7 cents?");
});

test("Resume says which version it keeps, and steps are timed from the resumption", async () => {
  const steps = { call: request("POST", "/flaky"), after: { needs: ["call"], value: 1 } };
  await install(pcx.owner, { name: "resumed", steps });
  pcx.api.down.add("/flaky");
  const failed = await runToEnd(pcx.owner, "resumed");
  await install(pcx.owner, { name: "resumed", description: "Mended", steps });
  const page = await openConsole(pcx, `/runs/${failed.id}?step=after`);
  await button(page, "Resume").click();
  await see(page, /keeps version 1.*Version 2 is in force now/);
  await isSound(page);
  await button(page, "Resume run").click();
  await runIs(page, "succeeded");
  const { resumedAt, steps: timed } = await pcx.owner.runs.outline(failed.id, {});
  expect(timed.map(({ startedAt }) => startedAt >= resumedAt)).toEqual([true, true]);
  await page.locator(`.step-panel time[datetime="${timed[1].startedAt}"]`).first().waitFor();
});

test("any of hundreds of rounds opens, and only that one's values are fetched", async () => {
  const pages = request("GET", "/page/${{ round }}", {
    repeat: { until: "round == 299", max: 300 },
    retry: { attempts: 2, delay: "1ms" },
  });
  const each = {
    forEach: "['a', 'b']",
    ...request("GET", "/${{ item }}/${{ round }}"),
    repeat: { until: "round == 2" },
  };
  await install(pcx.owner, { name: "paging", steps: { pages, each } });
  pcx.api.down.add("/page/41");
  const { id } = await whenRunIs(pcx.owner, (await runToEnd(pcx.owner, "paging")).id, "succeeded");
  const page = await openConsole(pcx, "/");
  const replies: Promise<string>[] = [];
  page.on("response", (reply) => void (reply.url().includes("step=") && replies.push(reply.text().catch(() => ""))));
  await page.goto(`/console/runs/${id}`);
  await step(page, "pages").getByText("300 rounds").waitFor();
  await inPanel(page, "reply to /page/299");
  await button(page, "Next that was tried again").click();
  await inPanel(page, "reply to /page/41");
  await isSound(page);
  await button(page, "Previous round").click();
  await page.waitForURL(/step=pages%2340$/);
  await inPanel(page, "reply to /page/40");
  expect((await Promise.all(replies)).join()).not.toContain("reply to /page/100");

  await page.goto(`/console/runs/${id}?step=each[1]%230`);
  await inPanel(page, "reply to /b/0");
  await page.getByLabel("Round, from 0 to 2").fill("2");
  await inPanel(page, "reply to /b/2");
});

test("a conversation says what became of each call, and keeps its stops", async () => {
  const { conversation } = await pcx.owner.agents.start("payer", { message: "/lost /refused /hang /queued" });
  const page = await openConsole(pcx, `/agents/payer/${conversation}`);
  const states = () => page.locator(".call .badge").allTextContents();
  const answer = async (verb: "approve" | "reject", path: string) =>
    pcx.owner.approvals[verb]((await questionAbout(pcx.owner, path)).id);
  const say = async (message: string) => {
    await page.getByLabel("Message").fill(message);
    await button(page, "Send").click();
  };
  await answer("approve", "/lost");
  await answer("reject", "/refused");
  await expect.poll(states).toEqual(["may have taken effect", "rejected", "asked a person", "queued"]);
  await answer("approve", "/hang");
  await until(() => pcx.api.seen.includes("/hang"));
  await expect.poll(states).toEqual(["may have taken effect", "rejected", "running", "queued"]);
  expect(await link(page, "Review this call").count()).toBe(0);

  await button(page, "Stop").click();
  await see(page, "owner stopped the turn");
  await say("/unanswered");
  await link(page, "Review this call").waitFor();
  await button(page, "Stop").click();
  await page.getByRole("status").getByText("owner stopped the turn").waitFor();
  await say("Thanks");
  await see(page, "Done with Thanks");
  await expect
    .poll(states)
    .toEqual(["may have taken effect", "rejected", "may have taken effect", "not made", "not made"]);
  expect(await page.getByRole("log").getByText("owner stopped the turn").count()).toBe(2);
  await isSound(page);
});

test("an error stays in its conversation after the next message", async () => {
  const { conversation } = await pcx.owner.agents.start("restless", { message: "Go round" });
  const page = await openConsole(pcx, `/agents/restless/${conversation}`);
  const error = await page.locator("[role=status] .notice.bad").innerText();
  await page.getByLabel("Message").fill("Rest");
  await button(page, "Send").click();
  await see(page, "At rest");
  expect(await page.getByRole("log").locator(".notice.bad").allInnerTexts()).toEqual([error]);
});

test("a remote or an OpenAPI module shows its connection, its operations and what holds it up", async () => {
  const page = await openConsole(pcx, "/modules");
  await see(page, "remote MCP server");
  await link(page, "shop").click();
  await see(page, "OpenAPI description");
  await see(page, "GET /orders");
  expect(await link(page, "api").getAttribute("href")).toBe("/console/connections/api");
  await isSound(page);
  await link(page, "shop.listOrders").click();
  await see(page, "It sends GET /orders on the connection api");

  await page.goto("/console/modules/silent");
  await link(page, "Test its connection, or log in").waitFor();
  await isSound(page);

  pcx.tracker.tools.count = "Does something else.";
  await pcx.owner.tools.call("tracker.announce");
  await until(async () => {
    await pcx.owner.tools.call("tracker.count").catch(() => {});
    return (await pcx.owner.approvals.list({ kind: "tool-list" }))[0];
  });
  await page.goto("/console/modules/tracker");
  await link(page, "Review the request").click();
  await see(page, "Does something else.");
});
