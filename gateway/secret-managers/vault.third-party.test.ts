import { generateKeyPairSync } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { SignJWT } from "jose";
import { load } from "js-yaml";
import { expect, vi } from "vitest";
import { startFleet, startLoad, statusAt } from "../../testkit/fleet.ts";
import { until } from "../../testkit/gateway.ts";
import { blockIn, commandsIn, follow, ROOT } from "../../testkit/manual.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, readRecords, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { launchTool } from "../../testkit/seaweedfs.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const VAULT = { url: "http://127.0.0.1:8200", private: LOOPBACK };
const ROOT_TOKEN = "the-root-token";

async function vault(path: string, body?: object) {
  const request = {
    method: body ? "POST" : "GET",
    headers: { "x-vault-token": ROOT_TOKEN },
    body: JSON.stringify(body),
  };
  const reply = await fetch(`${VAULT.url}/v1/${path}`, request);
  const text = await reply.text();
  if (!reply.ok) throw new Error(`${path}: ${text}`);
  return text && JSON.parse(text).data;
}

/** In its development mode, with KV version 2 at `secret`, version 1 at `kv`, and a policy that reads both. */
async function startVault() {
  const flags = ["-dev", `-dev-root-token-id=${ROOT_TOKEN}`, "-dev-no-store-token"];
  const server = launchTool("vault/bin/vault", ["server", ...flags], scratchFolder());
  await vi.waitFor(() => vault("secret/data/api", { data: { token: "api-key-number-0" } }), {
    timeout: 60_000,
    interval: 200,
  });
  await vault("sys/mounts/kv", { type: "kv", options: { version: "1" } });
  const policy = ["secret/data/*", "kv/*"].map((path) => `path "${path}" { capabilities = ["read"] }`).join("\n");
  await vault("sys/policies/acl/pcx", { policy });
  return server;
}

async function startApi(keys: Set<string>) {
  return startUpstream(({ headers }, response) =>
    response.writeHead(keys.has(headers.authorization?.slice("Bearer ".length) ?? "") ? 200 : 401).end(),
  );
}

testInNamespace("keys are rotated in Vault under load on a mesh, and no request fails", [], async () => {
  const [server, fleet] = await Promise.all([startVault(), startFleet({ kind: "secured" })]);
  await vault("sys/auth/approle", { type: "approle" });
  await vault("auth/approle/role/pcx", { token_policies: ["pcx"], token_ttl: "1h" });
  const { role_id: roleId } = await vault("auth/approle/role/pcx/role-id");
  const { secret_id: secretId } = await vault("auth/approle/role/pcx/secret-id", {});
  await vault("kv/polled", { token: "polled-key-number-0" });
  const keys = new Set(["api-key-number-0", "polled-key-number-0"]);
  const api = await startApi(keys);
  const using = (path: string, refresh: string) => ({
    ...api.connection,
    auth: { type: "bearer", token: { vault: "corp-vault", path, field: "token", refresh } },
  });
  const connections = {
    "corp-vault": { ...VAULT, auth: { type: "vault-approle", roleId, secretId } },
    api: using("secret/data/api", "1h"),
    polled: using("kv/polled", "1s"),
  };
  const host = await fleet.host({ config: { connections, callers: { ci: { token: TOKEN, connections: ["*"] } } } });
  const [one, two] = await Promise.all([fleet.gateway(), fleet.gateway()]);
  const gateways = [one.gateway, two.gateway, one.gateway, two.gateway];
  const loads = [startLoad(gateways, "/c/api/"), startLoad(gateways, "/c/polled/")];
  const served = () => Promise.all(loads.map((each) => each.served(40)));
  await served();

  // The old key stops working at once, so only the 401 tells the gateways.
  for (const round of [1, 2, 3]) {
    // Vault's own token is revoked on the way, and they log in again.
    if (round === 2) await vault("sys/leases/revoke-prefix/auth/approle", {});
    keys.add(`api-key-number-${round}`);
    await vault("secret/data/api", { data: { token: `api-key-number-${round}` } });
    keys.delete(`api-key-number-${round - 1}`);
    await served();
  }
  const fetches = async (path: string) =>
    (await readRecords(host.owner, { connection: "corp-vault" })).filter(
      (each) => each.path === path && each.status === 200,
    );
  await expect.poll(() => fetches("/v1/secret/data/api")).toHaveLength(4);

  // Both keys work for a while, so only the schedule does.
  keys.add("polled-key-number-1");
  await vault("kv/polled", { token: "polled-key-number-1" });
  await until(() => api.seen.slice(-40).every(({ headers }) => headers.authorization !== "Bearer polled-key-number-0"));
  keys.delete("polled-key-number-0");

  // With NATS down each gateway fetches for itself, and stores what it has once NATS is back.
  await fleet.nats.stop("SIGKILL");
  keys.add("polled-key-number-2");
  await vault("kv/polled", { token: "polled-key-number-2" });
  keys.delete("polled-key-number-1");
  const rotatedAt = Date.now();
  await served();
  await fleet.nats.start();
  const storedAt = async () =>
    (await host.owner.secrets.list()).find(({ connection }) => connection === "polled")?.fetchedAt;
  await vi.waitFor(async () => expect(Date.parse(`${await storedAt()}`)).toBeGreaterThan(rotatedAt), 45_000);

  await vault("secret/delete/api", { versions: [(await vault("secret/metadata/api")).current_version] });
  await vi.waitFor(
    async () => expect(JSON.stringify(await host.owner.connections.test("api"))).toContain("latest version is deleted"),
    15_000,
  );

  await server.stop("SIGKILL");
  const warnings = async () => (await host.owner.status()).processes.flatMap((each) => each.warnings).join("\n");
  await expect.poll(warnings).toContain("connection polled uses the secret that it fetched at");
  const late = await fleet.gateway();
  expect([await statusAt(late.gateway, "/c/api/"), await statusAt(late.gateway, "/c/polled/")]).toEqual([200, 200]);
  expect(await statusAt(late.gateway, "/c/corp-vault/v1/secret/data/api")).toBe(403);
  expect(await Promise.all(loads.map((each) => each.stop()))).toEqual([[200], [200]]);
  expect([host, one, two, late].map((each) => each.stderr()).join()).not.toMatch(/key-number/);
});

