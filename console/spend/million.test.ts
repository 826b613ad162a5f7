import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { DAY } from "../../proto/units.ts";
import { accessibilityFaults, HOSTILE, openConsole } from "../../testkit/browser.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { logMillionRecords, REQUESTS } from "../../testkit/million-records.ts";

const NOW = Date.now();

const shared = forThisFile(async () => {
  const fleet = await startFleet();
  const host = await fleet.host({ config: { callers: {} } });
  await logMillionRecords(fleet.nats, NOW);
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
  const [today, earlier] = [NOW, NOW - 40 * DAY].map((ms) => new Date(ms).toISOString().slice(0, 10));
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
