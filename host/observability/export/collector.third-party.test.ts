import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { load } from "js-yaml";
import { expect } from "vitest";
import { exportedIn, missingFrom } from "../../../testkit/log-receiver.ts";
import { blockIn, commandsIn, follow } from "../../../testkit/manual.ts";
import { testInNamespace } from "../../../testkit/namespaces.ts";
import { needs } from "../../../testkit/needs.ts";
import { launch, launchPcx, type Running, startPcx, whenReady } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../../testkit/upstream.ts";

const OTELCOL = fileURLToPath(new URL("../../../.tools/otelcol/otelcol", import.meta.url));
const PATIENTLY = { timeout: 45_000, interval: 200 };
const SENDERS = 4;
/** Less than a backlog comes to, so that pcx has to find the size that it takes. */
const MAX_BODY_BYTES = 64 * 1024;
const GUIDE = "docs/guides/siem.md";

/** As the guide configures it, but writing to a file. */
function startCollector(folder: string): Running {
  const config = load(blockIn(GUIDE, "Start a collector", "text"));
  config.receivers.otlp.protocols.http.max_request_body_size = MAX_BODY_BYTES;
  config.exporters = { file: { path: "logs.json", append: true, flush_interval: "100ms" } };
  config.service.pipelines.logs.exporters = ["file"];
  writeFileSync(join(folder, "collector.yaml"), JSON.stringify(config));
  return launch("env", ["-i", `HOME=${folder}`, OTELCOL, "--config", "file:collector.yaml"], { cwd: folder });
}

/** Whole lines only. */
function writtenIn(folder: string): string {
  const file = join(folder, "logs.json");
  const text = existsSync(file) ? readFileSync(file, "utf8") : "";
  return text.slice(0, text.lastIndexOf("\n") + 1);
}

testInNamespace("the guide's commands do what it says", [], async () => {
  needs("curl");
  const shell = { cwd: scratchFolder(), env: {} as Record<string, string> };
  const run = (heading: string) => follow(commandsIn(GUIDE, heading), shell);
  const said = (words: string | RegExp) => ({ code: 0, stdout: expect.stringMatching(words) });
  const arrives = (fields: object) =>
    expect.poll(() => exportedIn(writtenIn(shell.cwd)), PATIENTLY).toContainEqual(expect.objectContaining(fields));
  startCollector(shell.cwd);
  writeFileSync(join(shell.cwd, "pcx.yaml"), blockIn(GUIDE, "Declare the export", "yaml"));
  await whenReady(launchPcx(["up", "--json"], shell));

  const [issued, refused] = await run("Cause a refusal");
  shell.env.TOKEN = issued.stdout;
  await arrives({ log: "audit", kind: "token" });
  await arrives({ log: "denied", requestId: JSON.parse(refused.stdout).requestId });
  expect(await run("Check that nothing is missing")).toMatchObject([said(/^siem +denied +ok/m)]);

  const [list, revoke, ask, look] = commandsIn(GUIDE, "Find who still uses a token");
  expect(await follow([list, revoke, ask], shell)).toMatchObject([
    said("LAST USED"),
    said("revoked"),
    said('"status":401'),
  ]);
  await arrives({ log: "denied", rule: "token revoked" });
  expect(await follow([look], shell)).toMatchObject([said("127.0.0.1 still shows the revoked token")]);
});

testInNamespace(
  "every refusal reaches an OpenTelemetry Collector that is stopped and started under load",
  [],
  async () => {
    const folder = scratchFolder();
    const written = () => writtenIn(folder);
    let collector = startCollector(folder);
    const api = await startUpstream();
    const pcx = await startPcx({
      connections: {
        api: { ...api.connection, allow: ["GET /open"] },
        collector: { url: "http://127.0.0.1:4318", private: LOOPBACK },
      },
      exports: { siem: { connection: "collector", compression: "gzip", logs: ["denied", "audit", "traffic"] } },
    });
    const feeds = async () => (await pcx.owner.status()).exports;

    const traceId = "4bf92f3577b34da6a3ce929d0e0e4736";
    const headers = { traceparent: `00-${traceId}-00f067aa0ba902b7-01` };
    const refused: string[] = [];
    const allowed: string[] = [];
    let isLoading = true;
    const senders = Array.from({ length: SENDERS }, async () => {
      for (; isLoading; await sleep(10)) {
        for (const [path, ids] of [
          ["/closed", refused],
          ["/open", allowed],
        ] as const)
          ids.push((await pcx.ask(`/c/api${path}`, { headers })).headers["pcx-request-id"] as string);
      }
    });

    for (let outage = 0; outage < 2; outage++) {
      const [{ sent }] = await feeds();
      await expect.poll(async () => (await feeds())[0].sent, PATIENTLY).toBeGreaterThan(sent);
      expect(await collector.stop()).toMatchObject({ code: 0 });
      const before = refused.length;
      await expect.poll(async () => (await feeds())[0].problem, PATIENTLY).toBeDefined();
      await expect.poll(() => refused.length, PATIENTLY).toBeGreaterThan(before + 200);
      collector = startCollector(folder);
    }
    isLoading = false;
    await Promise.all(senders);

    await expect.poll(() => missingFrom(exportedIn(written()), [...refused, ...allowed]).length, PATIENTLY).toBe(0);
    const records = exportedIn(written());
    const denied = records.filter(({ log }) => log === "denied");
    expect(missingFrom(denied, refused)).toEqual([]);
    expect(new Set(denied.map(({ id }) => id)).size).toBe(refused.length);
    expect(records).toContainEqual(expect.objectContaining({ log: "audit", kind: "export", name: "siem" }));
    expect((await feeds()).map(({ gaps }) => gaps)).toEqual([{}, {}, {}]);
    expect(await pcx.records({ caller: "(export)", status: "4xx" })).not.toEqual([]);

    // As the collector understood it, and wrote it anew.
    const [{ id, at }] = denied;
    const line = written()
      .split("\n")
      .find((each) => each.includes(id));
    expect(JSON.parse(line).resourceLogs[0].scopeLogs[0].logRecords[0]).toMatchObject({
      timeUnixNano: `${Date.parse(at)}000000`,
      severityText: "WARN",
      traceId,
      attributes: expect.arrayContaining([{ key: "log.record.uid", value: { stringValue: id } }]),
    });
  },
);
