import { execFileSync } from "node:child_process";
import { copyFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { addKey } from "../../../access/keyring.ts";
import { CaSpec, certificatesIn, MAX_CA_LENGTH } from "../../../proto/config/ca.ts";
import { parse } from "../../../proto/validation.ts";
import { sharedCertificate } from "../../../testkit/certificates.ts";
import { keyLines, startFleet } from "../../../testkit/fleet.ts";
import { BEARER, KEY, until } from "../../../testkit/gateway.ts";
import { natsUrl } from "../../../testkit/nats.ts";
import { needs } from "../../../testkit/needs.ts";
import { clientOf, launch, runPcx, startPcx, TOKEN } from "../../../testkit/pcx.ts";
import { scratchFolder } from "../../../testkit/scratch.ts";
import { tunnelTo } from "../../../testkit/tunnels.ts";
import { startUpstream } from "../../../testkit/upstream.ts";

const certificate = sharedCertificate(["127.0.0.1"]);

async function setUp() {
  const upstream = await startUpstream(undefined, { tls: certificate });
  const api = { ...upstream.connection, tls: { ca: certificate.ca }, auth: BEARER };
  const open = (gateway: string, tls: object) => tunnelTo(gateway, `127.0.0.1:${upstream.port}`, { token: TOKEN, tls });
  return {
    upstream,
    config: { connections: { api }, callers: { ci: { token: TOKEN, connections: ["api"] } } },
    open,
    /** Whether a client that trusts only these certificates gets a reply. */
    works: (gateway: string, ca: string) =>
      open(gateway, { ca }).then(
        async (tunnel) => (await tunnel.ask("/")).text === "ok",
        () => false,
      ),
  };
}

/** Makes `NAME.pem` and `NAME.key`, and gives both as the file's `ca`. */
function opensslCa(cwd: string, name: string, more: string): { cert: string; key: string } {
  const common = `req -x509 -config /dev/null -nodes -days 2 -subj /CN=${name} -keyout ${name}.key -out ${name}.pem`;
  const usage = "-addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign";
  execFileSync("openssl", `${common} ${usage} ${more}`.split(" "), { cwd, stdio: "pipe" });
  return { cert: readFileSync(join(cwd, `${name}.pem`), "utf8"), key: readFileSync(join(cwd, `${name}.key`), "utf8") };
}

test("a rotation overlaps two CAs until the previous one is retired, and only an operator may do either", async () => {
  const { config, works, open } = await setUp();
  const pcx = await startPcx(config);
  const asCaller = clientOf(pcx, TOKEN);
  const { certificate: first } = await asCaller.ca.get();
  expect((await pcx.cli(["ca", "export"])).stdout).toBe(first);
  const before = await open(pcx.gateway, { ca: first });
  for (const verb of ["rotate", "retire"] as const)
    await expect(asCaller.ca[verb]()).rejects.toMatchObject({ code: "denied" });
  await expect(pcx.owner.ca.retire()).rejects.toThrow("no previous CA");

  expect(await pcx.cli(["ca", "rotate"])).toMatchObject({ code: 0 });
  const both = JSON.parse((await pcx.cli(["ca", "export", "--json"])).stdout);
  const [second, previous] = certificatesIn(both.certificate).map(String) as [string, string];
  expect(both).toEqual({ certificate: second + first });
  await until(() => works(pcx.gateway, second));
  expect([await works(pcx.gateway, previous), await works(pcx.gateway, both.certificate)]).toEqual([true, true]);
  expect((await before.ask("/")).text).toBe("ok");

  expect(await pcx.cli(["ca", "retire"])).toMatchObject({ code: 0 });
  expect(await asCaller.ca.get()).toEqual({ certificate: second });
  await until(async () => !(await works(pcx.gateway, first)));
  expect(await works(pcx.gateway, second)).toBe(true);
});

test("the CA's key is only ever stored sealed, and outlasts apply, a new secrets key and a restore", async () => {
  const { config, works } = await setUp();
  const pcx = await startPcx(config);
  const { certificate: ca } = await pcx.owner.ca.get();
  expect((await pcx.cli(["apply"])).code).toBe(0);
  addKey(join(pcx.folder, ".pcx/key"));
  expect(await pcx.owner.rotateKey()).toMatchObject({ secrets: 2 });
  const file = join(scratchFolder(), "pcx.backup");
  await pcx.cli(["backup", file]);
  expect(JSON.stringify(await pcx.owner.audit())).not.toContain("PRIVATE KEY");
  const found = await launch("grep", ["-rl", "PRIVATE KEY", join(pcx.folder, ".pcx"), file]).exited;
  expect(found).toMatchObject({ code: 1, stdout: "" });

  const folder = scratchFolder();
  expect(await runPcx(["restore", file], { cwd: folder })).toMatchObject({ code: 0 });
  writeFileSync(join(folder, ".pcx/key"), keyLines(join(pcx.folder, ".pcx")).at(-1) as string, { mode: 0o600 });
  const restored = await startPcx(config, { folder });
  expect(await works(restored.gateway, ca)).toBe(true);
});

test("the operator's own CA may be an RSA intermediate, and only the file changes it", async () => {
  const { config, works } = await setUp();
  const folder = scratchFolder();
  const root = opensslCa(folder, "root", "-newkey ec -pkeyopt ec_paramgen_curve:P-384");
  const below = opensslCa(folder, "below", "-newkey rsa:2048 -CA root.pem -CAkey root.key");
  // As people save it: the key and the chain in one file, with Windows line ends.
  writeFileSync(join(folder, "all.pem"), (below.key + below.cert + root.cert).replaceAll("\n", "\r\n"));
  const pcx = await startPcx({ ...config, ca: { cert: "${file:all.pem}", key: "${file:all.pem}" } }, { folder });
  expect(await pcx.owner.ca.get()).toEqual({ certificate: below.cert + root.cert });
  expect(await works(pcx.gateway, root.cert)).toBe(true);
  expect(JSON.stringify(await pcx.owner.audit())).not.toContain("PRIVATE KEY");
  await expect(pcx.owner.ca.rotate()).rejects.toThrow("belongs to pcx.yaml");
  const warnings = async () => (await pcx.owner.status()).processes.flatMap((process) => process.warnings);
  await expect.poll(warnings).toEqual([expect.stringMatching(/CA .* expires at .* replace ca in pcx.yaml/)]);

  pcx.edit({ ...config, ca: root });
  await expect.poll(pcx.owner.ca.get).toEqual({ certificate: root.cert });
  expect(await works(pcx.gateway, root.cert)).toBe(true);

  pcx.edit(config);
  await until(async () => !(await works(pcx.gateway, root.cert)));
  expect(await works(pcx.gateway, (await pcx.owner.ca.get()).certificate)).toBe(true);
  await expect.poll(warnings).toEqual([]);
});

test("a CA that clients would refuse is refused with the reason", () => {
  const folder = scratchFolder();
  const good = opensslCa(folder, "good", "-newkey ec -pkeyopt ec_paramgen_curve:P-256");
  const padded = (length: number) => ({ ...good, cert: good.cert.padEnd(length, "\n") });
  expect(parse(CaSpec, padded(MAX_CA_LENGTH))).toBeDefined();
  for (const [spec, reason] of [
    [padded(MAX_CA_LENGTH + 1), "cert"],
    [{ cert: certificate.cert, key: certificate.key }, "may not sign others"],
    [{ ...good, key: certificate.key }, "is not the key of"],
    [{ ...good, cert: "ca.pem" }, "holds no certificate"],
    [opensslCa(folder, "edwards", "-newkey ed25519"), "some clients refuse"],
  ] as const)
    expect(() => parse(CaSpec, spec), reason).toThrow(reason);
});

test("on a mesh, gateways that need the CA at once get the same one, and keep it while no host runs", async () => {
  const [{ config, open, works }, fleet] = await Promise.all([setUp(), startFleet({ kind: "secured" })]);
  const hosts = await Promise.all([fleet.host({ config }), fleet.host({ config })]);
  const gateways = (await Promise.all([fleet.gateway(), fleet.gateway()])).map(({ gateway }) => gateway);
  await Promise.all(gateways.map((gateway) => open(gateway, { rejectUnauthorized: false })));

  const [one, other] = await Promise.all(hosts.map(({ owner }) => owner.ca.get()));
  expect(one).toEqual(other);
  expect((await hosts[0].owner.audit()).items.filter(({ reason }) => reason === "make the CA")).toHaveLength(1);
  await Promise.all(hosts.map((host) => host.stop()));
  const late = await fleet.gateway();
  for (const gateway of [...gateways, late.gateway]) expect(await works(gateway, one.certificate)).toBe(true);
});

test("pcx move takes the CA to a mesh", async () => {
  const [{ config, works }, fleet] = await Promise.all([setUp(), startFleet()]);
  const pcx = await startPcx(config);
  const { certificate: ca } = await pcx.owner.ca.get();
  await pcx.stop();
  expect(await pcx.cli(["move", "--nats", natsUrl(fleet.nats)])).toMatchObject({ code: 0 });
  copyFileSync(join(pcx.folder, ".pcx/key"), fleet.keyFile);
  expect(await works((await fleet.gateway()).gateway, ca)).toBe(true);
});

test("pcx env prints what a shell needs to get the key, for a named caller or for PCX_TOKEN", async () => {
  needs("curl");
  const { config, upstream } = await setUp();
  const pcx = await startPcx(config);
  const env = { XDG_CACHE_HOME: join(scratchFolder(), "it's mine") };
  async function curlWith(args: string[], more = {}) {
    const { stdout, stderr } = await pcx.cli(["env", ...args], { env: { ...env, ...more } });
    expect(stderr).toBe("");
    return (await launch("sh", ["-c", `${stdout}\ncurl -sS ${upstream.url}/`], { env: { NO_PROXY: "*" } }).exited)
      .stdout;
  }
  expect(await curlWith(["--caller", "ci"])).toBe("ok");
  expect(await curlWith(["--gateway", pcx.gateway], { PCX_TOKEN: TOKEN })).toBe("ok");
  expect(upstream.seen.map(({ headers }) => headers.authorization)).toEqual(Array(2).fill(`Bearer ${KEY}`));
  expect((await pcx.owner.tokens.list()).filter(({ expiresAt }) => expiresAt)).toHaveLength(1);

  const variables = JSON.parse(
    (await pcx.cli(["env", "--caller", "ci", "--connection", "api", "--json"], { env })).stdout,
  );
  expect(variables.https_proxy).toMatch(/^http:\/\/api:pcx_\w+@127\.0\.0\.1:\d+$/);
  const script = `fetch("${upstream.url}").then((reply) => reply.text()).then(console.log)`;
  expect(await launch(process.execPath, ["-e", script], { env: variables }).exited).toMatchObject({ stdout: "ok\n" });
  expect(certificatesIn(readFileSync(variables.SSL_CERT_FILE, "utf8")).length).toBeGreaterThan(50);
  expect(await pcx.cli(["env"], { env })).toMatchObject({ code: 2, stderr: expect.stringContaining("--caller") });
});