testInNamespace("a gateway logs in to Vault with its Kubernetes service account", [], async () => {
  await startVault();
  const account = { name: "pcx-gateway", uid: "0b6f4f5e-5a55-4c2a-9d52-0c8f0e6f3a11" };
  const username = `system:serviceaccount:pcx:${account.name}`;
  const token = await new SignJWT({ "kubernetes.io": { namespace: "pcx", serviceaccount: account } })
    .setProtectedHeader({ alg: "RS256" })
    .setSubject(username)
    .setAudience(["vault"])
    .setIssuedAt()
    .setExpirationTime("1h")
    .sign(generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey);
  // Vault asks the cluster whether the token is good.
  const cluster = await startUpstream(async (request, response) => {
    const authenticated = (await json(request)).spec.token === token;
    response.end(
      JSON.stringify({ status: { authenticated, audiences: ["vault"], user: { username, uid: account.uid } } }),
    );
  });
  await vault("sys/auth/clusters/eu", { type: "kubernetes" });
  await vault("auth/clusters/eu/config", { kubernetes_host: cluster.url, disable_local_ca_jwt: true });
  const bound = { bound_service_account_names: [account.name], audience: "vault", token_policies: ["pcx"] };
  await vault("auth/clusters/eu/role/pcx", { ...bound, bound_service_account_namespaces: ["pcx"] });
  await vault("auth/clusters/eu/role/other", { ...bound, bound_service_account_namespaces: ["other"] });

  const tokenFile = join(scratchFolder(), "token");
  writeFileSync(tokenFile, token);
  const api = await startApi(new Set(["api-key-number-0"]));
  const login = (role: string) => ({
    ...VAULT,
    auth: { type: "vault-kubernetes", mount: "clusters/eu", role, tokenFile },
  });
  const using = (name: string, path = "secret/data/api") => ({
    ...api.connection,
    auth: { type: "bearer", token: { vault: name, path, field: "token" } },
  });
  const pcx = await startPcx({
    tokenFiles: { [tokenFile]: [VAULT.url] },
    connections: {
      ...{ ours: login("pcx"), theirs: login("other") },
      ...{ api: using("ours"), role: using("theirs"), path: using("ours", "secret/api") },
    },
  });

  const { status, text } = await pcx.ask("/c/api/");
  expect(status, text).toBe(200);
  expect(await pcx.ask("/c/role/")).toMatchObject({ status: 503, text: expect.stringContaining("not authorized") });
  expect(await pcx.ask("/c/path/")).toMatchObject({
    status: 503,
    text: expect.stringContaining("data/ after the mount"),
  });
});

testInNamespace("the guide's commands do what it says", [], async () => {
  const page = "docs/guides/secret-manager.md";
  await startVault();
  const keys = new Set(["the-first-key"]);
  const api = await startApi(keys);
  const home = scratchFolder();
  const variables = [
    ...[`HOME=${home}`, `PATH=${join(ROOT, ".tools/vault/bin")}:/usr/bin:/bin`],
    ...[`VAULT_ADDR=${VAULT.url}`, `VAULT_TOKEN=${ROOT_TOKEN}`],
    ...["GITHUB_TOKEN=the-first-key", "NEW_GITHUB_TOKEN=the-second-key"],
  ];
  async function run(script: string): Promise<string> {
    const { code, stdout, stderr } = await launch("env", ["-i", ...variables, "sh", "-ec", script], { cwd: home })
      .exited;
    expect(code, stderr).toBe(0);
    return stdout;
  }

  const exported = await run(`${blockIn(page, "Let pcx read the key", "sh")}env`);
  const env = Object.fromEntries(Array.from(exported.matchAll(/^(VAULT_\w+_ID)=(.*)/gm), ([, name, id]) => [name, id]));
  const { connections } = load(blockIn(page, "Name it in a connection", "yaml"));
  Object.assign(connections["corp-vault"], VAULT);
  Object.assign(connections.github, api.connection);
  const pcx = await startPcx({ connections }, { env });
  expect(await follow(commandsIn(page, "Name it in a connection"), { cwd: pcx.folder })).toMatchObject([
    { code: 0, stdout: expect.stringContaining("fetched from corp-vault:secret/data/pcx/github") },
    { code: 0, stdout: expect.stringMatching(/corp-vault:secret\/data\/pcx\/github +\d+ s ago/) },
  ]);

  await run(blockIn(page, "Rotate it", "sh"));
  keys.add("the-second-key").delete("the-first-key");
  expect(await pcx.ask("/c/github/user")).toMatchObject({ status: 200 });
});
