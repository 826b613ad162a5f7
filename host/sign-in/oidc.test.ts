import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, expect, test } from "vitest";
import { addKey } from "../../access/keyring.ts";
import { Manifest } from "../../proto/config/manifest.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { CLIENT_SECRET, startIdentityProvider } from "../../testkit/identity-provider.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { Visitor } from "../../testkit/visitor.ts";

const START = "/api/v1/session/oidc";
const account = (name: string, ...groups: string[]) => ({ email: `${name}@Example.test`, groups });
const GROUPS = {
  platform: { role: "admin" },
  staff: [{ role: "viewer" }, { role: "viewer", workspace: "shop", tools: ["board.*"] }],
  leads: { role: "approver", workspace: "shop", workflows: ["*"], connections: ["api"], tools: ["http.request"] },
};

const shared = forThisFile(async () => {
  const [provider, upstream, pcx] = await Promise.all([startIdentityProvider({}), startUpstream(), startPcx({})]);
  provider.register(pcx.admin);
  return { provider, upstream, pcx };
});

function apply(oidc: object | undefined) {
  const { provider, upstream, pcx } = shared;
  return pcx.owner.apply({
    workspaces: { shop: { connections: { api: upstream.connection } } },
    approvals: { secondPerson: true },
    oidc: oidc && ({ ...provider.oidc, groups: GROUPS, ...oidc } as never),
  });
}
beforeEach(async () => void (await apply({})));

async function outcomeFor(visitor: Visitor) {
  const { refusal } = (await visitor.send("GET /session/methods")).body as { refusal?: string };
  return refusal ?? (await visitor.send("GET /session")).body;
}

async function signIn(login: string, claims?: object, next = "") {
  if (claims) shared.provider.accounts[login] = claims;
  const visitor = new Visitor(shared.pcx.admin);
  const landing = await visitor.follow(`${START}?${new URLSearchParams({ next })}`, login, "/console/");
  return Object.assign(visitor, { landing, outcome: await outcomeFor(visitor) });
}

test("groups give a role in each workspace, and a gateway makes every request, with a secret that shows nowhere", async () => {
  const { pcx, provider } = shared;
  const ada = await signIn("ada", account("Ada", "staff", "leads", "chess"), "/console/board?x=1");
  expect(ada.landing).toBe(`${pcx.admin}/console/board?x=1`);
  expect(ada.outcome).toMatchObject({
    name: "ada@example.test",
    role: "viewer",
    workspaces: ["default", "shop"],
    operator: false,
  });
  expect((await ada.send("GET /session?workspace=shop")).body).toMatchObject({ role: "approver", workspace: "shop" });
  expect([
    await ada.statusOf("POST /approvals/x/approve"),
    await ada.statusOf("POST /approvals/x/approve?workspace=shop"),
  ]).toEqual([403, 404]);
  expect(await ada.statusOf("GET /tokens?caller=ada@example.test")).toBe(200);

  const direct = provider.seen.filter(({ url }) => !/^\/(auth|interaction)/.test(url));
  expect(direct.map(({ url }) => url)).toEqual(["/.well-known/openid-configuration", "/token", "/jwks", "/me"]);
  const logged = async () => (await pcx.records({ caller: "(sign-in)" })).map(({ path }) => path);
  await expect.poll(logged).toEqual(direct.map(({ url }) => url));

  const { sequence } = await pcx.owner.status();
  expect((await signIn("ada", undefined, "//elsewhere.test/console/")).landing).toBe(`${pcx.admin}/console/`);
  await apply({});
  expect((await pcx.owner.status()).sequence).toBe(sequence);

  addKey(join(pcx.folder, ".pcx/key"));
  await pcx.owner.rotateKey();
  expect((await signIn("root", account("root", "platform"))).outcome).toMatchObject({ operator: true });
  const files = readdirSync(join(pcx.folder, ".pcx"), { recursive: true, withFileTypes: true }).filter((each) =>
    each.name.endsWith("data.mdb"),
  );
  expect(files).not.toEqual([]);
  const kept = files.map(({ parentPath, name }) => readFileSync(join(parentPath, name)));
  for (const shown of [...kept, pcx.stderr(), JSON.stringify(await pcx.owner.audit())])
    expect(shown.includes(CLIENT_SECRET)).toBe(false);
});

test("a person from the provider calls tools, approves and runs, under their own name", async () => {
  const [lin, root] = [await signIn("lin", account("lin", "leads")), await signIn("root", account("root", "platform"))];
  const request = { connection: "api", method: "GET", path: "/" };
  expect((await lin.send("POST /tools/http.request", request)).body).toMatchObject({ status: 200 });
  expect(await lin.statusOf("GET /connections?workspace=default")).toBe(403);

  const source = JSON.stringify({ name: "ping", steps: { call: { tool: "http.request", with: request } } });
  const { approval } = (await lin.send("POST /workflows", { source })).body as { approval: string };
  expect((await lin.send(`POST /approvals/${approval}/approve`)).text).toContain("another person must approve");
  const decided = await root.send(`POST /approvals/${approval}/approve?workspace=shop`);
  expect(decided.body).toMatchObject({ askedBy: ["lin@example.test"], decidedBy: "root@example.test" });
  expect((await shared.pcx.owner.audit()).items.at(-1)?.author).toBe("root@example.test");
  const { id } = (await lin.send("POST /workflows/ping/runs")).body as { id: string };
  expect((await lin.send(`GET /runs/${id}?wait=20s`)).body).toMatchObject({ status: "succeeded" });
  await expect.poll(() => shared.pcx.records({ caller: "lin@example.test" })).toHaveLength(2);
});

