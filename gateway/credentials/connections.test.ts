import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { makeCertificate, sharedCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { askByProxy, BEARER, KEY, openTunnel, recordOf, until } from "../../testkit/gateway.ts";
import { FIRST_REFRESH_TOKEN, startApiOf, startIssuer } from "../../testkit/oauth.ts";
import { PROXY_LOGIN, startParentProxy } from "../../testkit/parent-proxy.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { MAIL_LOGIN, startMailServer } from "../../testkit/smtp.ts";
import { LOOPBACK, startRawUpstream, startUpstream } from "../../testkit/upstream.ts";

const certificate = sharedCertificate(["127.0.0.1", "api.test"]);
const tls = { ca: certificate.ca };

test("a client certificate is shown by its own connection alone, and its key is never shown", async () => {
  const client = makeCertificate(["client.test"]);
  const upstream = await startUpstream(({ socket }, response) => response.end(`${socket.authorized}`), {
    tls: certificate,
  });
  upstream.server.requestCert = true;
  upstream.server.setSecureContext({ ...certificate, ca: client.ca });
  const folder = scratchFolder();
  for (const part of ["cert", "key"]) writeFileSync(join(folder, `${part}.pem`), client[part]);
  const pcx = await startPcx(
    {
      connections: {
        known: { ...upstream.connection, tls: { ...tls, cert: "./cert.pem", key: "./key.pem" } },
        stranger: { ...upstream.connection, tls },
      },
    },
    { folder },
  );
  expect([(await pcx.ask("/c/known/")).text, (await pcx.ask("/c/stranger/")).status]).toEqual(["true", 502]);

  const { connections } = pcx.owner;
  const made = { name: "made", ...upstream.connection, tls: { ...tls, cert: client.cert, key: client.key } };
  await expect(connections.create({ ...made, tls: { ...made.tls, key: certificate.key } })).rejects.toThrow(
    "is not the key of",
  );
  await connections.create(made);
  await connections.update("made", { allow: ["GET /**"] });
  expect((await pcx.ask("/c/made/")).text).toBe("true");
  await expect(connections.update("made", { url: "https://api.test" })).rejects.toThrow("bound to its present origin");
  expect(JSON.stringify([await connections.list(), await pcx.owner.audit()])).not.toContain("PRIVATE KEY");
});

test("a parent proxy is given checked addresses for every kind of dial, and is itself out of reach", async () => {
  const proxy = await startParentProxy();
  const issuer = await startIssuer();
  const api = await startUpstream(undefined, { tls: certificate });
  const near = await startUpstream(undefined, { host: "127.0.0.3" });
  const plain = await startUpstream();
  const mail = await startMailServer(certificate);
  const dns = await startDns({ "api.test": ["127.0.0.1"], "two.test": ["127.0.0.2", "127.0.0.1"] });
  const url = `https://api.test:${api.port}`;
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    parentProxy: { url: proxy.url, ...PROXY_LOGIN, direct: ["127.0.0.3/32"] },
    connections: {
      api: { url, private: LOOPBACK, tls, auth: issuer.auth },
      closed: { url, tls },
      near: { url: near.url, private: ["127.0.0.3/32"] },
      two: { url: `http://two.test:${plain.port}`, private: ["127.0.0.0/30"] },
      mail: mail.connection,
    },
    callers: { ci: { token: TOKEN, connections: ["*"], hosts: ["*:*"], private: LOOPBACK } },
  });

  for (const name of ["api", "near", "two"]) expect(await pcx.ask(`/c/${name}/`)).toMatchObject({ text: "ok" });
  await pcx.owner.tools.call("mail.send", { connection: "mail", to: ["ada@example.com"], text: "hi" });
  expect(await openTunnel(pcx, `api.test:${plain.port}`)).toMatchObject({ status: 200 });
  const targets = [issuer, api, plain, mail].map(({ port }) => `127.0.0.1:${port}`);
  expect(new Set(proxy.tunnels.filter((target) => !target.startsWith("127.0.0.2")))).toEqual(new Set(targets));
  expect(await recordOf(pcx, await pcx.ask("/c/api/"))).toMatchObject({ address: "127.0.0.1" });

  const sockets = proxy.sockets.length;
  expect(await pcx.ask("/c/closed/")).toMatchObject({ status: 403 });
  expect(await askByProxy(pcx, `${proxy.url}/`)).toMatchObject({ status: 403 });
  expect(await openTunnel(pcx, `api.test:${proxy.port}`)).toMatchObject({ status: 403 });
  expect(proxy.sockets).toHaveLength(sockets);
});

test("a circuit opens after failures in a row, shows in pcx status, and closes when a trial passes", async () => {
  let status = 500;
  const upstream = await startUpstream((_, response) => response.writeHead(status).end());
  const pcx = await startPcx({
    connections: { api: { ...upstream.connection, breaker: { failures: 3, pause: "1s" } }, plain: upstream.connection },
  });
  for (status of [500, 500, 404, 500, 502, 503]) expect((await pcx.ask("/c/api/")).status).toBe(status);
  expect(await pcx.ask("/c/api/")).toMatchObject({ body: { code: "unavailable" }, headers: { "retry-after": "1" } });
  expect(upstream.seen).toHaveLength(6);
  await expect.poll(async () => (await pcx.cli(["status"])).stdout).toContain("the circuit of connection api is open");

  await Promise.all(
    Array.from({ length: 10 }, () => until(() => pcx.ask("/c/api/").then(() => upstream.seen.length > 6))),
  );
  expect(upstream.seen).toHaveLength(7);
  status = 200;
  expect((await pcx.ask("/c/plain/")).status).toBe(200);
  await until(async () => (await pcx.ask("/c/api/")).status === 200);
  expect((await pcx.ask("/c/api/")).status).toBe(200);
  await expect.poll(async () => (await pcx.owner.status()).processes[0].warnings.join()).not.toContain("circuit");
});

