import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { launch, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const read = (path) => readFileSync(here(path), "utf8");
const PROMTOOL = here("../../.tools/promtool");
/** Prometheus adds these itself. */
const SCRAPE_LABELS = ["job", "instance"];

const alerts = load(read("alerts.yml")).groups.flatMap(({ rules }) => rules);
const dashboard = JSON.parse(read("dashboard.json"));
const panelQueries = dashboard.panels.flatMap(({ targets = [] }) => targets.map(({ expr }) => expr));

test("promtool takes the configuration, and the alerts pass their unit tests", async (context) => {
  context.skip(!existsSync(PROMTOOL), "needs promtool, which testkit/get-tools.sh fetches where apt can");
  const promtool = (args) => launch(PROMTOOL, args, { cwd: here(".") }).exited;
  expect(await promtool(["check", "config", "prometheus.yml"])).toMatchObject({ code: 0 });
  expect(await promtool(["test", "rules", "alerts.test.yml"])).toMatchObject({ code: 0 });

  const rules = panelQueries.map((query, at) => ({
    record: `panel:${at}`,
    expr: query.replaceAll("$__rate_interval", "1m"),
  }));
  const file = join(scratchFolder(), "panels.json");
  writeFileSync(file, JSON.stringify({ groups: [{ name: "panels", rules }] }));
  expect(await promtool(["check", "rules", file])).toMatchObject({ code: 0 });
});

test("each alert has a unit test, and is explained", () => {
  for (const { alert } of alerts) {
    expect(read("alerts.test.yml")).toContain(`alertname="${alert}"`);
    expect(read("../../docs/operations.md")).toContain(`\`${alert}\``);
  }
});

test("every metric that an alert or a panel names is exported, with the labels that it is chosen or grouped by", async (context) => {
  context.skip(process.platform !== "linux", "some metrics are Linux's alone");
  const usage = { prompt_tokens: 1, completion_tokens: 1, cost: 1 };
  const { connection } = await startUpstream((_, response) =>
    response.setHeader("content-type", "application/json").end(JSON.stringify({ choices: [], usage })),
  );
  const pcx = await startPcx({
    exports: { siem: { connection: "collector" } },
    connections: {
      collector: connection,
      llm: { ...connection, provider: "openrouter", auth: { token: "sk-0123456789" } },
    },
  });
  await pcx.ask("/c/llm/chat/completions", { method: "POST", body: '{"model":"small"}' });
  await pcx.ask("/c/llm/", { headers: { authorization: "Bearer wrong" } });
  const scrape = async () => (await fetch(`${pcx.metrics}/metrics`)).text();
  await expect.poll(scrape).toContain("pcx_export_gaps{");
  const lines = (await scrape()).split("\n");

  const queries = [...alerts.map(({ expr }) => expr), ...panelQueries, dashboard.templating.list[1].query];
  const selectors = queries.flatMap((query) => [...query.matchAll(/\b((?:pcx|process|nodejs)_\w+)(?:\{(.*?)\})?/g)]);
  expect(selectors.length).toBeGreaterThan(queries.length);
  for (const { 1: name, 2: chosen = "", input } of selectors) {
    const series = lines.filter((line) => line.split(/[{ ]/)[0] === name).join("\n");
    // It has series only where rules are loaded, which is for the firewall's own tests.
    if (name === "pcx_firewall_dropped_packets") {
      expect(lines).toContain(`# TYPE ${name} gauge`);
      continue;
    }
    expect(series, name).not.toBe("");
    const grouped = /\bby \((.*?)\)/.exec(input)?.[1].split(", ") ?? [];
    for (const label of [...(chosen.match(/\w+(?=!?=)/g) ?? []), ...grouped])
      if (!SCRAPE_LABELS.includes(label)) expect(series, name).toMatch(new RegExp(`[{,]${label}=`));
  }
});
