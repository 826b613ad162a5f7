import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { expect } from "vitest";
import { exportedIn, missingFrom } from "../../../testkit/log-receiver.ts";
import { testInNamespace } from "../../../testkit/namespaces.ts";
import { launch, type Running, startPcx } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../../testkit/upstream.ts";

const OTELCOL = fileURLToPath(new URL("../../../.tools/otelcol/otelcol", import.meta.url));
const PATIENTLY = { timeout: 45_000, interval: 200 };
const SENDERS = 4;
/** Less than a backlog comes to, so that pcx has to find the size that it takes. */
const MAX_BODY_BYTES = 64 * 1024;

/** It writes what it has accepted to a file. */
function startCollector(folder: string): Running {
  const config = {
    receivers: { otlp: { protocols: { http: { endpoint: "127.0.0.1:4318", max_request_body_size: MAX_BODY_BYTES } } } },
    exporters: { file: { path: "logs.json", append: true, flush_interval: "100ms" } },
    service: { pipelines: { logs: { receivers: ["otlp"], exporters: ["file"] } } },
  };
  writeFileSync(join(folder, "otelcol.yaml"), JSON.stringify(config));
  return launch("env", ["-i", `HOME=${folder}`, OTELCOL, "--config", "file:otelcol.yaml"], { cwd: folder });
}

testInNamespace(
  "every refusal reaches an OpenTelemetry Collector that is stopped and started under load",
  [],
  async () => {
    const folder = scratchFolder();
    const file = join(folder, "logs.json");
    const written = () => (existsSync(file) ? readFileSync(file, "utf8").replace(/[^\n]*$/, "") : "");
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
    const load = Array.from({ length: SENDERS }, async () => {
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
    await Promise.all(load);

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
