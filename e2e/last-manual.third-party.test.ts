// A program that follows the last release's manual keeps working, but for the steps in CHANGELOG.md.
import { cpSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { load } from "js-yaml";
import { globSync } from "tinyglobby";
import { expect, test } from "vitest";
import { ConfigFile } from "../config-file/config-file.ts";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { LAST_RELEASE } from "../testkit/last-release.ts";
import { blockIn, blocksIn, commandsIn, follow, ROOT, readPage } from "../testkit/manual.ts";
import { testInNamespace } from "../testkit/namespaces.ts";
import { needs } from "../testkit/needs.ts";
import { launchPcx, startPcx, whenReady } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

/** It exists only on the loopback interface of the test's own namespace. */
const PUBLIC = "11.0.0.1";
const OUTSIDE = ["api.github.com", "registry.npmjs.org"];

const old = (page) => join(relative(ROOT, LAST_RELEASE), page);
const said = (code, words) => ({ code, stdout: expect.stringMatching(words) });
const samples = globSync("**/*.md", { cwd: LAST_RELEASE, ignore: ["**/node_modules", "dist"] })
  .flatMap((page) => blocksIn(readPage(old(page)), "yaml"))
  .filter((block) => block.trim().includes("\n"));
const isWorkflow = (sample) => /^ +tool: /m.test(sample);

test("each sample of pcx.yaml is valid", () => {
  const file = join(scratchFolder(), "pcx.yaml");
  const files = samples.filter((sample) => !isWorkflow(sample));
  expect(files.length).toBeGreaterThan(20);
  for (const sample of files) {
    writeFileSync(file, sample);
    expect.soft(() => new ConfigFile(file).check(), sample).not.toThrow();
  }
});

test("each whole workflow is taken", async () => {
  const { owner } = await startPcx({ connections: { github: { url: "https://api.github.com" } } });
  const workflows = samples.filter((sample) => isWorkflow(sample) && /^name: /m.test(sample));
  expect(workflows.length).toBeGreaterThan(1);
  for (const [index, source] of workflows.entries())
    expect(await owner.workflows.add({ source: source.replace(/^name: .*/m, `$&-${index}`) })).toMatchObject({
      version: 1,
    });
});

test.for(["commands.txt", "protos.txt"])("all that %s recorded is still there", (file) => {
  const namesIn = (page) => readPage(join(page, "interfaces", file)).split("\n");
  expect(namesIn(old("docs")).filter((line) => !namesIn("docs").includes(line))).toEqual([]);
});

testInNamespace("the README's demo and first connection work as they were written", [PUBLIC], async () => {
  needs("curl", "openssl");
  const cwd = scratchFolder();
  const demo = launchPcx(["up"], { cwd });
  await expect.poll(demo.stdout).toContain("demo-inside");
  const session = blockIn(old("README.md"), "pcx", "console").replaceAll("pcx_…", demo.stdout().match(/pcx_\w+/)[0]);
  expect(await follow(session.match(/curl .*/g), { cwd })).toMatchObject([said(0, "added my key"), said(0, "denied")]);
  await demo.stop();

  const tls = makeCertificate(OUTSIDE);
  const outside = await startUpstream(undefined, { host: PUBLIC, port: 443, tls });
  const dns = await startDns(Object.fromEntries(OUTSIDE.map((name) => [name, [PUBLIC]])));
  const ca = join(cwd, "ca.pem");
  writeFileSync(ca, tls.ca);
  const config = blockIn(old("README.md"), "Your own API", "yaml");
  writeFileSync(join(cwd, "pcx.yaml"), `${config}dns: { servers: ["${dns.address}"] }\n`);
  await whenReady(launchPcx(["up", "--json"], { cwd, env: { GITHUB_TOKEN: "the-key", NODE_EXTRA_CA_CERTS: ca } }));
  expect(
    await follow(commandsIn(old("README.md"), "Your own API"), { cwd, env: { CURL_CA_BUNDLE: ca } }),
  ).toMatchObject([
    said(0, /^pcx_/),
    said(0, "ok"),
    said(0, "ok"),
    said(0, '"ok"'),
    said(1, "not among the hosts"),
    said(0, /disabled/i),
  ]);
  expect(outside.seen.map(({ headers }) => headers.authorization)).toEqual([
    "Bearer the-key",
    undefined,
    "Bearer the-key",
  ]);
});

// The custom modules' packages come from the registries that npm and uv use on this machine.
test("the examples run as their page said", { timeout: 300_000 }, async () => {
  needs("deno", "python3.14t");
  const cwd = scratchFolder();
  cpSync(join(LAST_RELEASE, "examples"), cwd, { recursive: true });
  const github = await startUpstream();
  const dns = await startDns({ "localtest.me": ["127.0.0.1"] });
  const config = load(readPage(old("examples/pcx.yaml")));
  Object.assign(config.connections.github, github.connection);
  const pcx = await startPcx({ ...config, dns: { servers: [dns.address] } }, { folder: cwd });

  const followParts = (...parts) =>
    follow(
      parts.flatMap((part) => commandsIn(old("examples/README.md"), part)),
      { cwd },
    );
  const approved = [said(0, "apr_"), said(0, /approved/i)];
  expect(await followParts("A module of your own", "A workflow")).toMatchObject([
    said(0, "Hello, Ada"),
    ...approved,
    said(0, "simulated"),
    said(1, "denied: url localtest.me resolves to 127.0.0.1"),
  ]);

  // The test's name server knows no registry.
  await pcx.stop();
  await startPcx(config, { folder: cwd });
  expect(await followParts("stats", "releases")).toMatchObject([
    ...approved,
    said(0, /"tail": ?40/),
    ...approved,
    said(0, "1.10.0"),
  ]);
});
