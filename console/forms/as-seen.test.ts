/** A form or dialog does what the person saw, or nothing, whatever happens around it. In Chromium. */
import type { Page } from "playwright-core";
import { describe, expect, test } from "vitest";
import { startAgents, startScripted } from "../../testkit/agents.ts";
import { openConsole } from "../../testkit/browser.ts";
import { button, link, isSound as passesAxe, runIs } from "../../testkit/console.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { logMillionRecords } from "../../testkit/million-records.ts";
import { runPcx, TOKEN } from "../../testkit/pcx.ts";
import { add, install, refusal, request } from "../../testkit/workflows.ts";

const LAB_ADMIN = `lab-${TOKEN}`;
const OTHER_ADMIN = `other-${TOKEN}`;
const URL = "https://api.test";
const STALE = "This has changed since you opened the dialog";

const config = {
  connections: { api: { url: URL } },
  callers: { otto: { kind: "person", role: "admin", token: OTHER_ADMIN } },
  workspaces: { lab: { callers: { lena: { kind: "person", role: "admin", token: LAB_ADMIN } } } },
  agents: { helper: { model: "script/helper" } },
};

const single = forThisFile(() => startAgents(config, { helper: () => "Done" }));

async function startBusyMesh() {
  const [fleet, { connection }] = await Promise.all([startFleet(), startScripted({ helper: () => "Done" })]);
  const connections = { ...config.connections, script: connection };
  const [host] = await Promise.all([fleet.host({ config: { ...config, connections } }), fleet.node("node-1")]);
  await logMillionRecords(fleet.nats);
  return host;
}

const field = (page: Page, label: string) => page.getByLabel(label, { exact: true });
const submit = (page: Page) => page.locator("dialog [type=submit]");
const alert = (page: Page, text: string | RegExp) => page.getByRole("alert").getByText(text).first().waitFor();
const closed = (page: Page) => page.locator("dialog").waitFor({ state: "detached" });
/** As when the person comes back to the tab. */
const refresh = (page: Page) => page.evaluate("dispatchEvent(new Event('visibilitychange'))");

/** Runs `other` after the page has sent this request, and before the host gets it. */
function overtake(page: Page, path: RegExp, other: () => Promise<unknown>) {
  return page.route(path, (route) => other().then(() => route.continue()), { times: 1 });
}

function loseReply(page: Page, path: RegExp) {
  return page.route(path, (route) => route.fetch().then(() => route.abort()), { times: 1 });
}

