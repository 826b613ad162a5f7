import type { Page } from "playwright-core";
import { expect, test } from "vitest";
import { accessibilityFaults, HOSTILE, openConsole } from "../testkit/browser.ts";
import { button, fact, link } from "../testkit/console.ts";
import { startDns } from "../testkit/dns.ts";
import { forThisFile } from "../testkit/lifetime.ts";
import { startPcx, TOKEN } from "../testkit/pcx.ts";
import { startUpstream } from "../testkit/upstream.ts";
import { install, runToEnd } from "../testkit/workflows.ts";

const VIEWER = "viewer-token-0123456789abcdefghij";

const shared = forThisFile(async () => {
  const upstream = await startUpstream((_, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end(HOSTILE),
  );
  const dns = await startDns({ "inside.test": ["127.0.0.1"] });
  const many = Array.from({ length: 60 }, (_, index) => [`partner-${100 + index}`, { url: "https://partner.test" }]);
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    templates: { partner: { ...upstream.connection, auth: { type: "header", name: "x-key" } } },
    connections: {
      api: upstream.connection,
      inside: { url: `http://inside.test:${upstream.port}` },
      ...Object.fromEntries(many),
    },
    callers: { ci: { token: TOKEN, connections: ["*"] }, vera: { kind: "person", token: VIEWER } },
    workspaces: { lab: { connections: { microscope: { url: "https://lab.test" } } } },
  });
  await pcx.owner.connections.create({
    name: "own",
    ...upstream.connection,
    auth: { type: "bearer", token: "old-key" },
  });
  await pcx.ask("/c/api/first");
  await pcx.ask("/c/inside/first");
  return { pcx, upstream };
});

const heading = (page: Page, name: string) => page.getByRole("heading", { name, exact: true });

async function fill(page: Page, values: Record<string, string>) {
  for (const [label, value] of Object.entries(values)) await page.getByLabel(label, { exact: true }).fill(value);
}

/** Without loading the app again. */
function go(page: Page, path: string) {
  return page.evaluate(`history.pushState(null, "", "/console${path}"); dispatchEvent(new PopStateEvent("popstate"))`);
}

test("a refusal arrives live, and names its address, rule, caller and step", async () => {
  const { pcx, upstream } = shared;
  const page = await openConsole(pcx, "/traffic?tab=refusals&connection=inside");
  await page.getByRole("link", { name: "/first" }).waitFor();
  await pcx.ask("/c/api/allowed");
  await pcx.ask("/c/inside/second");
  await page.getByRole("link", { name: "/second" }).waitFor();
  expect(await page.getByRole("link", { name: "/allowed" }).count()).toBe(0);
  await page.getByRole("link", { name: "/second" }).click();
  await heading(page, "Refusal").waitFor();

  // From its URL alone.
  await page.goto(page.url().replace(/\?.*/, ""));
  expect(await fact(page, "Name").innerText()).toBe(`inside.test:${upstream.port}`);
  expect(await fact(page, "Addresses").innerText()).toBe("127.0.0.1");
  expect(await fact(page, "Decided by").innerText()).toBe("address: loopback");
  expect(await fact(page, "Caller").innerText()).toBe("ci");
  expect(await accessibilityFaults(page)).toEqual([]);

  const steps = { peek: { tool: "http.request", with: { connection: "inside", method: "GET", path: "/third" } } };
  await install(pcx.owner, { name: "snoop", steps });
  const run = await runToEnd(pcx.owner, "snoop");
  await link(page, "Traffic").first().click();
  await page.getByRole("link", { name: "/third" }).click();
  await fact(page, "Step").getByRole("link").click();
  await page.waitForURL(`/console/runs/${run.id}?step=peek`);
});

test("markup from an upstream, a caller or an admin stays text", async () => {
  const { pcx } = shared;
  const page = await openConsole(pcx, "/connections/api");
  await button(page, "Send GET").click();
  await page.getByText(HOSTILE).waitFor();

  const markup = "<img/src=x/onerror=throw(1)>";
  await pcx.ask(`/c/api/${markup}`);
  await page.getByRole("link", { name: markup }).waitFor();

  await pcx.owner.callers.create({ name: "odd", models: [HOSTILE] });
  await link(page, "Audit").click();
  await link(page, "create caller odd").click();
  await page.getByText(HOSTILE).waitFor();
  expect(await page.locator("main img, main script").count()).toBe(0);
});

