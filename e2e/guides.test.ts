import { appendFileSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { globSync } from "tinyglobby";
import { beforeEach, expect, test } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { blockIn, blocksIn, commandsIn, follow, PAGES, ROOT, readPage, startInShell } from "../testkit/manual.ts";
import { testInNamespace } from "../testkit/namespaces.ts";
import { needs } from "../testkit/needs.ts";
import { launch, launchPcx, ownerOf, readRecords, runPcx, whenReady } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

/** It exists only on the loopback interface of the test's own namespace. */
const PUBLIC = "11.0.0.1";
const OUTSIDE = ["api.github.com", "registry.npmjs.org"];
const KEY = "the-real-key";
const EXEC_GUIDE = "docs/guides/coding-agent.md";
const FIRST_GUIDES = ["load-test", "agent-tools", "workflow", "unchanged-program", "service", "mesh"].map(
  (name) => `docs/guides/${name}.md`,
);

const said = (code, words) => ({ code, stdout: expect.stringMatching(words) });
const complained = (code, words) => ({ code, stderr: expect.stringMatching(words) });

/** A folder and a terminal, and GitHub and npm as the guides use them. */
async function setUp() {
  const cwd = scratchFolder();
  const tls = makeCertificate(OUTSIDE);
  const outside = await startUpstream(
    ({ url }, response) =>
      response.setHeader("content-type", "application/json").end(JSON.stringify({ asked: url, open_issues_count: 7 })),
    { host: PUBLIC, port: 443, tls },
  );
  const dns = await startDns(Object.fromEntries(OUTSIDE.map((name) => [name, [PUBLIC]])));
  const ca = join(cwd, "ca.pem");
  writeFileSync(ca, tls.ca);
  const keys = { GITHUB_TOKEN: KEY, ANTHROPIC_API_KEY: KEY, OPENAI_API_KEY: KEY };
  const env = { ...keys, XDG_STATE_HOME: scratchFolder(), NODE_EXTRA_CA_CERTS: ca, CURL_CA_BUNDLE: ca };
  const shell = { cwd, env };
  const followed = [];
  const take = (guide, heading) => {
    const commands = commandsIn(`docs/guides/${guide}.md`, heading);
    followed.push(blockIn(`docs/guides/${guide}.md`, heading, "sh"));
    return commands;
  };
  return {
    cwd,
    shell,
    followed,
    take,
    /** What reached GitHub and npm since the last look. */
    arrived: () => outside.seen.splice(0).map(({ method, url, headers }) => [method, url, headers.authorization]),
    configure(guide, heading) {
      const config = blockIn(`docs/guides/${guide}.md`, heading, "yaml");
      writeFileSync(join(cwd, "pcx.yaml"), `${config}dns: { servers: ["${dns.address}"] }\n`);
      return Object.keys(load(config).callers ?? {});
    },
    async run(guide, heading) {
      const commands = take(guide, heading);
      const outcomes = await follow(commands, shell);
      if (commands[0].startsWith("TOKEN=")) env.TOKEN = outcomes[0].stdout;
      return outcomes;
    },
  };
}

/** One `pcx up` serves all the guides, since it follows its file. */
async function switchTo({ cwd, configure }, guide, heading) {
  const callers = configure(guide, heading);
  await expect.poll(async () => (await ownerOf(cwd).callers.list()).map(({ name }) => name)).toEqual(callers);
}

const isLogged = (cwd, query, count) =>
  expect.poll(async () => (await readRecords(ownerOf(cwd), query)).length).toBeGreaterThanOrEqual(count);

async function loadTest(reader) {
  const { cwd, run } = reader;
  await switchTo(reader, "load-test", "Start an upstream and pcx");
  symlinkSync(join(ROOT, "node_modules"), join(cwd, "node_modules"));
  writeFileSync(join(cwd, "upstream.mjs"), blockIn("docs/guides/load-test.md", "Start an upstream and pcx", "js"));
  const upstream = launch(process.execPath, ["upstream.mjs"], { cwd });
  await expect.poll(() => fetch("http://127.0.0.1:9000/").then(({ status }) => status)).toBe(200);

  expect(await run("load-test", "Send the load")).toMatchObject([
    said(0, /^pcx_/),
    complained(0, /Latency.*Req\/Sec.* 200 +\S+ 2000 /s),
  ]);
  const [load, ...looks] = reader.take("load-test", "Find out who refused");
  expect(await follow([load], reader.shell)).toMatchObject([complained(0, / 200 .* 429 /s)]);
  await isLogged(cwd, { status: "429" }, 3);
  expect(await follow(looks, reader.shell)).toMatchObject([said(0, "100/s"), said(0, "gateway")]);
  await upstream.stop();
}

async function confineAnAgent(reader) {
  const { take, arrived } = reader;
  const shell = { ...reader.shell, cwd: join(reader.cwd, "project") };
  mkdirSync(shell.cwd);
  expect(await follow(take("coding-agent", "Look around as the agent"), shell)).toMatchObject([
    said(0, /^pcx-placeholder$/m),
    said(0, '"asked":"/user"'),
    complained(1, "No such file"),
  ]);
  expect(arrived()).toEqual([["GET", "/user", `Bearer ${KEY}`]]);
  const stderr = blockIn(EXEC_GUIDE, "See what is refused", "text");
  expect(await follow(take("coding-agent", "See what is refused"), shell)).toMatchObject([{ stderr }]);
  // cli/exec/coding-agents.third-party.test.ts runs these, with the real programs.
  take("coding-agent", "Start the agent");
}

async function giveAnAgentTools(reader) {
  const { cwd, run, arrived } = reader;
  await switchTo(reader, "agent-tools", "Make a caller for the agent");
  const tried = await run("agent-tools", "Try the tools as the agent");
  expect(tried).toMatchObject([
    said(0, /^pcx_/),
    said(0, /http\.request.*memory\.put/s),
    said(0, "/repos/nodejs/undici"),
    complained(1, "denied"),
  ]);
  expect(tried[1].stdout).not.toContain("mail.send");
  expect(arrived()).toEqual([["GET", "/repos/nodejs/undici", `Bearer ${KEY}`]]);
  expect(await run("agent-tools", "Connect the agent")).toMatchObject([said(0, "structuredContent")]);
  await isLogged(cwd, { calls: true, caller: "coder" }, 3);
  await isLogged(cwd, { denied: true, caller: "coder" }, 1);
  expect(await run("agent-tools", "See what it did")).toMatchObject([said(0, "memory.put"), said(0, "DELETE")]);
}

async function approveAWorkflow(reader) {
  const { cwd, run, arrived } = reader;
  const page = "docs/guides/workflow.md";
  await switchTo(reader, "workflow", "Start pcx");
  writeFileSync(join(cwd, "report.yaml"), blockIn(page, "Write the workflow", "yaml"));
  const tried = await run("workflow", "Check it and run it dry");
  expect(tried).toMatchObject([{ code: 0 }, said(0, "apr_"), said(0, "simulated"), complained(1, "approv")]);
  for (const permission of blockIn(page, "Check it and run it dry", "text").trim().split("\n"))
    expect(tried[0].stdout).toContain(permission);
  expect(arrived()).toEqual([]);

  expect(await run("workflow", "Approve it and run it")).toMatchObject([
    said(0, "pending"),
    said(0, "approved"),
    said(0, "succeeded"),
  ]);
  expect(arrived()).toEqual([
    ["GET", "/repos/acme/shop", `Bearer ${KEY}`],
    ["POST", "/repos/acme/shop/issues", `Bearer ${KEY}`],
  ]);
  expect(await run("workflow", "Change it")).toMatchObject([{ code: 0 }, said(0, "apr_"), said(0, /\+ .* schedule/)]);
}

async function putAServiceBehindPcx(reader) {
  const { cwd, run, arrived } = reader;
  await switchTo(reader, "service", "Describe what it may reach");
  expect(await run("service", "Send API calls through the connection")).toMatchObject([
    said(0, /^pcx_/),
    said(0, '"asked":"/user"'),
  ]);
  expect(await run("service", "Send the rest through the proxy")).toMatchObject([said(0, '"asked":"/undici"')]);
  const [refused, ...looks] = reader.take("service", "See what is refused");
  expect(await follow([refused], reader.shell)).toMatchObject([said(0, '"status":403')]);
  await isLogged(cwd, { denied: true, caller: "app" }, 1);
  expect(await follow(looks, reader.shell)).toMatchObject([said(0, "/repos/acme/shop"), said(1, "denied")]);
  expect(await run("service", "Cut it off")).toMatchObject([said(0, /disabled/i), said(0, /enabled/i)]);
  expect(arrived()).toEqual([
    ["GET", "/user", `Bearer ${KEY}`],
    ["GET", "/undici", undefined],
  ]);
}

async function keepAProgramUnchanged(reader) {
  const { cwd, shell, take, arrived } = reader;
  await switchTo(reader, "unchanged-program", "Describe what it may reach");
  const [print, toGitHub, toNpm] = take("unchanged-program", "Run it with the variables");
  const own = { ...shell, env: { ...shell.env, XDG_CACHE_HOME: cwd } };
  expect(await follow([print], own)).toMatchObject([{ code: 0 }]);
  // The real npm's authority would be among the system's roots.
  const bundle = /CURL_CA_BUNDLE='(.*)'/.exec(readFileSync(join(cwd, "script.env"), "utf8"))[1];
  appendFileSync(bundle, readFileSync(shell.env.CURL_CA_BUNDLE));
  expect(await follow([toGitHub, toNpm], own)).toMatchObject([
    said(0, '"asked":"/user"'),
    said(0, '"asked":"/undici"'),
  ]);

  const [refused, ...looks] = take("unchanged-program", "See the rules at work");
  expect(await follow([refused], own)).toMatchObject([said(0, '"status":403')]);
  await isLogged(cwd, { caller: "script", connection: "github" }, 2);
  expect(await follow(looks, own)).toMatchObject([
    said(0, "/repos/acme/shop"),
    said(0, "intercepted, on connection github"),
  ]);
  expect(arrived()).toEqual([
    ["GET", "/user", `Bearer ${KEY}`],
    ["GET", "/undici", undefined],
  ]);
}

async function growToAMesh({ cwd, shell, run, take, arrived }, up) {
  expect(await run("mesh", "Take a backup")).toMatchObject([{ code: 0 }]);
  expect(existsSync(join(cwd, "before-move.backup"))).toBe(true);
  await up.stop("SIGINT");

  const [configure, server] = take("mesh", "Start NATS");
  await follow([configure], shell);
  await expect.poll(startInShell(server, shell).stderr).toContain("Server is ready");
  expect(await run("mesh", "Move the data")).toMatchObject([{ code: 0 }, { code: 0 }]);
  expect(await runPcx(["up"], shell)).toMatchObject(complained(1, "retired"));

  const tiers = take("mesh", "Start the tiers").map((command) => startInShell(command, shell));
  for (const tier of tiers) await expect.poll(tier.stdout, { timeout: 60_000 }).not.toBe("");
  await expect.poll(async () => (await ownerOf(cwd).status()).processes.filter(({ ready }) => ready)).toHaveLength(4);
  expect(await run("mesh", "Check it")).toMatchObject([
    said(0, "node-1"),
    said(0, '"asked":"/user"'),
    said(0, '"asked":"/user"'),
    { code: 0 },
  ]);
  expect(arrived()).toEqual(Array(2).fill(["GET", "/user", `Bearer ${KEY}`]));
}

beforeEach(() => needs("curl", "openssl", "nats-server"));

test("each other guide is read by a test beside its feature", () => {
  const tests = globSync("**/*.test.ts", { cwd: ROOT, ignore: ["**/node_modules", "dist"] }).map(readPage);
  const guides = PAGES.filter((page) => page.startsWith("docs/guides/") && !FIRST_GUIDES.includes(page));
  expect(guides.filter((page) => !tests.some((text) => text.includes(page)))).toEqual([]);
});

// In a network of their own, the commands keep their ports and hosts.
testInNamespace("every command of the guides does what its page says", [PUBLIC], async () => {
  const reader = await setUp();
  reader.configure("load-test", "Start an upstream and pcx");
  const up = await whenReady(launchPcx(["up", "--json"], reader.shell));

  await loadTest(reader);
  await giveAnAgentTools(reader);
  await approveAWorkflow(reader);
  await keepAProgramUnchanged(reader);
  await putAServiceBehindPcx(reader);
  await growToAMesh(reader, up);

  expect(reader.followed.sort()).toEqual(FIRST_GUIDES.flatMap((page) => blocksIn(readPage(page), "sh")).sort());
});

testInNamespace("and so does every command of the guide to pcx exec", [PUBLIC], async () => {
  needs("the namespaces of pcx exec");
  const reader = await setUp();
  reader.configure("coding-agent", "Describe what it may reach");
  await whenReady(launchPcx(["up", "--json"], reader.shell));
  await confineAnAgent(reader);
  expect(reader.followed).toEqual(blocksIn(readPage(EXEC_GUIDE), "sh"));
});
