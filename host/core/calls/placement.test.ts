import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startFleet } from "../../../testkit/fleet.ts";
import { moduleWith, openFolder } from "../../../testkit/modules.ts";
import { HOSTILE_FOLDER } from "../../../testkit/node-agent.ts";
import { readRecords } from "../../../testkit/pcx.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

async function nodesThatRan(owner, tool) {
  const records = await readRecords(owner, { calls: true });
  return [
    ...new Set(records.filter((record) => record.tool === tool && record.status === 200).map(({ node }) => node)),
  ].sort();
}

test("with two node agents, killing one under load loses no read and repeats no write", {
  timeout: 120_000,
}, async () => {
  const ledger = openFolder();
  const pause = "await new Promise((resolve) => setTimeout(resolve, 30))";
  const path = moduleWith('grants: { files: [{ name: "ledger", write: true }] }', {
    Read: ["read", `async (_, { id }) => { ${pause}; return { id }; }`],
    Write: ["write", `async (_, { id }) => { fs.appendFileSync("${ledger}/writes", id + "\\n"); ${pause}; }`],
  });
  const fleet = await startFleet();
  const grants = { files: [{ name: "ledger", path: ledger, write: true }] };
  const { owner } = await fleet.host({ config: { modules: { tally: { path, grants } } } });
  const [doomed] = await Promise.all([fleet.node("node-1"), fleet.node("node-2")]);

  const ended = { read: [], write: [] };
  let sent = 0;
  let going = true;
  const keepCalling = async (tool) => {
    while (going) {
      const id = String(sent++);
      ended[tool].push({
        id,
        code: await owner.tools.call(`tally.${tool}`, { id }).then(
          () => "ok",
          ({ code }) => code,
        ),
      });
    }
  };
  const callers = ["read", "write"].flatMap((tool) => Array.from({ length: 6 }, () => keepCalling(tool)));
  for (const tool of ["tally.read", "tally.write"])
    await expect.poll(() => nodesThatRan(owner, tool)).toEqual(["node-1", "node-2"]);
  await doomed.stop("SIGKILL");
  await expect.poll(() => ended.write.some(({ code }) => code === "outcome_unknown"), { timeout: 30_000 }).toBe(true);
  const until = sent + 50;
  await expect.poll(() => sent).toBeGreaterThan(until);
  going = false;
  await Promise.all(callers);

  expect(new Set(ended.read.map(({ code }) => code))).toEqual(new Set(["ok"]));
  expect(new Set(ended.write.map(({ code }) => code))).toEqual(new Set(["ok", "outcome_unknown"]));
  const written = readFileSync(join(ledger, "writes"), "utf8").trim().split("\n");
  expect(new Set(written).size).toBe(written.length);
  expect(written).toEqual(expect.arrayContaining(ended.write.filter(({ code }) => code === "ok").map(({ id }) => id)));
});

test("on a secured mesh, labels pin a module, and calls reach nodes, gateways and hosts", {
  timeout: 120_000,
}, async () => {
  const upstream = await startUpstream();
  const fleet = await startFleet({ kind: "secured" });
  const config = {
    connections: { api: upstream.connection },
    modules: {
      pinned: { path: HOSTILE_FOLDER, labels: ["docs"] },
      homeless: { path: HOSTILE_FOLDER, labels: ["gpu"] },
    },
    nodes: { "node-2": { labels: ["docs", "fast"] } },
  };
  const { owner } = await fleet.host({ config });
  const { call } = owner.tools;
  await expect(call("board.list")).rejects.toThrow("start one with `pcx node`");
  await expect(call("http.request", { connection: "api" })).rejects.toMatchObject({ code: "unavailable" });
  const [, pinnedTo] = await Promise.all([fleet.node("node-1"), fleet.node("node-2"), fleet.gateway()]);

  expect(await call("http.request", { connection: "api" })).toMatchObject({ body: "ok" });
  expect(await call("board.create", { name: "b" })).toMatchObject({ author: "owner" });
  const text = "x".repeat(16 * 1024 * 1024);
  expect((await call("pinned.echo", { text })).text.length).toBe(text.length);
  await Promise.all(Array.from({ length: 6 }, () => call("pinned.echo")));
  await expect.poll(() => nodesThatRan(owner, "pinned.echo")).toEqual(["node-2"]);
  await expect(call("homeless.echo")).rejects.toThrow("give one the labels gpu");
  const { processes } = await owner.status();
  expect(processes.find(({ name }) => name === "node-2").node).toMatchObject({ sandbox: { holds: true } });

  const slow = call("pinned.echo", { text: "done", waitMs: 1500, log: "begun" });
  await expect
    .poll(() => readRecords(owner, { module: "pinned" }))
    .toContainEqual(expect.objectContaining({ message: "begun", node: "node-2" }));
  const stopped = pinnedTo.stop();
  expect([(await slow).text, (await stopped).code]).toEqual(["done", 0]);
});