test("whoever is refused is told why, and gets no session", async () => {
  await signIn("sam", account("sam", "staff"));
  const cases: [string, object, string][] = [
    ["a", account("a", "chess", "constructor"), "a@example.test is in no group that pcx.yaml gives a role"],
    ["b", account("b"), `no groups in the provider's claim "groups"`],
    ["c", { ...account("c", "staff"), email_verified: false }, "has not verified your email"],
    ["d", { groups: ["staff"] }, "gave no email"],
    ["e", account("shop/e", "staff"), "what a caller's name may not"],
    ["f", account("sam", "platform"), "another account has signed in as sam@example.test"],
    ["", {}, "access_denied"],
  ];
  for (const [login, claims, words] of cases) {
    const refused = await signIn(login, claims);
    expect(refused.outcome).toContain(words);
    expect([new URL(refused.landing).pathname, await refused.statusOf("GET /session")]).toEqual([
      "/console/sign-in",
      401,
    ]);
  }
  await shared.pcx.owner.people.forget("sam@example.test");
  expect((await signIn("f")).outcome).toMatchObject({ name: "sam@example.test" });

  for (const [oidc, words] of [
    [{ private: [] }, "add its range to oidc.private"],
    [{ clientSecret: "another" }, "invalid_client"],
    [undefined, "no provider is set up"],
  ] as const) {
    await apply(oidc);
    expect((await signIn("f")).outcome).toContain(words);
  }
});

test("the provider's answer works once, and only in the browser that set out", async () => {
  shared.provider.accounts.kim = account("kim", "staff");
  const [kim, other] = [new Visitor(shared.pcx.admin), new Visitor(shared.pcx.admin)];
  const callback = await kim.follow(START, "kim", "/callback");
  const attempt = kim.cookies.get("pcx_oidc") as string;
  await other.visit(callback);
  expect(await outcomeFor(other)).toContain("began in another browser");
  await other.visit(START);
  await other.visit(callback);
  expect(await outcomeFor(other)).toContain('"state"');

  await kim.visit(callback);
  expect(await outcomeFor(kim)).toMatchObject({ name: "kim@example.test" });
  other.cookies.set("pcx_oidc", attempt);
  await other.visit(callback);
  expect(await outcomeFor(other)).toContain("invalid_grant");
});

test("a session follows the file, a revocation, a disabling and the person's latest groups", async () => {
  const { owner } = shared.pcx;
  const name = "eve@example.test";
  const groups = { ops: { role: "admin" } };
  await apply({ groups, clientAuth: "body" });
  const first = await signIn("eve", account("eve", "ops"));
  expect(await first.statusOf("POST /workspaces", { name: "lab" })).toBe(201);
  await apply({ groups: { ops: { role: "viewer" } } });
  expect(await first.statusOf("DELETE /workspaces/lab")).toBe(403);

  await owner.tokens.revoke((await owner.tokens.list({ caller: name }))[0]?.id as string);
  await apply({ groups });
  const second = await signIn("eve");
  expect([await first.statusOf("GET /session"), await second.statusOf("GET /session")]).toEqual([401, 200]);

  await owner.callers.disable(name);
  expect(await second.statusOf("GET /session")).toBe(401);
  expect((await signIn("eve", account("renamed", "ops"))).outcome).toContain(`${name} is disabled`);
  await owner.callers.enable(name);
  const third = await signIn("eve");
  expect(third.outcome).toMatchObject({ name });
  await expect(owner.tokens.create({ caller: name })).rejects.toMatchObject({ code: "invalid" });

  await signIn("eve", account("eve", "chess"));
  expect(await third.statusOf("GET /session")).toBe(401);
  expect((await owner.callers.list()).map((each) => each.name)).not.toContain(name);
});

test("a provider on TLS is trusted only by its authority", async () => {
  const tls = makeCertificate(["127.0.0.1"]);
  const { url: issuer } = await startUpstream(
    (_, response) => {
      const metadata = { issuer, authorization_endpoint: `${issuer}/authorize` };
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(metadata));
    },
    { tls },
  );
  await apply({ issuer });
  expect((await signIn("nobody")).outcome).toContain("certificate");
  await apply({ issuer, tls: { ca: tls.ca } });
  const { headers } = await new Visitor(shared.pcx.admin).visit(START);
  expect(headers.location).toMatch(`${issuer}/authorize?`);
});

test("the file may not name a workspace that it lacks, nor a provider in plain HTTP elsewhere", () => {
  const oidc = { issuer: "https://login.example.test", clientId: "pcx", groups: GROUPS };
  const complaint = (manifest: object) => Manifest.safeParse(manifest).error?.issues[0]?.message;
  const workspaces = { shop: {} };
  expect(complaint({ oidc, workspaces })).toBeUndefined();
  expect(complaint({ oidc })).toContain("names the workspace shop");
  expect(complaint({ oidc: { ...oidc, issuer: "http://login.example.test" }, workspaces })).toContain("https://");
});
