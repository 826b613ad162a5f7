import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { load } from "js-yaml";
import { beforeEach, describe, expect, test } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { blockIn, commandsIn, follow, readPage } from "../testkit/manual.ts";
import { testInNamespace } from "../testkit/namespaces.ts";
import { needs } from "../testkit/needs.ts";
import { launchPcx, startPcx, whenReady } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

/** It exists only on the loopback interface of the test's own namespace. */
const PUBLIC = "11.0.0.1";
const OUTSIDE = ["api.github.com", "registry.npmjs.org"];

const said = (code, words) => ({ code, stdout: expect.stringMatching(words) });
const answerWithPath = ({ url }, response) =>
  response.setHeader("content-type", "application/json").end(JSON.stringify({ asked: url }));

async function tryTheDemo(cwd) {
  const demo = launchPcx(["up"], { cwd });
  await expect.poll(demo.stdout).toContain("demo-inside");
  const [token] = demo.stdout().match(/pcx_\w+/);
  const session = blockIn("README.md", "pcx", "console").replaceAll("pcx_…", token);
  const shown = Array.from(session.matchAll(/^\$ (.*)\n(.*)/gm));
  const commands = shown.map(([, command]) => command);
  expect(commands).toEqual(demo.stdout().match(/curl .*/g));
  for (const [index, { stdout }] of (await follow(commands, { cwd })).entries())
    expect(stdout.replace("to ::1", "to 127.0.0.1")).toContain(shown[index][2].replace(/….*/, ""));
  await expect.poll(() => follow(["pcx logs"], { cwd })).toMatchObject([said(0, /^(?=.* 200 )(?=.* 403 )/s)]);
  await demo.stop();
}

async function tryYourOwnApi(cwd) {
  const tls = makeCertificate(OUTSIDE);
  const outside = await startUpstream(answerWithPath, { host: PUBLIC, port: 443, tls });
  const dns = await startDns(Object.fromEntries(OUTSIDE.map((name) => [name, [PUBLIC]])));
  const ca = join(cwd, "ca.pem");
  writeFileSync(ca, tls.ca);
  const config = blockIn("README.md", "Your own API", "yaml");
  writeFileSync(join(cwd, "pcx.yaml"), `${config}dns: { servers: ["${dns.address}"] }\n`);
  await whenReady(launchPcx(["up", "--json"], { cwd, env: { GITHUB_TOKEN: "the-real-key", NODE_EXTRA_CA_CERTS: ca } }));

  expect(await follow(commandsIn("README.md", "Your own API"), { cwd, env: { CURL_CA_BUNDLE: ca } })).toMatchObject([
    said(0, /^pcx_/),
    said(0, '"asked":"/user"'),
    said(0, '"asked":"/undici"'),
    said(0, /"asked": ?"\/user"/),
    said(1, "not among the hosts"),
    said(0, /disabled/i),
  ]);
  const keys = outside.seen.map(({ headers }) => headers.authorization);
  expect(keys).toEqual(["Bearer the-real-key", undefined, "Bearer the-real-key"]);
}

// In a network of their own, the commands keep their ports and hosts. `.ci/run` has those that install and test.
describe("the README", () => {
  beforeEach(() => needs("curl", "openssl"));

  testInNamespace("its demo and then its first connection work as they are written", [PUBLIC], async () => {
    const cwd = scratchFolder();
    await tryTheDemo(cwd);
    await tryYourOwnApi(cwd);
  });
});

// host/installer/examples.test.ts follows the rest of the page.
test("the examples' module and workflow run as their page says", async () => {
  const cwd = scratchFolder();
  for (const path of ["modules/greet", "workflows"])
    cpSync(fileURLToPath(new URL(`../examples/${path}`, import.meta.url)), join(cwd, path), { recursive: true });
  const github = await startUpstream(answerWithPath);
  const dns = await startDns({ "localtest.me": ["127.0.0.1"] });
  const config = load(readPage("examples/pcx.yaml"));
  Object.assign(config.connections.github, github.connection);
  await startPcx({ ...config, dns: { servers: [dns.address] } }, { folder: cwd });

  const commands = ["A module of your own", "A workflow"].flatMap((part) => commandsIn("examples/README.md", part));
  expect(await follow(commands, { cwd })).toMatchObject([
    said(0, "Hello, Ada"),
    said(0, "apr_"),
    said(0, /approved/i),
    said(0, "simulated"),
    said(1, "denied: url localtest.me resolves to 127.0.0.1"),
  ]);
  expect(github.seen.map(({ url }) => url)).toEqual(["/repos/nodejs/undici"]);
});