test("the keyboard alone signs in, sets a secret, and signs out", async () => {
  const { pcx, upstream } = shared;
  await pcx.owner.callers.create({ name: "ada", kind: "person", role: "admin" });
  const { token } = await pcx.owner.tokens.create({ caller: "ada" });
  const page = await openConsole(pcx, "/connections?search=own", { token: null });
  const { keyboard } = page;
  const focused = () => page.evaluate("(document.activeElement.labels?.[0] ?? document.activeElement).innerText");
  async function tabTo(name: string, key = "Tab") {
    for (let presses = 0; presses < 30 && (await focused()) !== name; presses++) await keyboard.press(key);
    expect(await focused()).toBe(name);
  }

  await heading(page, "Sign in to pcx").waitFor();
  await tabTo("Token");
  await keyboard.insertText(TOKEN);
  await keyboard.press("Enter");
  await page.getByRole("alert").waitFor();
  expect(await accessibilityFaults(page)).toEqual([]);
  await keyboard.press("ControlOrMeta+A");
  await keyboard.insertText(token);
  await keyboard.press("Enter");

  await link(page, "own").waitFor();
  await tabTo("own");
  await keyboard.press("Enter");
  await button(page, "Set secret").waitFor();
  await tabTo("Set secret");
  await keyboard.press("Enter");
  expect(await focused()).toBe("New key");
  expect(await accessibilityFaults(page)).toEqual([]);
  await keyboard.press("Escape");
  await page.locator("dialog").waitFor({ state: "detached" });
  expect(await focused()).toBe("Set secret");
  await keyboard.press("Enter");
  await keyboard.insertText("new-key");
  await keyboard.press("Enter");
  await page.locator("dialog").waitFor({ state: "detached" });
  await expect
    .poll(() => pcx.ask("/c/own/").then(() => upstream.seen.at(-1)?.headers.authorization))
    .toBe("Bearer new-key");

  await tabTo("Sign out", "Shift+Tab");
  await keyboard.press("Enter");
  await heading(page, "Sign in to pcx").waitFor();
});

test("each kind of connection is stored as it was typed, and an edit keeps what it does not show", async () => {
  const { pcx, upstream } = shared;
  const page = await openConsole(pcx, "/connections/_new?tab=model");
  async function add(name: string, values: Record<string, string>) {
    await fill(page, { Name: name, ...values });
    await button(page, "Create connection").click();
    await heading(page, name).waitFor();
    return pcx.owner.connections.get(name);
  }

  await button(page, "Add a price").click();
  expect(await add("claude", { "API key": "sk-ant", Model: "big", Input: "3", Output: "15" })).toMatchObject({
    url: "https://api.anthropic.com",
    auth: { type: "header", name: "x-api-key" },
    prices: { big: { input: 3, output: 15 } },
  });

  await go(page, "/connections/_new?tab=mail");
  const mail = { URL: "smtp://mail.test:587", User: "ops", Password: "pw", "Recipients' domains": "example.com" };
  expect(await add("post", mail)).toMatchObject({
    auth: { type: "basic" },
    mail: { recipientDomains: ["example.com"] },
  });

  await go(page, "/connections/_new");
  await page.getByLabel("Credential").selectOption("aws");
  const aws = { "Access key id": "AKIA1", "Secret access key": "secret", Region: "eu-west-1", Service: "s3" };
  expect(await add("bucket", { URL: "https://s3.test", ...aws })).toMatchObject({ auth: { type: "aws" } });

  await go(page, "/connections/_new");
  await link(page, "From a template").click();
  await page.getByText("Headers", { exact: true }).click();
  await button(page, "Add a header").click();
  await page.getByText("pcx exec", { exact: true }).click();
  await add("acme", {
    "Placeholder variables": "ACME_KEY",
    "API key": "acme-key",
    "Header name": "x-tenant",
    Value: "7",
    "Client headers to pass on": "X-Forwarded-For",
  });
  await link(page, "Edit").click();
  await page.getByLabel("Allowed requests").fill("GET /orders");
  await button(page, "Save").click();
  await expect.poll(async () => (await pcx.ask("/c/acme/other")).status).toBe(403);
  await pcx.ask("/c/acme/orders");
  expect(upstream.seen.at(-1)?.headers).toMatchObject({ "x-key": "acme-key", "x-tenant": "7" });
  expect(await fact(page, "Client headers passed on").innerText()).toBe("X-Forwarded-For");
  expect(await pcx.owner.connections.get("acme")).toMatchObject({
    passHeaders: ["X-Forwarded-For"],
    env: ["ACME_KEY"],
  });
});

