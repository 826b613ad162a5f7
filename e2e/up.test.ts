import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { printable } from "../cli/output.ts";
import { makeCertificate } from "../testkit/certificates.ts";
import { statusAt } from "../testkit/fleet.ts";
import { needs } from "../testkit/needs.ts";
import {
  ANY_PORTS,
  jsonLines,
  launch,
  launchPcx,
  runPcx,
  startPcx,
  TOKEN,
  whenReady,
  writeConfig,
} from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

const ANY_PORT_FLAGS = ["--listen", ANY_PORTS.listen, "--admin", ANY_PORTS.admin];
const failure = (words: string, code = 1) => ({ code, stderr: expect.stringContaining(words) });
const oneLine = (words: string) => ({ code: 1, stderr: expect.stringMatching(new RegExp(`^pcx: .*${words}.*\n$`)) });

test("with no pcx.yaml, the demo prints one curl line that is proxied and one that is refused", async () => {
  needs("curl");
  const cwd = scratchFolder();
  const demo = launchPcx(["up", ...ANY_PORT_FLAGS], { cwd });
  await expect.poll(demo.stdout).toContain("demo-inside");
  const pasted = demo.stdout().match(/curl .*/g) ?? [];
  const [proxied, refused] = await Promise.all(pasted.map((line) => launch("sh", ["-c", line]).exited));
  expect(JSON.parse(proxied?.stdout ?? "")).toMatchObject({ message: expect.stringContaining("pcx added my key") });
  expect(proxied?.stdout).not.toContain("sk-demo");
  expect(JSON.parse(refused?.stdout ?? "").detail).toMatch(
    /^denied: url localhost resolves to .* not reached from here/,
  );
  expect(await demo.stop()).toMatchObject({ code: 0 });
  expect(await runPcx(["status"], { cwd })).toMatchObject(failure("no pcx is running on .pcx"));
});

test("init writes a file that checks and runs, and wrong usage is exit 2", async () => {
  const cwd = scratchFolder();
  expect(await runPcx(["init"], { cwd })).toMatchObject({ code: 0 });
  expect(await runPcx(["init"], { cwd })).toMatchObject(failure("pcx.yaml exists"));
  expect(await runPcx(["check"], { cwd })).toMatchObject({ code: 0, stdout: "pcx.yaml is valid.\n" });
  await whenReady(launchPcx(["up", "--json", ...ANY_PORT_FLAGS], { cwd }));
  expect((await runPcx(["token", "create", "app"], { cwd })).stdout).toMatch(/^pcx_\w{48}\n$/);

  expect(await runPcx(["statsu"], { cwd })).toMatchObject(failure("Did you mean status?", 2));
  expect(await runPcx(["up", "--workers", "0"], { cwd })).toMatchObject(failure("above zero", 2));
  expect(await runPcx(["token", "create"], { cwd })).toMatchObject(failure("missing required argument", 2));
  const missing = await runPcx(["caller", "show", "nobody", "--json"], { cwd });
  expect([missing.code, JSON.parse(missing.stdout).code]).toEqual([1, "not_found"]);
});

test("a second pcx up on one folder, a port in use and a wrong file are each one line, and harm nothing", async () => {
  const pcx = await startPcx({ connections: { api: (await startUpstream()).connection } });
  expect(await pcx.cli(["up"])).toMatchObject(oneLine("is in use by another pcx process"));
  const taken = new URL(pcx.gateway).host;
  for (const flags of [
    ["--listen", taken],
    ["--admin", taken],
    ["--listen", taken, "--workers", "2"],
  ]) {
    const { code, stderr } = await pcx.cli(["up", "--data", scratchFolder(), ...flags]);
    expect({ code, stderr }).toMatchObject(oneLine(`cannot listen on ${taken}: another program has that port`));
  }
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "pcx.yaml"), "conections: {}\n");
  expect(await runPcx(["up"], { cwd })).toMatchObject(oneLine("pcx.yaml:1: conections: .* did you mean connections"));
  expect(existsSync(join(cwd, ".pcx"))).toBe(false);
  expect([(await pcx.ask("/c/api/")).status, (await pcx.cli(["status"])).code]).toEqual([200, 0]);
});

