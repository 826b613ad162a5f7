import { mkdirSync, readFileSync, rmdirSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { GiB, MiB } from "../../proto/units.ts";
import { BEARER, until } from "../../testkit/gateway.ts";
import { atEnd } from "../../testkit/lifetime.ts";
import { many } from "../../testkit/limits.ts";
import { needs } from "../../testkit/needs.ts";
import { gatewayPidOf, startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

/** A cgroup below the test's own. */
function limitMemory(bytes: number): string {
  const own = /^\d+:memory:(.*)$/m.exec(readFileSync("/proc/self/cgroup", "utf8"))[1];
  const folder = `/sys/fs/cgroup/memory${own}/pcx-test-${process.pid}`;
  mkdirSync(folder);
  atEnd(async () => {
    await until(() => readFileSync(`${folder}/cgroup.procs`, "utf8") === "");
    rmdirSync(folder);
  });
  writeFileSync(`${folder}/memory.limit_in_bytes`, String(bytes));
  return folder;
}

test("24 model requests of 20 MB at once stay within a cgroup of 1 GB, and the excess is told so", async () => {
  needs("cgroup v1");
  const cgroup = limitMemory(GiB);
  const held = [];
  const provider = await startUpstream((request, response) => request.resume().on("end", () => held.push(response)));
  const pcx = await startPcx(
    { connections: { ai: { ...provider.connection, provider: "openai", auth: BEARER } } },
    { via: ["sh", "-c", `echo $$ > ${cgroup}/cgroup.procs && exec "$@"`, "sh"] },
  );
  const pid = gatewayPidOf(pcx);

  for (const [path, model] of [
    ["/c/ai/chat/completions", "small"],
    ["/v1/chat/completions", "ai/small"],
  ]) {
    const body = Buffer.from(
      JSON.stringify({ model, stream: true, messages: [{ role: "user", content: "é".padEnd(20 * MiB, "x") }] }),
    );
    const refusals = [];
    const ask = () => pcx.ask(path, { method: "POST", body, headers: { connection: "keep-alive" } });
    const asking = many(24, () => ask().then((answer) => answer.status === 418 || refusals.push(answer.body.code)));
    await expect.poll(() => held.length + refusals.length, { timeout: 60_000 }).toBe(24);
    expect([held.length >= 3, new Set(refusals)]).toEqual([true, new Set(["overloaded"])]);
    for (const response of held.splice(0)) response.writeHead(418).end();
    await Promise.all(asking);
  }
  const peakKiB = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]);
  expect(peakKiB / 1024).toBeLessThan(850);
  expect(gatewayPidOf(pcx)).toBe(pid);
});