describe.each(["in one process", "over NATS, with a million log records"])("%s", (where) => {
  const isSingle = where === "in one process";
  const pcx = isSingle ? single : forThisFile(startBusyMesh);
  // The pages are the same in both.
  const isSound = (page: Page) => isSingle && passesAxe(page);

  test("a Start form sends what it shows, with no default merged back in", async () => {
    const inputs = {
      options: { type: "object", default: { notify: true, limit: 10 } },
      note: { type: "string", default: "hello" },
      count: { type: "integer", default: 2 },
    };
    await install(pcx.owner, { name: "shown", inputs, steps: { one: { value: 1 } } });
    const page = await openConsole(pcx, "/workflows/shown");
    await button(page, "Start").click();
    await page.getByLabel("options").fill("{");
    await page.getByLabel("count").fill("");
    expect(await page.locator("dialog .field :invalid").count()).toBe(2);
    await page.getByLabel("options").fill('{"limit":1}');
    await page.getByLabel("count").fill("3");
    await page.getByLabel("note").fill("");
    await button(page, "Start run").click();
    await runIs(page, "succeeded");
    const run = await pcx.owner.runs.get(/run_\w+/.exec(page.url())[0]);
    expect(run.inputs).toEqual({ options: { limit: 1 }, note: "", count: 3 });
  });

  test("a double click or a double submit creates one token, which stays on show", async () => {
    await pcx.owner.callers.create({ name: "hasty" });
    const page = await openConsole(pcx, "/callers/hasty");
    await button(page, "Create a token").click();
    await page
      .getByRole("dialog")
      .locator("form")
      .evaluate((form) => [form.requestSubmit(), form.requestSubmit()]);
    // The second click of a double click, on the dialog that has opened since the first.
    await button(page, "Done").dispatchEvent("click", { detail: 2 });
    await button(page, "Done").click();
    await page.getByText("active", { exact: true }).waitFor();
    expect(await pcx.owner.tokens.list({ caller: "hasty" })).toHaveLength(1);
  });

  test("when someone else acts first, Disable does not become Enable, nor Reject become Withdraw", async () => {
    await pcx.owner.callers.create({ name: "leaky" });
    const page = await openConsole(pcx, "/callers/leaky");
    await button(page, "Disable").click();
    await pcx.owner.callers.disable("leaky");
    await refresh(page);
    await alert(page, STALE);
    expect(await submit(page).innerText()).toBe("Disable");
    await isSound(page);
    await page.locator("dialog form").evaluate((form) => form.requestSubmit());
    await button(page, "Close").click();
    expect(await pcx.owner.callers.get("leaky")).toMatchObject({ disabled: true });
    await button(page, "Enable").click();
    await submit(page).click();
    await closed(page);
    expect(await pcx.owner.callers.get("leaky")).toMatchObject({ disabled: false });

    const { approval } = await add(pcx.owner, { name: "raced", steps: { send: request("POST", "/") } });
    await page.goto(`/console/approvals/${approval}`);
    await button(page, "Reject").click();
    await field(page, "Comment").fill("Too wide");
    await pcx.owner.approvals.approve(approval);
    await refresh(page);
    await alert(page, STALE);
    await submit(page).click({ force: true });
    expect([await submit(page).innerText(), await field(page, "Comment").inputValue()]).toEqual(["Reject", "Too wide"]);
    expect(await pcx.owner.approvals.get(approval)).toMatchObject({ status: "approved" });
  });

  test("a double click saves one task, and does not undo a pause", async () => {
    await pcx.owner.tools.call("board.create", { name: "hasty" });
    const page = await openConsole(pcx, "/board/hasty");
    await button(page, "New task").click();
    await field(page, "Title").fill("Once");
    await submit(page).dblclick();
    await closed(page);
    expect((await pcx.owner.boards.listTasks({ board: "hasty" })).items).toHaveLength(1);

    await install(pcx.owner, { name: "pausing", steps: { one: { value: 1 } } });
    await page.goto("/console/workflows/pausing");
    const posts: string[] = [];
    page.on("request", (sent) => sent.method() === "POST" && posts.push(sent.url()));
    await button(page, "Pause").click();
    await button(page, "Unpause").dispatchEvent("click", { detail: 2 });
    await button(page, "Dry run").click();
    await submit(page).waitFor();
    expect(posts).toHaveLength(1);
    expect(await pcx.owner.workflows.get("pausing")).toMatchObject({ status: "paused" });
  });

  test("a start whose reply was lost is not repeated, and a corrected one says what did run", async () => {
    const { runs } = pcx.owner;
    const pay = (value: number) => ({
      name: "pay",
      inputs: { amount: { type: "integer" } },
      steps: { one: { value } },
    });
    const amounts = async () => {
      const { items } = await runs.list({ workflow: "pay" });
      return Promise.all(items.toReversed().map(async ({ id }) => (await runs.values(id)).inputs.amount));
    };
    await install(pcx.owner, pay(1));
    const page = await openConsole(pcx, "/workflows/pay");
    async function startAndLose(amount: string) {
      await button(page, "Start").click();
      await page.getByLabel("amount").fill(amount);
      await loseReply(page, /pay\/runs/);
      await submit(page).click();
      await alert(page, "may or may not have been done");
    }

    await startAndLose("900");
    await page.getByLabel("amount").fill("90");
    await submit(page).click();
    await alert(page, "Your earlier try did start a run");
    await alert(page, '"amount": 900');
    await isSound(page);
    expect(await amounts()).toEqual([900]);
    await button(page, "Start another run").click();
    await page.waitForURL(/runs\/run_/);

    await page.goBack();
    await startAndLose("5");
    await submit(page).click();
    await page.waitForURL(/runs\/run_/);
    expect(await amounts()).toEqual([900, 90, 5]);

    // Nor from a dialog that is opened afresh, until the person has seen what did run.
    await page.goBack();
    await startAndLose("6");
    await page.reload();
    await button(page, "Start").click();
    await page.getByLabel("amount").fill("6");
    await submit(page).click();
    await alert(page, "Your earlier try did start a run");
    expect(await amounts()).toEqual([900, 90, 5, 6]);
    await button(page, "Start another run").click();
    await page.waitForURL(/runs\/run_/);

    const first = await runs.start("pay", { inputs: { amount: 1 }, version: 1, idempotencyKey: "k" });
    expect(first.replayed).toBeUndefined();
    await page.goBack();
    await button(page, "Start").click();
    await page.getByLabel("amount").fill("7");
    await overtake(page, /pay\/runs/, () => install(pcx.owner, pay(2)));
    await submit(page).click();
    await alert(page, "version 2 of pay would run, not version 1");
    expect(await runs.start("pay", { version: 1, idempotencyKey: "k" })).toMatchObject({
      id: first.id,
      replayed: true,
    });
    expect(await amounts()).toEqual([900, 90, 5, 6, 6, 1]);
  });

  test("a form is saved only as the person, and in the workspace, that its tab shows", async () => {
    const page = await openConsole(pcx, "/callers/_new", { token: OTHER_ADMIN });
    const headers = { "pcx-console": "1", origin: pcx.admin };
    const signIn = async (token: string) => {
      await page.request.post("/api/v1/session", { data: { token }, headers, failOnStatusCode: true });
      await refresh(page);
    };
    await field(page, "Name").fill("meant");
    await signIn(LAB_ADMIN);
    const banner = page.getByText("Another tab has signed in as lab/lena");
    await banner.waitFor();
    await button(page, "Create caller").click();
    await alert(page, "has since signed in as lab/lena, so nothing was done");
    await isSound(page);

    await signIn(OTHER_ADMIN);
    await banner.waitFor({ state: "detached" });
    await button(page, "Create caller").click();
    await page.waitForURL(/callers\/meant/);
    expect(await pcx.owner.callers.get("meant")).toMatchObject({ workspace: "default" });
  });

  test("a version that arrives while its request is open is not approved unseen", async () => {
    const { approvals, workflows } = pcx.owner;
    const addVersion = (value: number) =>
      add(pcx.owner, { name: "moving", steps: { send: request("POST", "/"), note: { value } } });
    const { approval } = await addVersion(1);
    const page = await openConsole(pcx, `/approvals/${approval}`);
    await button(page, "Approve").click();
    await overtake(page, /\/approve\?/, () => addVersion(2));
    await submit(page).click();
    await alert(page, "is about version 2 of moving, not version 1");
    await alert(page, STALE);
    expect(await workflows.get("moving")).toMatchObject({ status: "unapproved", approval });
    expect(await runPcx(["approve", approval, "--if-version", "1"], { cwd: pcx.folder })).toMatchObject({
      stderr: expect.stringContaining("not version 1"),
    });

    await button(page, "Close").click();
    await page.getByText("Version 2 of moving has arrived since you opened this page").waitFor();
    await isSound(page);
    await button(page, "Approve").click();
    await page.getByRole("heading", { name: "Approve version 2 of moving?" }).waitFor();
    await submit(page).click();
    await closed(page);
    expect(await approvals.get(approval)).toMatchObject({ status: "approved", version: 2 });
    await expect(approvals.withdraw(approval, { version: 1 })).rejects.toMatchObject(refusal("conflict", "version 2"));
  });

  test("an edit conflict says what the other person changed, and a second save keeps both people's work", async () => {
    const { connections, boards, tools } = pcx.owner;
    await connections.create({ name: "shared", url: URL, limits: { rate: "1/s" } });
    const page = await openConsole(pcx, "/connections/shared/edit");
    await field(page, "Rate").fill("9/s");
    await connections.update("shared", { allow: ["GET /theirs"], limits: { rate: "1/s", concurrency: 3 } });
    await button(page, "Save").click();
    await alert(page, "Allowed requests is now “GET /theirs”");
    await isSound(page);
    await button(page, "Save").click();
    await page.waitForURL(/connections\/shared$/);
    expect(await connections.get("shared")).toMatchObject({
      allow: ["GET /theirs"],
      limits: { rate: "9/s", concurrency: 3 },
    });

    const board = "edited";
    await tools.call("board.create", { name: board });
    const { id } = await tools.call("board.addTask", { board, title: "Old", assignee: "ada" });
    await page.goto(`/console/board/${board}/${id}`);
    await button(page, "Edit task").click();
    await field(page, "Title").fill("Mine");
    await field(page, "Assignee").fill("");
    await tools.call("board.updateTask", { board, task: id, status: "review" });
    await submit(page).click();
    await alert(page, "Status is now “In review”");
    await isSound(page);
    await submit(page).click();
    await closed(page);
    const { task } = await boards.getTask(id, { board });
    expect([task.title, task.status, task.assignee || ""]).toEqual(["Mine", "review", ""]);
  });

  test("a chat draft outlasts Back and a reload, until it is sent", async () => {
    const page = await openConsole(pcx, "/agents");
    const draft = page.getByLabel("Begin a conversation");
    await page.getByRole("link", { name: "helper" }).click();
    await draft.pressSequentially("Half a");
    await page.goBack();
    await page.goForward();
    expect(await draft.inputValue()).toBe("Half a");
    await page.reload();
    expect(await draft.inputValue()).toBe("Half a");
    await draft.press("Enter");
    expect(await field(page, "Message").inputValue()).toBe("");
    await page.goBack();
    expect(await draft.inputValue()).toBe("");
  });
});

