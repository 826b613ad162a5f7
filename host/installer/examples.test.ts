import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { startFleet } from "../../testkit/fleet.ts";
import { commandsIn, follow } from "../../testkit/manual.ts";
import { needs } from "../../testkit/needs.ts";
import { jsonLines, readRecords, runPcx, startPcx } from "../../testkit/pcx.ts";

// Their packages come from the registries that npm and uv use on this machine.
const EXAMPLES = [
  {
    name: "stats",
    entry: "module.py",
    package: /numpy@/,
    tool: "stats.summarize",
    input: { values: [10, 20, 30, 40] },
    edit: ["TAIL_PERCENT = 95", "TAIL_PERCENT = 50"],
    field: "tail",
    answers: [40, 20],
  },
  {
    name: "releases",
    entry: "module.ts",
    package: /semver@/,
    tool: "releases.pick",
    input: { versions: ["1.2.0", "1.10.0", "2.0.0"], range: "^1" },
    edit: ["maxSatisfying", "minSatisfying"],
    field: "version",
    answers: ["1.10.0", "1.2.0"],
  },
];
const CALLS_AT_ONCE = 4;
/** Leaves the machine time to start the next version. */
const PAUSE_MS = 100;

async function liveThrough({ owner, folder: cwd }, { name, entry, tool, input, edit, field, answers, ...example }) {
  async function pcx(...args) {
    const { code, stdout, stderr } = await runPcx([...args, "--json"], { cwd });
    expect(code, stdout + stderr).toBe(0);
    return jsonLines(stdout).at(-1);
  }
  const folder = join(cwd, "modules", name);
  cpSync(fileURLToPath(new URL(`../../examples/modules/${name}`, import.meta.url)), folder, { recursive: true });
  const [installed, , called] = await follow(commandsIn("examples/README.md", name), { cwd });
  expect(installed, installed.stderr).toMatchObject({ code: 0, stdout: expect.stringMatching(example.package) });
  expect(JSON.parse(installed.stdout)).toMatchObject({ name, tests: { status: "passed" } });
  expect(JSON.parse(called.stdout)[field]).toBe(answers[0]);

  const source = JSON.stringify({ name, steps: { only: { tool, with: input } } });
  await owner.approvals.approve((await owner.workflows.add({ source })).approval);
  const answerOfWorkflow = async () =>
    (await owner.runs.wait((await owner.runs.start(name)).id)).steps.only.output?.[field];
  expect(await answerOfWorkflow()).toBe(answers[0]);

  const code = readFileSync(join(folder, entry), "utf8");
  writeFileSync(join(folder, entry), code.replace(...edit).replace("0.1.0", "0.2.0"));
  const second = await pcx("module", "install", folder);

  const heard = [];
  let stopped = false;
  const load = Array.from({ length: CALLS_AT_ONCE }, async () => {
    for (; !stopped; await sleep(PAUSE_MS))
      heard.push(await owner.tools.call(tool, input).then((reply) => reply[field], String));
  });
  const settlesOn = (answer) =>
    expect.poll(() => heard.slice(-20), { timeout: 60_000 }).toEqual(Array(20).fill(answer));
  const processes = async () =>
    (await owner.status()).processes.flatMap(({ node }) => node?.modules.filter((each) => each.name === name) ?? []);
  try {
    await settlesOn(answers[0]);
    expect(heard).not.toContain(answers[1]);
    await expect.poll(processes).not.toEqual([]);
    await owner.approvals.approve(second.approval);
    await settlesOn(answers[1]);
    expect(await answerOfWorkflow()).toBe(answers[1]);
    expect(await pcx("module", "rollback", name)).toMatchObject({ version: "0.1.0", status: "ready" });
    await settlesOn(answers[0]);
  } finally {
    stopped = true;
    await Promise.all(load);
  }
  expect(new Set(heard)).toEqual(new Set(answers));
}

test("under pcx up, each example is installed, approved, run by a workflow, upgraded under load and rolled back", async () => {
  needs("deno", "python3.14t");
  const pcx = await startPcx({});
  for (const example of EXAMPLES) await liveThrough(pcx, example);
}, 240_000);

// With the smaller example alone: unpacking NumPy for each version on each node takes a minute of CPU.
test("and the same on two node agents, which both serve it", async () => {
  needs("deno");
  const fleet = await startFleet({ kind: "secured" });
  const host = await fleet.host();
  await Promise.all([fleet.gateway(), fleet.node("node-1"), fleet.node("node-2")]);
  const example = EXAMPLES[1];
  await liveThrough(host, example);
  const calls = await readRecords(host.owner, { calls: true });
  const nodes = calls.filter(({ tool }) => tool === example.tool).map(({ node }) => node);
  expect(new Set(nodes)).toEqual(new Set(["node-1", "node-2"]));
}, 240_000);