test("apply shows and makes the difference, whole or not at all, and undoes no disable or revoke", async () => {
  const { connection } = await startUpstream();
  const pcx = await startPcx({ connections: { api: connection } });
  const cwd = scratchFolder();
  const spare = `${TOKEN}-spare`;
  const callers = { ci: { token: [TOKEN, spare], connections: ["*"] } };
  const apply = (...flags: string[]) => runPcx(["apply", "--data", join(pcx.folder, ".pcx"), ...flags], { cwd });
  const statuses = () =>
    Promise.all(["api", "added", "own"].map((name) => statusAt(pcx.gateway, `/c/${name}/`, spare)));
  await pcx.owner.connections.create({ name: "own", ...connection });

  writeConfig(cwd, { connections: { added: connection }, callers: { ...callers, owner: {} } });
  expect(await apply()).toMatchObject(failure("the caller name owner"));
  writeConfig(cwd, { connections: { added: connection }, callers });
  const { stdout } = await apply("--dry");
  for (const line of ["- connection api", "+ connection added", "3 changes would be made."])
    expect(stdout).toContain(line);
  expect(await pcx.owner.status()).toMatchObject({ sequence: 2 });
  expect(jsonLines((await apply("--json")).stdout)).toMatchObject([{ dry: false, changes: { length: 3 } }]);
  expect(await statuses()).toEqual([403, 200, 200]);

  expect(await pcx.cli(["connection", "delete", "added"])).toMatchObject(failure("is declared in pcx.yaml"));
  expect(await pcx.cli(["connection", "disable", "added"])).toMatchObject({ code: 0 });
  expect(await pcx.cli(["token", "revoke", "-"], { input: `${TOKEN}\r\n` })).toMatchObject({ code: 0 });
  await pcx.owner.apply({});
  await apply();
  expect([...(await statuses()), (await pcx.ask("/c/own/")).status]).toEqual([403, 403, 200, 401]);
  await pcx.owner.connections.enable("added");
  expect(await statuses()).toEqual([403, 200, 200]);
  expect(await apply()).toMatchObject({ stdout: "No changes.\n" });
});

test("pcx up follows its file and its secret files, and a wrong edit changes nothing", async () => {
  const upstream = await startUpstream();
  const folder = scratchFolder();
  const api = { ...upstream.connection, auth: { type: "bearer", token: "${file:secret}" } };
  writeFileSync(join(folder, "secret"), "first\n");
  const pcx = await startPcx({ connections: { api } }, { folder });
  const sent = async (name: string) =>
    (await pcx.ask(`/c/${name}/`)).status === 200 && upstream.seen.at(-1)?.headers.authorization;
  const warnings = async () => (await pcx.owner.status()).processes[0]?.warnings;
  expect(await sent("api")).toBe("Bearer first");
  writeFileSync(join(folder, "secret"), "second\n");
  await expect.poll(() => sent("api")).toBe("Bearer second");

  pcx.edit({ connections: { added: api, api: { ...api, alow: [] } } });
  await expect.poll(warnings).toEqual([expect.stringMatching(/not in force: pcx.yaml:\d+: .*did you mean allow/)]);
  expect([await sent("api"), await sent("added")]).toEqual(["Bearer second", false]);
  pcx.edit({ connections: { added: api } });
  await expect.poll(warnings).toEqual([]);
  expect([await sent("api"), await sent("added")]).toEqual([false, "Bearer second"]);
});

test("no secret or token is in a reply, a log, the audit log or a stored file", async () => {
  const upstream = await startUpstream();
  const secrets = ["from-env-S3cr3t", "header-S3cr3t", "stdin-S3cr3t", "replaced-S3cr3t"] as const;
  const auth = { type: "query", name: "key", token: "${API_KEY}" };
  const connections = { api: { ...upstream.connection, auth, headers: { "X-Fixed": "${FIXED}" } } };
  const pcx = await startPcx(
    { connections, log: { level: "debug" } },
    { env: { API_KEY: secrets[0], FIXED: secrets[1] } },
  );
  const made = ["create", "own", "--url", upstream.url, "--private", "127.0.0.1/32", "--auth", "bearer", "--json"];
  const said: unknown[] = [await pcx.cli(["connection", ...made], { input: `${secrets[2]}\n` })];
  await pcx.ask("/c/own/");
  said.push(await pcx.cli(["secret", "set", "own"], { input: secrets[3] }));
  await Promise.all([pcx.ask("/c/own/"), pcx.ask("/c/api/")]);
  for (const secret of secrets) expect(JSON.stringify(upstream.seen)).toContain(secret);

  const { owner } = pcx;
  const { token } = await owner.tokens.create({ caller: "ci" });
  await expect.poll(() => pcx.records()).toHaveLength(3);
  const lists = [owner.connections, owner.callers, owner.tokens, owner.secrets].map((resource) => resource.list());
  const wrong = { name: "bad", url: "nonsense", auth: { type: "bearer", token: `${secrets[0]}\n.` } } as const;
  said.push(await Promise.all(lists), await pcx.records(), await owner.connections.create(wrong).catch(String));
  said.push(await owner.audit(), await owner.apply({}, { dry: true }), await pcx.stop());
  const data = join(pcx.folder, ".pcx");
  for (const file of readdirSync(data, { recursive: true, withFileTypes: true }))
    if (file.isFile() && file.name !== "ballast") said.push(readFileSync(join(file.parentPath, file.name), "latin1"));
  const everything = JSON.stringify(said);
  expect(everything).toContain(upstream.url);
  expect(["S3cr3t", TOKEN, token].filter((hidden) => everything.includes(hidden))).toEqual([]);
});