test("neither a blank nor null brings an input's default back", async () => {
  const inputs = { options: { type: "object", default: { notify: true } } };
  await install(single.owner, { name: "blank", inputs, steps: { one: { value: 1 } } });
  const page = await openConsole(single, "/workflows/blank");
  await button(page, "Start").click();
  await field(page, "options").fill(" ");
  expect(await page.locator("dialog textarea:invalid").count()).toBe(1);
  await field(page, "options").fill("null");
  await submit(page).click();
  await alert(page, /^options: null would run with the default/);
  await field(page, "options").fill("{}");
  await submit(page).click();
  await page.waitForURL(/runs\/run_/);
  const { items } = await single.owner.runs.list({ workflow: "blank" });
  expect(items).toHaveLength(1);
  expect((await single.owner.runs.values(items[0].id)).inputs).toEqual({ options: {} });
});

test("a page's form asks before Back or a reload loses what was typed", async () => {
  const page = await openConsole(single, "/callers");
  const openForm = () => link(page, "Create a caller").click();
  await openForm();
  await field(page, "Name").waitFor();
  await page.goBack();
  await openForm();
  await field(page, "Name").fill("unsaved");
  await page.evaluate("history.back()");
  await button(page, "Stay").waitFor();
  await passesAxe(page);
  await button(page, "Stay").click();
  const [asked] = await Promise.all([
    page.waitForEvent("dialog"),
    page.evaluate("setTimeout(() => location.reload())"),
  ]);
  await asked.dismiss();
  expect(await field(page, "Name").inputValue()).toBe("unsaved");

  await link(page, "Audit").click();
  await button(page, "Leave").click();
  await page.waitForURL(/audit$/);
});

test("an error names the form's labels, and leads to the first field at fault", async () => {
  const page = await openConsole(single, "/callers/_new");
  await field(page, "Name").fill("wrong");
  const sections = [page.getByText("Limits and budgets"), page.getByText("Limits for each host")];
  for (const section of sections) await section.click();
  await field(page, "Rate").last().fill("fast");
  await button(page, "Add a budget").click();
  await field(page, "US dollars").fill("lots");
  for (const section of sections) await section.click();
  await button(page, "Create caller").click();
  await alert(page, "Limits for each host, Rate: ");
  await alert(page, "Budgets, entry 1, US dollars: ");
  expect(await field(page, "Rate").last().isVisible()).toBe(true);
  expect(await page.locator("[aria-invalid]").count()).toBe(2);
  await passesAxe(page);

  await button(page, "Cancel").click();
  await page.goto("/console/board?tab=tasks");
  await button(page, "New board").click();
  await field(page, "Name").fill("no spaces");
  await submit(page).click();
  await alert(page, "board: Name is up to 100 letters");
  expect(await page.locator("input:focus").getAttribute("name")).toBe("name");
});
