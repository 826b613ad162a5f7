/** The console in a real Chromium. A file's tests share one browser; `forThisFile` lets them share one pcx too. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import axe from "axe-core";
import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, expect } from "vitest";
import { atEnd } from "./lifetime.ts";
import { needs } from "./needs.ts";
import type { Pcx } from "./pcx.ts";

export const DESKTOP = { width: 1280, height: 800 };
export const PHONE = { width: 390, height: 844 };

/** Markup that would run, and so break the test, if a page took it for anything but text. */
export const HOSTILE = `<img src=x onerror="throw 1"><script>throw 1</script>`;

const WAIT_MS = 20_000;
/** Or Chromium calls its maker's servers as it starts. */
const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];

let browser: Promise<Browser> | undefined;
afterAll(async () => (await browser)?.close());

function launch(): Promise<Browser> {
  // The whole browser opens a window for each context, which doubles the CPU that these tests take.
  const executablePath =
    process.env.PCX_TEST_CHROMIUM ??
    execFileSync("sh", ["-c", "command -v chromium-headless-shell"], { encoding: "utf8" }).trim();
  return chromium.launch({ executablePath, args: [...QUIET, "--disable-gpu"] });
}

export interface Visit {
  /** Whose session it is. Default: the owner's. With null, nobody is signed in. */
  readonly token?: string | null;
  readonly viewport?: typeof DESKTOP;
  /** Origins besides pcx's that the browser may go to, such as a sign-in provider's. */
  readonly origins?: readonly string[];
}

function ownerTokenOf({ folder }: Pick<Pcx, "folder">): string {
  return JSON.parse(readFileSync(join(folder, ".pcx/owner.json"), "utf8")).token;
}

/**
 * A new tab, with cookies of its own, at a path below `/console`. The test fails if the page breaks the content
 * security policy, throws, or asks another origin for anything.
 */
export async function openConsole(pcx: Pick<Pcx, "admin" | "folder">, path: string, visit: Visit = {}): Promise<Page> {
  needs("chromium-headless-shell");
  const { token = ownerTokenOf(pcx), viewport = DESKTOP, origins = [] } = visit;
  browser ??= launch();
  const context = await (await browser).newContext({
    baseURL: pcx.admin,
    viewport,
    locale: "en-US",
    timezoneId: "UTC",
  });
  context.setDefaultTimeout(WAIT_MS);

  const faults: string[] = [];
  atEnd(async () => {
    await context.close();
    expect(faults).toEqual([]);
  });
  context.on("weberror", (error) => faults.push(error.error().stack ?? String(error.error())));
  context.on("request", (request) => {
    if (![pcx.admin, ...origins].includes(new URL(request.url()).origin)) faults.push(`asked for ${request.url()}`);
  });
  await context.addInitScript(`addEventListener("securitypolicyviolation", (event) =>
    reportError(new Error(event.violatedDirective + " refused " + event.blockedURI + " in " + event.sourceFile)))`);

  if (token !== null) {
    const headers = { "pcx-console": "1", origin: pcx.admin };
    await context.request.post("/api/v1/session", { data: { token }, headers, failOnStatusCode: true });
  }
  const page = await context.newPage();
  await page.goto(`/console${path}`);
  return page;
}

/** What axe finds wrong with the page as it stands, in light and then in dark, and whether it overflows a phone. */
export async function accessibilityFaults(page: Page): Promise<string[]> {
  if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe.source);
  const viewport = page.viewportSize() ?? DESKTOP;
  const faults: string[] = [];
  for (const colorScheme of ["light", "dark"] as const) {
    await page.emulateMedia({ colorScheme });
    // Only colours differ between the two.
    const runOnly = colorScheme === "dark" ? ["color-contrast", "link-in-text-block"] : undefined;
    const options = JSON.stringify({ runOnly, preload: false, resultTypes: ["violations"] });
    const violations = await page.evaluate<axe.Result[]>(`axe.run(${options}).then((result) => result.violations)`);
    faults.push(...violations.map(({ id, nodes }) => `${colorScheme}: ${id} at ${nodes[0]?.html}`));
  }
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize(PHONE);
  if (await page.evaluate("document.documentElement.scrollWidth > innerWidth")) faults.push("is wider than a phone");
  await page.setViewportSize(viewport);
  return faults;
}