test("connections extend a template and follow it, and no secret follows to another origin", async () => {
  const issuer = await startIssuer();
  const [api, shop] = [await startUpstream(), await startApiOf(issuer, 401)];
  const templates = {
    crm: {
      ...api.connection,
      auth: { type: "header", name: "X-Key" },
      headers: { "X-Version": "1" },
      allow: ["GET /**"],
    },
    keyed: { ...api.connection, auth: BEARER },
    shop: { private: LOOPBACK, auth: issuer.auth },
  };
  const tenants = Array.from({ length: 2000 }, (_, index) => [
    `crm-${index}`,
    { extends: "crm", auth: { token: `key-${index}` } },
  ]);
  const pcx = await startPcx({ templates, connections: Object.fromEntries(tenants) });
  const { connections, secrets } = pcx.owner;
  const sentBy = (name) => pcx.ask(`/c/${name}/`).then(() => api.seen.at(-1).headers);
  const apply = (changed) =>
    pcx.owner.apply({ templates: { ...templates, ...changed }, callers: { ci: { token: TOKEN, connections: ["*"] } } });

  expect(await sentBy("crm-1999")).toMatchObject({ "x-key": "key-1999", "x-version": "1" });
  expect(await pcx.ask("/c/crm-7/", { method: "POST" })).toMatchObject({ status: 403 });
  expect(await pcx.ask("/c/crm/")).toMatchObject({ status: 403 });
  await connections.create({ name: "acme", extends: "crm", auth: { token: "old" }, headers: { "X-Tenant": "acme" } });
  await secrets.set("acme", "acme-key");
  await apply({ crm: { ...templates.crm, headers: { "X-Version": "2" } } });
  expect(await sentBy("acme")).toMatchObject({ "x-key": "acme-key", "x-version": "2", "x-tenant": "acme" });
  await apply({});
  expect((await apply({})).changes).toEqual([]);

  await expect(connections.create({ name: "bare", extends: "crm" })).rejects.toThrow("auth.token: is missing");
  await expect(connections.create({ name: "bare", extends: "crm", alow: [] })).rejects.toThrow(
    /^alow: .*did you mean allow/,
  );
  await expect(connections.create({ name: "bare", extends: "none" })).rejects.toThrow("there is no template none");
  await expect(apply({ crm: { ...templates.crm, url: shop.url } })).rejects.toThrow(
    "acme of workspace default extends crm",
  );
  await expect(apply({ crm: undefined })).rejects.toThrow("no longer has that template");
  await expect(connections.update("acme", { url: shop.url })).rejects.toThrow("bound to its present origins");

  await connections.create({ name: "same", extends: "keyed", url: `${api.url}/v2` });
  expect(await sentBy("same")).toMatchObject({ authorization: `Bearer ${KEY}` });
  const own = { refreshToken: FIRST_REFRESH_TOKEN };
  for (const thief of [
    { extends: "keyed", url: shop.url },
    { extends: "shop", url: shop.url },
    { extends: "shop", url: shop.url, auth: { ...own, tokenUrl: api.url } },
  ])
    await expect(connections.create({ name: "thief", ...thief })).rejects.toThrow(
      "bound to the template's own origins",
    );
  await connections.create({ name: "tenant", extends: "shop", url: shop.url, auth: own });
  expect(await pcx.ask("/c/tenant/")).toMatchObject({ status: 200 });
  expect(JSON.stringify([await connections.list(), await pcx.owner.audit({ limit: 3 })])).not.toMatch(
    /client secret|sk-live/,
  );
});

test("pcx connection test names the stage that fails", async () => {
  const issuer = await startIssuer();
  const api = await startApiOf(issuer, 401);
  const secure = await startUpstream(undefined, { tls: certificate });
  const mail = await startMailServer(certificate);
  const rude = await startRawUpstream((socket) => socket.end("554 go away\r\n"));
  const gone = await startUpstream();
  const dns = await startDns({});
  const failing = {
    dns: { url: "https://nowhere.test" },
    address: { url: api.url },
    connect: gone.connection,
    tls: secure.connection,
    token: { ...api.connection, auth: { ...issuer.auth, clientSecret: "wrong" } },
    request: { ...api.connection, auth: BEARER },
    greeting: { ...mail.connection, url: `smtp://127.0.0.1:${rude.port}` },
    login: { ...mail.connection, auth: { ...MAIL_LOGIN, password: "wrong-password" } },
  };
  const passing = {
    api: { ...api.connection, auth: issuer.auth },
    narrow: { ...secure.connection, tls, allow: ["GET /user"] },
    mail: mail.connection,
  };
  const pcx = await startPcx({ dns: { servers: [dns.address] }, connections: { ...failing, ...passing } });
  gone.server.close();

  for (const name of Object.keys(failing))
    expect(await pcx.owner.connections.test(name)).toMatchObject({ ok: false, failed: name });
  for (const name of Object.keys(passing)) expect(await pcx.owner.connections.test(name)).toMatchObject({ ok: true });
  expect([secure.seen, mail.received]).toEqual([[], []]);
  expect(await pcx.cli(["connection", "test", "narrow", "--path", "/user"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("GET /user answered 200"),
  });
  expect(await pcx.cli(["connection", "test", "login"])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/FAILED +login .*535 \*{14} is wrong/),
  });
});