test("a caller's page gives the verdict on a model", async () => {
  const { pcx, upstream } = shared;
  await pcx.owner.connections.create({ name: "llm", provider: "openai", ...upstream.connection });
  await pcx.owner.callers.create({ name: "frugal", connections: ["llm"], models: ["llm/small"] });
  const page = await openConsole(pcx, "/callers/frugal");
  await page.getByLabel("Method").selectOption("POST");
  for (const [model, verdict] of Object.entries({ "llm/small": "allowed", "llm/large": "denied" })) {
    await fill(page, { "URL or gateway path": "/v1/chat/completions", Model: model });
    await button(page, "Check").click();
    await expect.poll(() => fact(page, "Verdict").innerText()).toBe(verdict);
  }
});

test("lists page and filter by their URL, in the chosen workspace", async () => {
  const { pcx } = shared;
  await pcx.ask("/c/own/oldest");
  await Promise.all(Array.from({ length: 100 }, () => pcx.ask("/c/own/newer")));
  await expect.poll(async () => (await pcx.records({ connection: "own" })).length).toBeGreaterThan(100);
  const page = await openConsole(pcx, "/traffic?connection=own");
  await button(page, "Older").click();
  await page.getByRole("link", { name: "/oldest" }).waitFor();

  await link(page, "Connections").click();
  await page.getByLabel("Search by name").fill("Partner");
  await page.waitForURL(/search=Partner/);
  await link(page, "partner-149").waitFor();
  await button(page, "Next page").click();
  await link(page, "partner-150").waitFor();
  expect(await page.getByRole("row").count()).toBe(11);
  await page.goBack();
  await link(page, "partner-100").waitFor();

  await page.getByLabel("Workspace").selectOption("lab");
  await link(page, "microscope").click();
  await page.waitForURL("/console/w/lab/connections/microscope");
  expect(await fact(page, "URL").innerText()).toBe("https://lab.test");
});

test("a viewer is offered no change, and an admin only those that the file does not own", async () => {
  const { pcx } = shared;
  const buttonsOn = async (page: Page, path: string) => {
    await go(page, path);
    await heading(page, path.split("/")[2]).waitFor();
    await heading(page, "Recent traffic").waitFor();
    return page.locator("main .page > .heading .button, main .button.primary").allInnerTexts();
  };
  const viewer = await openConsole(pcx, "/connections/_new", { token: VIEWER });
  await viewer.getByText("Only an admin can do this").waitFor();
  expect(await buttonsOn(viewer, "/connections/own")).toEqual([]);
  expect(await buttonsOn(viewer, "/callers/ci")).toEqual([]);

  const admin = await openConsole(pcx, "/callers");
  expect(await buttonsOn(admin, "/connections/own")).toEqual(["Edit", "Set secret", "Disable", "Delete", "Send GET"]);
  expect(await buttonsOn(admin, "/callers/ci")).toEqual(["Disable", "Create a token"]);

  await pcx.owner.callers.create({
    name: "till",
    connections: ["api"],
    limits: { rate: "5/s" },
    perHost: { rate: "1/s" },
  });
  await go(admin, "/callers/till/edit");
  await admin.getByLabel("Connections").fill("api\nown GET /orders");
  await admin.getByLabel("Rate").first().fill("9/s");
  await button(admin, "Save").click();
  await button(admin, "Disable").click();
  await admin.getByRole("dialog").getByRole("button", { name: "Disable" }).click();
  await button(admin, "Enable").waitFor();
  expect(await pcx.owner.callers.get("till")).toMatchObject({
    disabled: true,
    connections: ["api", { name: "own", allow: ["GET /orders"] }],
    limits: { rate: "9/s" },
    perHost: { rate: "1/s" },
  });
});

test("axe finds no fault on any page, in light or dark, and none is wider than a phone", async () => {
  const page = await openConsole(shared.pcx, "/");
  const lastToLoad = {
    "/": "canvas",
    "/traffic?tab=refusals": ".log",
    "/connections?search=i": ".row-link",
    "/connections/_new?tab=model": "form",
    "/connections/api": ".log",
    "/callers": ".row-link",
    "/callers/_new": "form",
    "/callers/ci": ".log",
    "/audit": ".row-link",
    "/audit/1?search=api": ".change",
  };
  for (const [path, selector] of Object.entries(lastToLoad)) {
    await go(page, "/nowhere");
    await heading(page, "No such page").waitFor();
    await go(page, path);
    await page.locator(selector).first().waitFor();
    expect(await accessibilityFaults(page), path).toEqual([]);
  }
}, 180_000);
