/** `npm run screenshots`: every page, empty and full, in light, in dark and on a phone, into dist/screenshots/. */
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Page } from "playwright-core";
import { test } from "vitest";
import { parseDuration } from "../../proto/units.ts";
import { DESKTOP, openConsole, PHONE } from "../browser.ts";
import { approvalOf } from "../confirm.ts";
import { act, button } from "../console.ts";
import { runPcx, startPcx } from "../pcx.ts";
import { scratchFolder } from "../scratch.ts";
import { install } from "../workflows.ts";
import { startCompany, tokenOf, work } from "./company.ts";
import { fillOffice } from "./office.ts";

const LOOKS = {
  light: { colorScheme: "light", viewport: DESKTOP },
  dark: { colorScheme: "dark", viewport: DESKTOP },
  phone: { colorScheme: "light", viewport: PHONE },
} as const;
const SECTIONS = ["traffic", "spend", "board", "workflows", "modules", "agents", "connections", "callers", "audit"];
/** The charts are full after 5min. */
const LOAD_MS = parseDuration(process.env.PCX_SCREENSHOT_LOAD ?? "20s") ?? 0;
/** Long enough for a page to be drawn again at another width. */
const SETTLE_MS = 200;

async function shoot(page: Page, name: string): Promise<void> {
  await page.locator("h1").waitFor();
  await page.locator(".loading").first().waitFor({ state: "detached" });
  // A dialog's backdrop covers only the window.
  const fullPage = (await page.locator("dialog").count()) === 0;
  for (const [look, { colorScheme, viewport }] of Object.entries(LOOKS)) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize(viewport);
    await page.waitForTimeout(SETTLE_MS);
    await page.screenshot({ path: `dist/screenshots/${name}-${look}.png`, fullPage, caret: "initial" });
  }
  await page.setViewportSize(DESKTOP);
}

async function visit(page: Page, prefix: string, paths: readonly string[]): Promise<void> {
  for (const path of paths) {
    await page.goto(`/console/${path}`);
    await shoot(page, `${prefix}-${path.replace(/^(\?.*)?$/, "overview").replace(/\W+/g, "-")}`);
  }
}

test("empty", async () => {
  const forms = [
    "connections/_new",
    "connections/_new?tab=model",
    "connections/_new?tab=mail",
    "connections/_ca",
    "connections/_login",
    "callers/_new",
  ];
  await visit(await openConsole(await startPcx({ callers: {} }), "/"), "empty", [
    "",
    ...SECTIONS,
    ...forms,
    "board?tab=tasks",
    "workflows?tab=runs",
    "nowhere",
    "sign-in",
  ]);
});

test("restored", async () => {
  const first = await startPcx({});
  await install(first.owner, { name: "shipping", steps: { paid: { signal: "paid" } } });
  await first.owner.runs.start("shipping");
  await first.cli(["backup", "saved"]);
  const folder = scratchFolder();
  await runPcx(["restore", join(first.folder, "saved")], { cwd: folder });
  const pcx = await startPcx({}, { folder, args: ["--key", join(first.folder, ".pcx/key")] });
  const [hold] = await pcx.owner.approvals.list({ kind: "restore" });
  await shoot(await openConsole(pcx, `/approvals/${hold?.id}`), "full-approval-of-restore");
});

test("full", async () => {
  const pcx = await startCompany();
  const office = await fillOffice(pcx);
  const load = new AbortController();
  const working = work(pcx, load.signal);
  const loaded = sleep(LOAD_MS);
  const page = await openConsole(pcx, "/");
  const [refusal] = (await pcx.records({ denied: true })).filter(({ run }) => run);
  const [commit] = (await pcx.owner.commits.list({ search: "update connection" })).items;
  await visit(page, "full", [
    ...SECTIONS,
    "traffic?tab=refusals",
    "traffic?tab=calls",
    "traffic?tab=models",
    "spend?tab=day",
    "board?tab=decided",
    "board?tab=tasks",
    "board/launch?tab=decisions",
    "workflows?tab=runs",
    "workflows/refund?tab=asks",
    "workflows/refund?tab=source",
    "workflows/refund?tab=versions",
    "workflows/reconcile?tab=runs",
    "modules/http?tab=calls",
    "modules/http?tab=log",
    "modules/labels?tab=settings",
    "connections/_new?tab=template",
    "modules/http/tools/request?tab=schema",
    "modules/stock",
    "modules/tracker",
    "modules/probe?tab=versions",
    "agents/support?tab=definition",
    "connections/crm",
    "connections/ledger",
    "callers/reporting/edit",
    "connections/inventory/edit",
    "callers/reporting",
    "connections/claude",
    `audit/${commit?.sequence}`,
  ]);

  for (const [name, path] of Object.entries(office)) {
    await page.goto(`/console/${path}`);
    await shoot(page, `full-${name}`);
  }

  await page.goto(`/console/traffic/${refusal?.requestId}`);
  await shoot(page, "full-refusal");
  await page.goto("/console/connections/inventory");
  await page.getByLabel("Path").fill("/stock/sku-81");
  await page.getByRole("button", { name: "Test" }).click();
  await page.getByRole("table", { name: "Stages" }).waitFor();
  await shoot(page, "full-connection");
  await page.goto("/console/connections/_ca");
  await button(page, "Download").click();
  await button(page, "Rotate").waitFor();
  await shoot(page, "full-ca");
  await page.goto("/console/callers/checkout");
  await page.getByRole("button", { name: "Create a token" }).click();
  await page.getByRole("button", { name: "Create", exact: true }).click();
  await page.getByRole("button", { name: "Done" }).waitFor();
  await shoot(page, "full-token");
  for (const [path, name] of [
    ["workflows/restock", "Start"],
    ["connections/inventory", "Delete"],
  ] as const) {
    await page.goto(`/console/${path}`);
    await button(page, name).click();
    await shoot(page, `full-dialog-${name.toLowerCase()}`);
  }

  const headers = { authorization: `Bearer ${tokenOf("checkout")}`, "content-type": "application/json" };
  const body = JSON.stringify({ amount: 125_000, currency: "usd", destination: "ba_1Hh" });
  await page.goto(
    `/console/approvals/${approvalOf(await pcx.ask("/c/payments/v1/payouts", { method: "POST", headers, body }))}`,
  );
  await shoot(page, "full-held");
  await act(page, "Approve");
  await shoot(page, "full-held-approved");

  await loaded;
  await visit(page, "full", ["?range=5m"]);
  await page.emulateMedia({ colorScheme: "light" });
  await page.waitForTimeout(SETTLE_MS);
  await page.screenshot({ path: "dist/screenshots/console.png", caret: "initial" });
  load.abort();
  await working;
});
