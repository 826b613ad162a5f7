import { expect, test } from "vitest";
import { type Client, createClient, type LogQuery } from "../../client/index.ts";
import { statusAt } from "../../testkit/fleet.ts";
import { ask } from "../../testkit/http.ts";
import { ownerOf, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const tokenOf = (name: string) => `${name}-${TOKEN}`;
const person = (name: string, role: string) => ({ [name]: { kind: "person", role, token: tokenOf(name) } });
const as = (name: string) => ({ headers: { authorization: `Bearer ${tokenOf(name)}` } });
const codeOf = (outcome: Promise<unknown>) => outcome.then(() => "ok").catch(({ code }) => code);

test("each role may do what it should, and only in its own workspace", async () => {
  const { connection } = await startUpstream();
  const service = (name: string) => ({ [name]: { token: tokenOf(name), connections: ["*"] } });
  const pcx = await startPcx({
    connections: { api: connection },
    callers: {
      ...service("ci"),
      ...person("viewer", "viewer"),
      ...person("approver", "approver"),
      ...person("root", "admin"),
    },
    workspaces: {
      shop: { connections: { pay: connection }, callers: { ...service("till"), ...person("boss", "admin") } },
    },
  });
  const clientOf = (name: string, workspace?: string) =>
    createClient({ url: pcx.admin, token: tokenOf(name), workspace });
  const everyone = ["ci", "viewer", "approver", "boss", "root"];
  async function whoMay(act: (client: Client, name: string) => Promise<unknown>, workspace?: string) {
    const codes = await Promise.all(everyone.map((name) => codeOf(act(clientOf(name, workspace), name))));
    expect(codes.filter((code) => code !== "ok" && code !== "denied")).toEqual([]);
    return everyone.filter((_, index) => codes[index] === "ok");
  }

  expect(await whoMay((client) => client.whoami())).toEqual(everyone);
  expect(await codeOf(clientOf("stranger").whoami())).toBe("unauthenticated");
  const reads = [(c: Client) => c.connections.list(), (c: Client) => c.logs(), (c: Client) => c.audit()];
  for (const read of reads) expect(await whoMay(read)).toEqual(["viewer", "approver", "boss", "root"]);
  expect(await whoMay((client, name) => client.callers.create({ name: `by-${name}` }))).toEqual(["boss", "root"]);
  expect(await whoMay((client) => client.apply({}, { dry: true }))).toEqual(["root"]);
  expect(await whoMay((client) => client.rotateKey())).toEqual(["root"]);
  expect(await whoMay((client) => client.backup().then((bytes) => bytes.cancel()))).toEqual(["root"]);
  expect(await whoMay((client, name) => client.workspaces.create(name))).toEqual(["root"]);
  expect(await whoMay((client) => client.tokens.list(), "shop")).toEqual(["boss", "root"]);
  expect(await whoMay((client) => client.tokens.list(), "default")).toEqual(["viewer", "approver", "root"]);

  const statuses = [];
  for (const name of ["ci", "till"])
    for (const path of ["/c/api/", "/c/pay/"]) statuses.push((await pcx.ask(path, as(name))).status);
  expect(statuses).toEqual([200, 403, 403, 200]);
  await expect.poll(() => pcx.records()).toHaveLength(4);
  const boss = clientOf("boss");
  expect((await boss.logs()).items.map(({ caller }) => caller)).toEqual(["till", "till"]);
  const audit = (await boss.audit()).items;
  expect(new Set(audit.flatMap(({ changes }) => changes.map(({ workspace }) => workspace)))).toEqual(new Set(["shop"]));
  expect(audit.at(-1)).toMatchObject({ author: "shop/boss", reason: "create caller by-boss" });
  const [theirs] = await pcx.owner.tokens.list({ caller: "ci" });
  expect(await codeOf(boss.tokens.revoke(theirs?.id as string))).toBe("not_found");

  await ownerOf(pcx.folder, "shop").callers.disable("boss");
  expect(await codeOf(boss.whoami())).toBe("denied");
  expect([
    await codeOf(pcx.owner.workspaces.delete("shop")),
    await codeOf(pcx.owner.workspaces.delete("root")),
  ]).toEqual(["conflict", "ok"]);
});

test("tokens expire and go with their caller, a secret stays with its origin, and the audit log pages", async () => {
  const upstream = await startUpstream();
  const { owner, gateway } = await startPcx({});
  await owner.connections.create({ name: "api", ...upstream.connection, auth: { type: "bearer", token: "sk-1" } });
  await owner.callers.create({ name: "app", connections: ["api"] });
  const lasting = await owner.tokens.create({ caller: "app" });
  const brief = await owner.tokens.create({ caller: "app", expiresIn: "2s" });
  const statuses = () => Promise.all([brief, lasting].map(({ token }) => statusAt(gateway, "/c/api/", token)));
  expect(await statuses()).toEqual([200, 200]);

  await expect(owner.connections.update("api", { url: "https://other.example.org" })).rejects.toThrow("is bound to");
  await owner.connections.update("api", { url: `${upstream.url}/v2` });
  await expect.poll(statuses).toEqual([401, 200]);
  expect(upstream.seen.at(-1)).toMatchObject({ url: "/v2/", headers: { authorization: "Bearer sk-1" } });
  expect(await owner.tokens.list()).toContainEqual(expect.objectContaining({ id: brief.id, status: "expired" }));
  await owner.callers.delete("app");
  await owner.callers.create({ name: "app", connections: ["api"] });
  expect(await statuses()).toEqual([401, 401]);

  const page = await owner.audit({ after: 4, limit: 2 });
  const update = { action: "update", before: { url: upstream.url }, after: { url: `${upstream.url}/v2` } };
  expect(page).toMatchObject({ next: 6, items: [{ sequence: 5 }, { author: "owner", changes: [update] }] });
  expect(await owner.audit({ after: page.next })).toEqual(await owner.audit({ limit: 2 }));
});

test("logs filter and page in both orders, and old ones go", async () => {
  const { connection } = await startUpstream((request, response) =>
    response.writeHead(request.url === "/2" ? 502 : 200).end(),
  );
  const callers = {
    ci: { token: tokenOf("ci"), connections: ["*"] },
    app: { token: tokenOf("app"), connections: ["*"] },
  };
  const config = { callers, connections: { a: { ...connection, allow: ["GET /*"] }, b: connection } };
  const pcx = await startPcx(config);
  const sent = [
    ["ci", "/c/a/1"],
    ["app", "/c/b/2"],
    ["ci", "/c/a/3/x"],
    ["app", "/c/a/4"],
    ["ci", "/c/b/5"],
  ] as const;
  for (const [index, [name, path]] of sent.entries()) {
    await pcx.ask(path, as(name));
    await expect.poll(() => pcx.records()).toHaveLength(index + 1);
  }
  const found = async (query: LogQuery) => (await pcx.records(query)).map(({ path }) => path?.[1]).join("");
  const [, , third, fourth] = await pcx.records();
  const expected: [LogQuery, string][] = [
    [{ denied: true }, "3"],
    [{ caller: "app" }, "24"],
    [{ connection: "a", caller: "ci" }, "13"],
    [{ status: "502" }, "2"],
    [{ status: "2XX" }, "145"],
    [{ since: fourth?.at }, "45"],
    [{ since: "1h" }, "12345"],
    [{ requestId: third?.requestId }, "3"],
    [{ module: "files" }, ""],
    [{ calls: true }, ""],
  ];
  for (const [query, paths] of expected) expect(await found(query), JSON.stringify(query)).toBe(paths);
  for (const query of [{ since: "yesterday" }, { since: "2027-02-30" }, { status: "bad" }, { cursor: "x" }])
    expect(await codeOf(pcx.owner.logs(query))).toBe("invalid");
  for (const [order, paths] of [
    ["oldest", "12345"],
    ["newest", "54321"],
  ] as const) {
    const pages = [await pcx.owner.logs({ order, limit: 2 })];
    while (pages.at(-1)?.more) pages.push(await pcx.owner.logs({ order, limit: 2, cursor: pages.at(-1)?.cursor }));
    expect(pages.flatMap(({ items }) => items.map(({ path }) => path?.[1])).join("")).toBe(paths);
  }

  pcx.edit({ ...config, log: { retention: { size: "2KB" } } });
  await expect.poll(() => found({})).toMatch(/^34?5$/);
  pcx.edit({ ...config, log: { retention: { age: "1s" } } });
  await expect.poll(() => found({})).toBe("");
});

test("openapi.json describes routes that exist and need a token, and bad requests get a problem", async () => {
  const { admin } = await startPcx({ callers: person("root", "admin") });
  const document = (await ask(admin, "/api/v1/openapi.json")).body as { paths: Record<string, object> };
  expect(document.paths["/api/v1/backup"]).toHaveProperty([
    "get",
    "responses",
    200,
    "content",
    "application/octet-stream",
  ]);
  expect(document.paths["/api/v1/connections"]).toHaveProperty(
    "post.requestBody.content.application/json.schema.anyOf.0.properties.url",
  );
  for (const [path, operations] of Object.entries(document.paths)) {
    for (const [method] of Object.entries(operations).filter(([, { security }]) => !security))
      expect((await ask(admin, path.replace(/{\w+}/, "x"), { method })).status, path).toBe(401);
  }

  const post = async (path: string, body?: string) =>
    (await ask(admin, `/api/v1${path}`, { method: "POST", body, ...as("root") })).body;
  expect(await post("/callers", '{"name":"app"}')).toMatchObject({ name: "app", owner: "api" });
  expect(await post("/callers", '{"name":"app"}')).toMatchObject({ status: 409, code: "conflict" });
  expect(await post("/callers", '{"name":')).toMatchObject({ status: 400, code: "invalid" });
  expect(await post("/callers", '{"name":"x","host":[]}')).toMatchObject({ detail: expect.stringContaining("hosts?") });
  expect(await post("/restore")).toMatchObject({ status: 400, code: "invalid" });
  expect(await post("/restore", "{}")).toMatchObject({ detail: expect.stringContaining("is not a pcx backup") });
  expect(await post("/nothing")).toMatchObject({ status: 404, code: "not_found" });
  for (const path of ["/healthz", "/readyz"]) expect((await ask(admin, path)).status).toBe(200);
});

test("/metrics needs a person's token on the admin port, even from loopback, and none at the metrics address", async () => {
  const pcx = await startPcx({
    callers: { ci: { token: tokenOf("ci") }, ...person("viewer", "viewer") },
  });
  expect(await ask(pcx.admin, "/metrics")).toMatchObject({
    status: 401,
    body: { detail: expect.stringContaining("set `metrics`") },
  });
  const statusAs = async (name: string) => (await ask(pcx.admin, "/metrics", as(name))).status;
  expect(await Promise.all(["stranger", "ci", "viewer"].map(statusAs))).toEqual([401, 403, 200]);
  expect((await ask(pcx.metrics, "/metrics")).text).toContain("pcx_host_open_calls 0");
  expect((await ask(pcx.metrics, "/api/v1/openapi.json")).status).toBe(404);
});