test("commands reach a host on TLS as its owner, or by PCX_URL and PCX_TOKEN as that token's caller", async () => {
  const folder = scratchFolder();
  for (const [name, pem] of Object.entries(makeCertificate(["127.0.0.1"]))) writeFileSync(join(folder, name), pem);
  const callers = { ann: { kind: "person", token: TOKEN } };
  const pcx = await startPcx({ tls: { admin: { cert: "cert", key: "key" } }, callers }, { folder });
  expect(pcx.admin).toMatch(/^https:/);
  expect((await pcx.cli(["caller", "create", "app"])).stdout).toBe("Created caller app.\n");
  expect(await pcx.cli(["caller", "update", "app"])).toMatchObject({ code: 2, stdout: "" });
  expect(await pcx.cli(["caller", "update", "app", "--rate", "5/s"])).toMatchObject({ code: 0 });
  expect(await pcx.cli(["backup", "copy"])).toMatchObject({ code: 0 });
  expect(await pcx.cli(["restore", "copy"])).toMatchObject(failure("the store is not empty"));

  const env = { PCX_URL: pcx.admin, PCX_TOKEN: TOKEN, NODE_EXTRA_CA_CERTS: join(folder, "ca") };
  const listed = await pcx.cli(["caller", "list", "--json", "--data", "elsewhere"], { env });
  expect(jsonLines(listed.stdout)).toMatchObject([{ name: "ann" }, { name: "app" }]);
  expect(await pcx.cli(["caller", "delete", "app"], { env })).toMatchObject(failure("only an admin may"));
  expect(await pcx.cli(["status"], { env: { ...env, NODE_EXTRA_CA_CERTS: "" } })).toMatchObject(failure("certificate"));
  expect(await pcx.cli(["status"], { env: { PCX_URL: pcx.admin } })).toMatchObject(failure("without PCX_TOKEN"));
});

test("logs shows the newest and follows, and explain gives the verdict with no connection made", async () => {
  const upstream = await startUpstream();
  const pcx = await startPcx({ connections: { api: { ...upstream.connection, allow: ["GET /**"] } } });
  for (const path of ["/c/api/1", "/c/api/2", "/c/api/3"]) await pcx.ask(path);
  await expect.poll(() => pcx.records()).toHaveLength(3);
  const following = launchPcx(["logs", "--json", "-n", "2", "--follow"], { cwd: pcx.folder });
  await expect.poll(() => jsonLines(following.stdout())).toMatchObject([{ path: "/2" }, { path: "/3" }]);
  await pcx.ask("/c/api/4", { method: "DELETE" });
  await expect.poll(() => jsonLines(following.stdout())).toMatchObject([{}, {}, { method: "DELETE" }]);
  const shown = await pcx.cli(["logs", "--caller", "ci", "--status", "4xx", "--since", "1h"]);
  expect(shown.stdout).toMatch(/^\S+ {2}40\d {2}\w+ {2}ci {2}DELETE {2}\/c\/api\/4 .*\n$/);
  expect((await pcx.cli(["audit"])).stdout).toMatch(/^1 {2}\S+ {2}pcx.yaml: apply\n {4}\+ connection api\n/);

  const dials = upstream.sockets.length;
  const explain = (...more: string[]) => pcx.cli(["explain", `${upstream.url}/x`, "--json", ...more]);
  const verdicts = [
    await explain("--caller", "ci"),
    await explain("--caller", "ci", "-X", "POST"),
    await explain("--data", "none"),
  ];
  expect(verdicts.map(({ code, stdout }) => ({ exit: code, ...JSON.parse(stdout) }))).toMatchObject([
    { exit: 0, verdict: "allowed", connection: "api", addresses: ["127.0.0.1"] },
    { exit: 1, verdict: "denied", connection: "api" },
    { exit: 1, verdict: "denied", detail: expect.stringContaining("not reached from here") },
  ]);
  expect(upstream.sockets).toHaveLength(dials);
});

test("what a caller chose cannot drive the terminal", () => {
  expect(printable("é\u001b[2J\u009b\u202e")).toBe("é\\u001b[2J\\u009b\\u202e");
});
