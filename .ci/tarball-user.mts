/** A program of someone who has installed the package. `.ci/tarball` checks its types and runs it. */
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { promisify } from "node:util";
import { createClient } from "pcx-mesh/client";
import { Module } from "pcx-mesh/module";
import { FakeHost } from "pcx-mesh/module/testing";
import { classify } from "pcx-mesh/netguard";

assert.deepEqual([classify("10.0.0.1").public, classify("8.8.8.8").public], [false, true]);
assert.deepEqual([typeof Module, typeof FakeHost], ["function", "function"]);

// Most features load on first use. Each must find its packages and the files that it reads as it loads.
const bundle = new URL("node_modules/pcx-mesh/dist/bundle/", import.meta.url);
const chunks = readdirSync(bundle).filter((name) => name.endsWith(".js"));
const loadAll = `for (const chunk of ${JSON.stringify(chunks)}) await import("${bundle}" + chunk); process.exit()`;
await promisify(execFile)("node", ["--input-type=module", "-e", loadAll]);

const upstream = createServer(({ headers }, response) => response.end(`${headers.authorization === "Bearer the-key"}`));
await once(upstream.listen(0, "127.0.0.1").unref(), "listening");
const url = `http://127.0.0.1:${(upstream.address() as AddressInfo).port}`;
const token = "the-callers-token-0123456789";
const config = {
  log: { level: "warn" },
  listen: "127.0.0.1:0",
  admin: "127.0.0.1:0",
  connections: { api: { url, auth: { type: "bearer", token: "the-key" }, private: ["127.0.0.1/32"] }, inside: { url } },
  callers: { one: { connections: ["api"] }, app: { token, connections: ["*"], tools: ["*"], dirs: ["open"] } },
  modules: {
    greet: { path: "./greet" },
    files: { grants: { files: [{ name: "open", path: "./open" }] } },
    shop: { openapi: { connection: "api", file: "./shop.json", operations: ["look"] }, effect: { look: "read" } },
  },
};
const paths = { "/": { get: { operationId: "look", responses: { 200: { description: "Whether it got the key" } } } } };
writeFileSync("shop.json", JSON.stringify({ openapi: "3.1.0", info: { title: "Shop", version: "1" }, paths }));
mkdirSync("open");
writeFileSync("open/note", "granted");
writeFileSync("pcx.yaml", JSON.stringify(config));

const pcx = spawn("pcx", ["up", "--json"], { stdio: ["ignore", "pipe", "inherit"] });
const exited = once(pcx, "exit");
try {
  const [ready] = await once(createInterface(pcx.stdout), "line");
  const { gateway, admin } = JSON.parse(ready);
  assert.ok(gateway, `pcx did not start: ${ready}`);
  const get = (address: string): Promise<Response> => fetch(address, { headers: { authorization: `Bearer ${token}` } });

  assert.equal(await (await get(`${gateway}/c/api/`)).text(), "true", "the upstream gets its key");
  assert.equal((await get(`${gateway}/c/inside/`)).status, 403);

  const { call } = createClient({ url: admin, token }).tools;
  assert.deepEqual(await call("greet.greet", { name: "/dev/null" }), { text: "" });
  assert.deepEqual(await call("greet.greet", { name: resolve("user.mts") }), { text: "EACCES" });
  assert.equal((await call("files.read", { dir: "open", path: "note" })).content, "granted");
  assert.match(JSON.stringify(await call("shop.look", {})), /true/);
  assert.match(JSON.stringify(await call("skills.read", { name: "workflow-builder" })), /workflow\./);

  const program = `fetch("${url}").then((reply) => reply.text()).then((text) => console.log(text, fs.readdirSync(".pcx")))`;
  const { stdout } = await promisify(execFile)("pcx", ["exec", "--caller", "one", "--", "node", "-e", program]);
  assert.equal(stdout, "true []\n", "a confined program gets the key added, and does not see the data folder");

  const page = await (await get(`${admin}/console/`)).text();
  const script = /<script[^>]* src="([^"]+)"/.exec(page)?.[1];
  assert.match((await get(`${admin}${script}`)).headers.get("content-type") ?? "", /javascript/);
} finally {
  pcx.kill();
  await exited;
}
assert.deepEqual(await exited, [0, null]);
console.log(`The installed package works on Node ${process.version}, as user ${process.getuid?.()}.`);
