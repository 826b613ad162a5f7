import { existsSync, readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { needs } from "../testkit/needs.ts";
import { launchPcx, runPcx, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

const BRIEF = ["--seconds", "2", "--warm-up", "0", "--concurrency", "2", "--rate", "20/s"];
const bench = (args, token = TOKEN) => runPcx(["bench", ...BRIEF, ...args], { env: { PCX_TOKEN: token } });

test("with no URL it loads a pcx of its own, prints a latency table, and leaves nothing behind", async () => {
  needs("openssl");
  const folder = scratchFolder();
  const { code, stdout, stderr } = await runPcx(["bench", ...BRIEF, "--tls"], { cwd: folder, env: { TMPDIR: folder } });
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(stdout).toMatch(/^\d+ requests\/s: [1-9]\d* succeeded in 2 s\nFailed: none\n\nLATENCY +p50 .* max\nms +\d/);
  expect(readdirSync(folder)).toEqual([]);
});

test.runIf(process.platform === "linux")("when it is stopped, so is all that it started", async () => {
  const folder = scratchFolder();
  const running = launchPcx(["bench", "--rate", "1/s", "--seconds", "50"], { env: { TMPDIR: folder } });
  const { pid } = running.child;
  const children = () => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];
  await expect.poll(children).toHaveLength(2);
  const started = children();

  expect(await running.stop("SIGINT")).toMatchObject({ code: 130 });
  // A process that has ended has no program, even before it is reaped.
  await expect.poll(() => started.filter((child) => existsSync(`/proc/${child}/exe`))).toEqual([]);
  expect(readdirSync(folder)).toEqual([]);
});

test("given a gateway's URL, it counts successes and failures apart, and sends no load that would be refused", async () => {
  const steady = await startUpstream();
  const failing = await startUpstream((_, response) => response.writeHead(failing.seen.length % 2 ? 200 : 500).end());
  const pcx = await startPcx({ connections: { steady: steady.connection, failing: failing.connection } });

  const refused = await bench([`${pcx.gateway}/c/steady/`], "not-the-token-0123456789");
  expect(refused).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/answered 401, so no load was sent: .*token/),
  });
  expect(steady.seen).toEqual([]);

  const good = await bench([`${pcx.gateway}/c/steady/`, "--json"]);
  const measured = JSON.parse(good.stdout);
  expect([good.code, measured.failures]).toEqual([0, {}]);
  expect(measured.perSecond).toBe(measured.succeeded / 2);
  expect(measured.succeeded).toBeGreaterThan(0);
  expect(measured.succeeded).toBeLessThan(steady.seen.length);
  expect(measured.latencyMs.p50).toBeLessThanOrEqual(measured.latencyMs.max);

  const bad = await bench([`${pcx.gateway}/c/failing/`]);
  expect(bad).toMatchObject({ code: 1, stdout: expect.stringMatching(/Failed: \d+ × 500/) });
});

test("a server that is no gateway gets neither the token nor the load", async () => {
  const other = await startUpstream();
  expect(await bench([other.url])).toMatchObject({ code: 1, stderr: expect.stringContaining("not served by a pcx") });
  expect(other.seen.map(({ headers }) => headers.authorization)).toEqual([undefined]);
});

test("wrong usage is named, and sends nothing", async () => {
  const { url, port, sockets } = await startUpstream();
  for (const [args, token, advice] of [
    [[`127.0.0.1:${port}/c/api/`], TOKEN, "give the whole URL"],
    [[url], "two words", "set PCX_TOKEN"],
    [[url, "--tls"], TOKEN, "do not go with a URL"],
    [[url, "--concurrency", "10001"], TOKEN, "from 1 to 10000"],
  ]) {
    expect(await bench(args, token)).toMatchObject({ code: 2, stderr: expect.stringContaining(advice) });
  }
  expect((await bench([url], "")).stderr).toContain("PCX_TOKEN is set but empty; give it a token");
  expect(sockets).toEqual([]);
});
