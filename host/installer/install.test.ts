import { existsSync, mkdirSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { askProbe, installApproved, outcomeOf, pythonProbe, typescriptProbe } from "../../testkit/custom-modules.ts";
import { BEARER, KEY, tokenOf, until, withTokens } from "../../testkit/gateway.ts";
import { folderWith } from "../../testkit/module-calls.ts";
import { needs } from "../../testkit/needs.ts";
import { clientOf, jsonLines, runPcx, startPcx, writeConfig } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const HANG = 'const hang = (text, answer) => (text === "hang" ? new Promise(() => {}) : answer);';
const statusesOf = async (owner) => (await owner.modules.get("probe")).versions.map(({ status }) => status);

test("a version serves only once a person approves it, and can be rolled back, disabled, withdrawn and removed", async () => {
  needs("deno");
  const callers = withTokens({ bot: { kind: "agent", tools: ["*"] }, ada: { kind: "person", role: "admin" } });
  const pcx = await startPcx({ callers, approvals: { secondPerson: true } });
  const { owner } = pcx;
  const [bot, ada] = ["bot", "ada"].map((name) => clientOf(pcx, tokenOf(name)));
  const versionOf = (version, more) =>
    typescriptProbe({ version, top: HANG, answer: `await hang(text, "${version}")`, ...more });

  const first = await bot.tools.call("modules.install", versionOf("1"));
  expect(first).toMatchObject({ name: "probe", number: 1, tools: ["probe.ask"], tests: { status: "none" } });
  expect(await outcomeOf(askProbe(bot))).toBe(
    `denied: denied: module probe has no approved version; a person must approve ${first.approval}`,
  );
  expect(await owner.modules.list()).toContainEqual(expect.objectContaining({ name: "probe", status: "unapproved" }));
  expect(await outcomeOf(bot.approvals.approve(first.approval))).toMatch("only a person");
  await owner.approvals.approve(first.approval);
  expect(await askProbe(bot)).toBe("1");
  expect(await owner.modules.install(versionOf("1"))).toMatchObject({ approval: null, number: 1 });

  const failing = { "tests/a_test.ts": 'Deno.test("sums", () => { throw new Error("one and one is three") })' };
  expect(await outcomeOf(bot.modules.install(versionOf("x", { files: failing })))).toMatch(
    /tests of probe x failed.*one and one is three/s,
  );
  const passing = { "tests/a_test.ts": 'Deno.test("sums", () => {})' };
  const options = 'uses: ["post-cortex.http"], connections: [{ name: "api", allow: ["GET /**"] }]';
  const second = await ada.modules.install(versionOf("2", { files: passing, options, tool: 'effect: "external"' }));
  expect(await askProbe(bot)).toBe("1");
  const { stdout: shown } = await pcx.cli(["approvals", second.approval]);
  for (const line of [
    "+ offer the tool probe.ask  [external]",
    "+ call the tools of http",
    "+ send GET /** on the connection api  [external]",
    "- run although it has no tests",
    '-  text: await hang(text, "1"),',
    '+  text: await hang(text, "2"),',
  ])
    expect(shown).toContain(line);
  expect((await owner.modules.review("probe")).files).toContainEqual({
    path: "tests/a_test.ts",
    size: 27,
    text: passing["tests/a_test.ts"],
  });

  expect(await outcomeOf(owner.modules.rollback("probe", { number: 2 }))).toMatch("has no approved version number 2");
  expect(await outcomeOf(ada.approvals.approve(second.approval))).toMatch("another person must approve it");
  await owner.approvals.approve(second.approval);
  expect(await askProbe(bot)).toBe("2");
  const third = await bot.modules.install(versionOf("3", { files: passing, options, tool: 'effect: "external"' }));
  const network = { text: "send GET /** on the connection api", effect: "external" };
  expect((await owner.approvals.get(third.approval)).added).not.toContainEqual(network);
  for (const verb of ["rollback", "disable", "delete"])
    expect(await outcomeOf(bot.modules[verb]("probe"))).toMatch(/^denied/);
  await owner.modules.rollback("probe");
  // What only the second version had is new again.
  const difference = {
    previous: first.approval,
    added: expect.arrayContaining([network]),
    removed: expect.arrayContaining([{ text: "run although it has no tests" }]),
  };
  expect(await owner.approvals.list()).toMatchObject([difference]);
  await owner.approvals.reject(third.approval);
  expect(await owner.approvals.get(third.approval)).toMatchObject(difference);
  expect([await askProbe(bot), await statusesOf(owner)]).toEqual(["1", ["serving", "approved", "rejected"]]);

  const hanging = outcomeOf(askProbe(bot, "hang"));
  await until(async () => (await owner.status()).processes[0].node.modules.some(({ running }) => running > 0));
  await owner.modules.disable("probe");
  expect(await hanging).toMatch("was switched off while this call was open");
  expect(await outcomeOf(askProbe(bot))).toMatch("is switched off");
  await owner.modules.enable("probe");
  await owner.approvals.withdraw(first.approval);
  expect(await outcomeOf(askProbe(bot))).toMatch("has no approved version");
  expect(await outcomeOf(owner.modules.rollback("probe", { number: 1 }))).toMatch("has no approved version number 1");
  await owner.modules.rollback("probe", { number: 2 });

  await pcx.stop();
  const again = await startPcx({}, { folder: pcx.folder });
  expect(await askProbe(again.owner)).toBe("2");
  expect((await again.cli(["module", "delete", "probe"])).code).toBe(0);
  expect(await outcomeOf(askProbe(again.owner))).toMatch(/^not_found/);
}, 120_000);

test("an agent installs a folder from its own dirs, and no module installs", async () => {
  needs("python3.14t");
  const work = folderWith(
    Object.fromEntries(Object.entries(pythonProbe().files).map(([path, text]) => [`probe/${path}`, text])),
  );
  const other = folderWith(pythonProbe().files);
  symlinkSync(other, join(work, "out"));
  mkdirSync(join(work, "linked"));
  symlinkSync(join(other, "module.py"), join(work, "linked/module.py"));
  const relay = typescriptProbe({
    id: "relay",
    options: 'uses: ["modules"]',
    tool: 'effect: "external"',
    answer: '(await ctx.host.call("modules.install", { dir: "work", path: "probe" })).name',
  });
  const ownModule = { ...relay.files, "module.ts": relay.files["module.ts"].replace("@post-cortex", "pcx-mesh") };
  const pcx = await startPcx({
    callers: withTokens({ bot: { kind: "agent", tools: ["modules.*"], dirs: ["work"] }, idle: { dirs: ["work"] } }),
    modules: {
      files: {
        grants: {
          files: [
            { name: "work", path: work },
            { name: "other", path: other },
          ],
        },
      },
      relay: { path: folderWith(ownModule), dirs: ["work"] },
    },
  });
  const install = (caller, folder) => outcomeOf(clientOf(pcx, tokenOf(caller)).tools.call("modules.install", folder));

  expect(await install("bot", { dir: "other" })).toMatch('you have no directory "other"');
  for (const path of ["..", other, "out"])
    expect(await install("bot", { dir: "work", path })).toMatch("leads out of the directory");
  expect(await install("bot", { dir: "work", path: "linked" })).toMatch("which is a link");
  expect(await install("idle", { dir: "work", path: "probe" })).toMatch(/^not_found/);
  expect(await outcomeOf(clientOf(pcx, tokenOf("idle")).modules.install(pythonProbe()))).toMatch(/^not_found/);
  expect(await outcomeOf(askProbe(pcx.owner, "", "relay"))).toMatch("no module installs another");
  expect(await install("bot", relay)).toMatch("a custom module cannot use modules");
  expect(await install("bot", typescriptProbe({ id: "relay" }))).toMatch("module relay is declared in pcx.yaml");
  expect(await pcx.owner.approvals.list()).toEqual([]);

  expect(await install("bot", { dir: "work", path: "probe" })).toBe("allowed");
  const [request] = await pcx.owner.approvals.list();
  expect(request).toMatchObject({ kind: "module", subject: "probe", askedBy: ["bot"] });
  expect((await pcx.owner.modules.review("probe")).files.map(({ path }) => path)).toEqual(
    Object.keys(pythonProbe().files),
  );
}, 120_000);

test("a custom module reaches what was approved for it, and nothing else", async () => {
  needs("deno");
  const upstream = await startUpstream();
  const connection = { ...upstream.connection, auth: BEARER };
  const { owner } = await startPcx({ connections: { api: connection, admin: connection } });
  const top = `const tries = {
    call: (ctx, tool, input) => ctx.host.call(tool, input).then(JSON.stringify),
    fetch: (ctx, url) => fetch(url),
    read: (ctx, path) => Deno.readTextFile(path),
    run: (ctx, program) => new Deno.Command(program).output(),
    hold: (ctx, megabytes) => String(new Uint8Array(megabytes << 20).fill(1).length),
  };`;
  await installApproved(
    owner,
    typescriptProbe({
      top,
      options: 'uses: ["http", "post-cortex.memory"], connections: [{ name: "api", allow: ["GET /open/**"] }]',
      tool: 'effect: "external"',
      answer: "await (([how, ...args]) => tries[how](ctx, ...args))(JSON.parse(text))",
    }),
  );
  const tried = (...asked) => outcomeOf(askProbe(owner, JSON.stringify(asked)));

  expect(await tried("call", "http.request", { connection: "api", path: "/closed" })).toMatch("matches no rule");
  expect(await tried("call", "http.request", { connection: "admin", path: "/open/a" })).toMatch(
    "module probe has no connection admin",
  );
  expect(await tried("call", "http.request", { url: upstream.url })).toMatch("is not among the hosts of module probe");
  expect(await tried("call", "modules.install", pythonProbe())).toMatch("is not a tool of a module that probe uses");
  expect(await tried("fetch", upstream.url)).toMatch("http.request");
  expect(upstream.sockets).toEqual([]);
  expect(await tried("call", "http.request", { connection: "api", path: "/open/a" })).toBe("allowed");
  expect(upstream.seen).toMatchObject([{ url: "/open/a", headers: { authorization: `Bearer ${KEY}` } }]);
  expect(await tried("call", "memory.put", { key: "a", value: 1 })).toBe("allowed");

  expect(await tried("read", join(folderWith({ note: "mine" }), "note"))).toMatch("read access");
  expect(await tried("read", "module.ts")).toBe("allowed");
  expect(await tried("run", "/bin/true")).toMatch("run access");
  expect(await tried("hold", 16)).toBe("allowed");
  expect(await tried("hold", 1024)).toMatch("256 MB");

  await installApproved(owner, typescriptProbe({ id: "fickle", options: "description: String(Math.random())" }));
  expect(await outcomeOf(askProbe(owner, "", "fickle"))).toMatch(/declare/);
}, 120_000);

test("a workflow must be approved again when its tool gains an effect or a reach, and not for a change of code", async () => {
  needs("deno");
  const { owner } = await startPcx({});
  const install = (probe) => installApproved(owner, typescriptProbe(probe));
  const run = async () => {
    const { output, error } = (await owner.runs.wait((await owner.runs.start("flow")).id)).steps.only;
    return output?.text ?? error.detail;
  };
  async function approveAgain(refusal, ask) {
    expect(await run()).toMatch(refusal);
    const request = await until(async () => (await owner.approvals.list({ kind: "workflow" }))[0]);
    expect(request.added).toEqual([ask]);
    await owner.approvals.approve(request.id);
    expect(await run()).toBe("hi");
  }
  const reads = { options: 'uses: ["inner"]', tool: 'effect: "read", reach: ["text"]' };
  const first = await owner.modules.install(typescriptProbe(reads));
  const source = JSON.stringify({ name: "flow", steps: { only: { tool: "probe.ask", with: { text: "hi" } } } });
  await owner.approvals.approve((await owner.workflows.add({ source })).approval);
  expect(await run()).toMatch("has no approved version");
  await owner.approvals.approve(first.approval);
  expect(await run()).toBe("hi");

  const acts = { ...reads, tool: 'effect: "external", reach: ["text"]' };
  const text = "probe.ask: text hi, which can call the tools of inner";
  await install(acts);
  await approveAgain("was approved as read, and is now external", { text, effect: "external" });
  await install({ id: "inner", options: 'uses: ["http"], connections: ["api"]' });
  await approveAgain("probe.ask can now call the tools of http", {
    text: expect.stringContaining("send any request on the connection api"),
    effect: "external",
  });

  await install({ tool: acts.tool, answer: '"less reach, other code"' });
  expect([await run(), await owner.approvals.list()]).toEqual(["less reach, other code", []]);
  await install({ tool: 'effect: "external"' });
  await approveAgain("no longer says that text is what it acts on", { text: "probe.ask", effect: "external" });
}, 120_000);

test("`pcx module new` makes a module that passes `pcx module test` with no pcx running, and a missing runtime is one line", async () => {
  needs("deno", "python3.14t");
  const cwd = scratchFolder();
  const tmp = scratchFolder();
  const cli = (args, env) => runPcx(["module", ...args], { cwd, env: { TMPDIR: tmp, ...env } });
  writeConfig(cwd, {
    connections: { unrelated: { url: "https://api.test", auth: { type: "bearer", token: "${NOT_SET}" } } },
  });
  for (const language of ["python", "typescript"]) {
    expect(await cli(["new", `My_${language}`, "--language", language])).toMatchObject({ code: 0 });
    const tested = await cli(["test", `My_${language}`, "--json"]);
    expect(jsonLines(tested.stdout)).toMatchObject([
      { name: `my-${language}`, tools: [`my-${language}.greet`], tests: { status: "passed" } },
    ]);
    expect(tested.stderr).toContain("running it once, locked down");
  }
  expect(await cli(["new", "My_python"])).toMatchObject({ code: 1, stderr: expect.stringContaining("is not empty") });

  const { code, stderr } = await cli(["test", "My_typescript"], { PCX_DENO: join(cwd, "no-deno") });
  expect([code, stderr.split("\n").filter((line) => line.startsWith("pcx:"))]).toEqual([
    1,
    [expect.stringContaining("npm install")],
  ]);
  expect([existsSync(join(cwd, ".pcx")), readdirSync(tmp)]).toEqual([false, []]);
}, 120_000);
