import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { startDns } from "../../testkit/dns.ts";
import { startFleet } from "../../testkit/fleet.ts";
import { needs } from "../../testkit/needs.ts";
import { jsonLines, launch, PCX, readRecords, runPcx, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const EXAMPLE = fileURLToPath(new URL("../../examples/workflows/two-apis.yaml", import.meta.url));
const REFUSAL =
  "denied: url localtest.me resolves to 127.0.0.1, which is not reached from here (private, loopback, link-local or reserved)";

async function startOutside() {
  const github = await startUpstream((_, response) =>
    response.setHeader("content-type", "application/json").end('{"name":"undici"}'),
  );
  const dns = await startDns({ "api.github.com": ["127.0.0.1"], "localtest.me": ["127.0.0.1"] });
  const connections = { github: { url: `http://api.github.com:${github.port}`, private: LOOPBACK } };
  return { github, dns, config: { dns: { servers: [dns.address] }, connections } };
}

async function tellTheStory(folder, owner, { github, dns }, approval) {
  const cli = async (...args) => {
    const { code, stdout } = await runPcx([...args, "--json"], { cwd: folder });
    return { exit: code, ...jsonLines(stdout)[0] };
  };
  expect(await cli("run", "two-apis")).toMatchObject({ exit: 1, code: "denied" });
  expect(await cli("run", "two-apis", "--dry")).toMatchObject({
    exit: 0,
    steps: { repo: { status: "simulated", input: { path: "/repos/nodejs/undici" } }, inside: { status: "simulated" } },
  });
  expect([github.sockets, dns.queries]).toEqual([[], []]);

  expect(await cli("approve", approval)).toMatchObject({
    status: "approved",
    asks: [
      { text: "http.request: GET /repos/nodejs/* on the connection github", effect: "external" },
      { text: "http.request: GET http://localtest.me/", effect: "external" },
    ],
  });
  const run = await cli("run", "two-apis");
  expect(run).toMatchObject({
    exit: 1,
    status: "failed",
    steps: {
      repo: { status: "succeeded", output: { status: 200, body: { name: "undici" } } },
      inside: {
        status: "failed",
        error: { code: "denied", detail: REFUSAL },
        log: [{ module: "http", message: REFUSAL, fields: { verdict: "denied" } }],
      },
    },
  });
  expect(github.seen.map(({ url }) => url)).toEqual(["/repos/nodejs/undici"]);
  await expect
    .poll(() => readRecords(owner, { module: "http" }))
    .toContainEqual(expect.objectContaining({ message: REFUSAL, run: run.id, step: "inside" }));
}

test("under pcx up, the two-API example runs only once approved, and shows its refusal", async () => {
  needs("script");
  const outside = await startOutside();
  const folder = scratchFolder();
  mkdirSync(join(folder, "workflows"));
  copyFileSync(EXAMPLE, join(folder, "workflows/two-apis.yaml"));
  const pcx = await startPcx({ ...outside.config, workflows: ["./workflows/*.yaml"] }, { folder });
  const [{ id }] = await pcx.owner.approvals.list();
  await tellTheStory(folder, pcx.owner, outside, id);

  // script(1) gives it a terminal.
  const command = `${process.execPath} ${PCX} run two-apis`;
  const { stdout } = await launch("script", ["-qec", command, "/dev/null"], { cwd: folder }).exited;
  expect(stdout).toMatch(/✓ repo +succeeded.*✗ inside +failed.*denied: url localtest.me/s);
});

test("on a secured mesh, the two-API example does the same", { timeout: 120_000 }, async () => {
  const outside = await startOutside();
  const fleet = await startFleet({ kind: "secured" });
  const { folder, owner } = await fleet.host({ config: outside.config });
  const [{ stdout }] = await Promise.all([
    runPcx(["workflow", "add", EXAMPLE, "--json"], { cwd: folder }),
    fleet.gateway({ config: { dns: outside.config.dns } }),
  ]);
  await tellTheStory(folder, owner, outside, jsonLines(stdout)[0].approval);
});
