import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { DAY } from "../../proto/units.ts";
import { accessibilityFaults, HOSTILE, openConsole } from "../../testkit/browser.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { batchOf } from "../../testkit/mesh.ts";
import { joinNats } from "../../testkit/nats.ts";

const REQUESTS = 900_000;
const CALLS = 100_000;
const BATCH = 1000;
const NOW = Date.now();
const timeOf = (ms: number) => new Date(ms).toISOString();

/** The oldest request but one was turned away by a limit, and the oldest got a 429 from its upstream. */
function request(n: number) {
  const verdict = n === 1 ? "limited" : "allowed";
  const at = timeOf(NOW - REQUESTS + n);
  return {
    requestId: `r${n}`,
    at,
    workspace: "default",
    caller: "shop",
    method: "GET",
    host: "api.test",
    path: `/${n}`,
    verdict,
    status: n < 2 ? 429 : 200,
  };
}

/** One call in four is the workflow's, and was made 40 days ago if it is among the first 1,000. */
function call(n: number) {
  const isNightly = n % 4 === 0;
  const own = isNightly
    ? { caller: "ops", workflow: "nightly", connection: "claude", model: "large", cost: 0.100_01 }
    : { caller: "shop", connection: "openai", model: "small", cost: 0.000_02 };
  const tokens = { inputTokens: 7, cachedTokens: 2, cacheWriteTokens: 1, outputTokens: 3 };
  const at = timeOf(isNightly && n < 1000 ? NOW - 40 * DAY : NOW);
  const last = n === CALLS - 1 && { caller: "odd", model: `=1+1,"${HOSTILE}` };
  return {
    at,
    meter: "m",
    serial: n + 1,
    workspace: "default",
    outcome: "succeeded",
    status: 200,
    estimated: false,
    ...tokens,
    ...own,
    ...last,
  };
}

const shared = forThisFile(async () => {
  const fleet = await startFleet();
  const host = await fleet.host({ config: { callers: {} } });
  const { logs } = await joinNats(fleet.nats, "gateway");
  for (const [log, count, recordOf] of [
    ["usage", CALLS, call],
    ["traffic", REQUESTS, request],
  ] as const) {
    for (let first = 0; first < count; first += BATCH) {
      const batch = batchOf(Array.from({ length: BATCH }, (_, n) => recordOf(first + n)));
      expect(batch.count).toBe(BATCH);
      await logs.append(log, { ...batch, source: "g", sequence: first + 1, at: NOW, dropped: 0 });
    }
  }
  return { host };
});

const rowsOf = async (page, name: string) => {
  const rows = page.getByRole("table", { name }).locator("tbody tr");
  await rows.first().waitFor();
  return (await rows.allInnerTexts()).map((row) => row.trim().split(/\s*\t\s*/));
};

async function save(page, name: string) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.getByRole("button", { name }).click()]);
  return readFileSync(await download.path(), "utf8").split("\r\n");
}

test("over NATS, with a million records, spend is exact by each of its headings and in its CSV", async () => {
  const page = await openConsole(shared.host, "/spend");
  const tab = (name: string) => page.getByRole("navigation", { name: "Sum by" }).getByRole("link", { name }).click();
  const costs = async (by: string) => (await rowsOf(page, `Spend by ${by}`)).map((row) => [row[0], row.at(-1)]);
  expect(await rowsOf(page, "Spend by caller")).toEqual([
    ["ops", "24,750", "0", "173,250", "49,500", "24,750", "74,250", "321,750", "$2,475.2475"],
    ["shop", "74,999", "0", "524,993", "149,998", "74,999", "224,997", "974,987", "$1.49998"],
    ["odd", "1", "0", "7", "2", "1", "3", "13", "$0.00002"],
  ]);
  await page.getByText("$2,476.7475", { exact: true }).waitFor();
  await page.getByRole("img", { name: "Cost by day, at most $2,476.75" }).waitFor();
  expect(await accessibilityFaults(page)).toEqual([]);

  await tab("Workflow");
  expect(await costs("workflow")).toEqual([
    ["nightly", "$2,475.2475"],
    ["No workflow", "$1.50"],
  ]);
  await tab("Connection");
  expect(await costs("connection")).toEqual([
    ["claude", "$2,475.2475"],
    ["openai", "$1.50"],
  ]);
  await tab("Model");
  expect((await costs("model")).at(-1)).toEqual([`=1+1,"${HOSTILE}`, "$0.00002"]);
  expect(await save(page, "CSV of this table")).toEqual([
    "\ufeffmodel,calls,failed,estimated,unpriced,input_tokens,cached_tokens,cache_write_tokens,output_tokens,cost_usd",
    '"large",24750,0,0,0,173250,49500,24750,74250,2475.2475',
    '"small",74999,0,0,0,524993,149998,74999,224997,1.49998',
    `"'=1+1,""${HOSTILE.replaceAll('"', '""')}",1,0,0,0,7,2,1,3,0.00002`,
    "",
  ]);

  await page.getByRole("link", { name: "large" }).click();
  await page.getByLabel("Time").selectOption("365d");
  await page.getByText("25,000 calls").first().waitFor();
  await tab("Day");
  const [today, earlier] = [NOW, NOW - 40 * DAY].map((ms) => timeOf(ms).slice(0, 10));
  expect(await costs("day")).toEqual([
    [today, "$2,475.2475"],
    [earlier, "$25.0025"],
  ]);
  expect((await save(page, "CSV in full detail"))[1]).toBe(
    `"${earlier}","ops","nightly","claude","large",250,0,0,0,1750,500,250,750,25.0025`,
  );
});

test("and traffic shows the newest of them, and finds the oldest refusal", async () => {
  const page = await openConsole(shared.host, "/traffic");
  const targets = async () => (await rowsOf(page, "Log")).map((row) => row[2]);
  expect(await targets()).toEqual(Array.from({ length: 100 }, (_, n) => `GET api.test/${REQUESTS - 1 - n}`));
  await page.getByRole("link", { name: "Refusals" }).click();
  await page.getByText("429 limited").waitFor();
  expect(await targets()).toEqual(["GET api.test/1"]);
  await page.goto("/console/traffic/r450000");
  await page.getByText("GET api.test/450000").first().waitFor();
});
