import { execFileSync, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import http, { type IncomingMessage, type ServerResponse } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { crc32 } from "node:zlib";
import { Octokit } from "@octokit/rest";
import Stripe from "stripe";
import { fetch, ProxyAgent, request } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { GiB, KiB, MiB } from "../proto/units.ts";
import { makeCertificate } from "../testkit/certificates.ts";
import { AS_CI, BEARER, basic, KEY, withTokens } from "../testkit/gateway.ts";
import { open } from "../testkit/http.ts";
import { needs } from "../testkit/needs.ts";
import { gatewayPidOf, launch, startPcx, TOKEN } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

const callers = withTokens({
  ci: { connections: ["*"], hosts: ["127.0.0.1:*"], private: LOOPBACK },
  nobody: {},
});
const NO_GIT_SETTINGS = { GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1", GIT_TERMINAL_PROMPT: "0" };

function withPassword(url: string, token = TOKEN): string {
  return url.replace("://", `://pcx:${token}@`);
}

/** `git http-backend` is a CGI program. */
async function serveGit(root: string, request: IncomingMessage, response: ServerResponse): Promise<void> {
  const [PATH_INFO, QUERY_STRING = ""] = (request.url as string).split("?");
  const backend = spawn("git", ["http-backend"], {
    env: {
      ...NO_GIT_SETTINGS,
      PATH: process.env.PATH,
      GIT_PROJECT_ROOT: root,
      GIT_HTTP_EXPORT_ALL: "1",
      GIT_PROTOCOL: request.headers["git-protocol"] as string,
      REQUEST_METHOD: request.method,
      CONTENT_TYPE: request.headers["content-type"],
      PATH_INFO,
      QUERY_STRING,
    },
  });
  request.pipe(backend.stdin);
  const output = await buffer(backend.stdout);
  const headEnd = output.indexOf("\r\n\r\n");
  const headers = output
    .subarray(0, headEnd)
    .toString()
    .split(/\r\n|: /);
  response.writeHead(200, headers).end(output.subarray(headEnd + 4));
}

test("curl, git and undici work through a connection and through the forward proxy", async () => {
  needs("curl", "git");
  const cwd = scratchFolder();
  const tls = makeCertificate(["127.0.0.1"]);
  const contents = randomBytes(MiB);
  const git = (command: string) =>
    execFileSync("git", command.split(" "), { cwd, env: { ...process.env, ...NO_GIT_SETTINGS } });
  git("init -q repo");
  writeFileSync(join(cwd, "repo/file"), contents);
  writeFileSync(join(cwd, "ca"), tls.ca);
  git("-C repo add file");
  git("-C repo -c user.name=pcx -c user.email=pcx@pcx.test commit -qm first");
  const serve = (request: IncomingMessage, response: ServerResponse) =>
    request.url?.startsWith("/repo") ? serveGit(cwd, request, response) : response.end("hello");
  const [secure, plain] = [await startUpstream(serve, { tls }), await startUpstream(serve)];
  const auth = { type: "basic", user: "git", password: KEY };
  const pcx = await startPcx({ callers, connections: { api: { ...secure.connection, auth, tls: { ca: tls.ca } } } });
  const proxy = withPassword(pcx.gateway);
  const forbiddenProxy = withPassword(pcx.gateway, "nobody-token-0123456789abcdefghij");
  const run = (program: string, args: string[], env = {}) =>
    launch(program, args, { cwd, env: { ...NO_GIT_SETTINGS, GIT_SSL_CAINFO: "ca", ...env } }).exited;

  const curl = (url: string, env = {}) => run("curl", ["-qsS", "--cacert", "ca", url], env);
  expect((await curl(`${proxy}/c/api/`)).stdout).toBe("hello");
  expect(secure.seen.at(-1)?.headers.authorization).toBe(basic("git", KEY));
  expect((await curl(secure.url, { HTTPS_PROXY: proxy })).stdout).toBe("hello");
  expect((await curl(secure.url, { HTTPS_PROXY: forbiddenProxy })).stderr).toContain("403");

  const clones: [url: string, variable: string][] = [
    [`${proxy}/c/api/repo`, "UNUSED"],
    [`${secure.url}/repo`, "HTTPS_PROXY"],
    [`${plain.url}/repo`, "http_proxy"],
  ];
  for (const [url, variable] of clones) {
    const clone = (through: string) =>
      run("git", ["clone", "-q", url.replace(proxy, through), variable], { [variable]: through });
    expect((await clone(forbiddenProxy)).stderr).toContain("403");
    expect(await clone(proxy)).toMatchObject({ code: 0, stderr: "" });
    expect(readFileSync(join(cwd, variable, "file")).equals(contents)).toBe(true);
  }

  expect(await (await fetch(`${pcx.gateway}/c/api/`, { headers: AS_CI })).text()).toBe("hello");
  const byAgent = async (url: string, uri: string) => {
    const dispatcher = new ProxyAgent({ uri, requestTls: { ca: tls.ca } });
    onTestFinished(() => dispatcher.destroy());
    return (await request(url, { dispatcher })).body.text();
  };
  expect([await byAgent(secure.url, proxy), await byAgent(plain.url, proxy)]).toEqual(["hello", "hello"]);
  await expect(byAgent(secure.url, forbiddenProxy)).rejects.toThrow("403");
});

test("the stock Stripe and Octokit clients page and post through it, with only a pcx token", async () => {
  const upstream = await startUpstream(async (request, response) => {
    const { pathname, searchParams } = new URL(request.url as string, upstream.url);
    const page = Number(searchParams.get("page") ?? searchParams.get("starting_after") ?? 0) + 1;
    const send = (body: unknown) => response.setHeader("content-type", "application/json").end(JSON.stringify(body));
    if (request.method === "POST") return send({ id: await text(request) });
    if (pathname === "/v1/customers") return send({ object: "list", data: [{ id: `${page}` }], has_more: page < 3 });
    if (page < 3) response.setHeader("link", `<${upstream.url}/api/v3/repositories/7/issues?page=${page}>; rel="next"`);
    return send([{ number: page }]);
  });
  const connection = { ...upstream.connection, auth: BEARER };
  const pcx = await startPcx({
    connections: {
      stripe: { ...connection, allow: ["* /v1/customers"] },
      github: { ...connection, url: `${upstream.url}/api/v3`, allow: ["GET /**"] },
    },
  });

  const { hostname: host, port } = new URL(pcx.gateway);
  const stripe = new Stripe(`${TOKEN}@stripe`, { host, port, protocol: "http", telemetry: false });
  expect(await stripe.customers.list().autoPagingToArray({ limit: 9 })).toEqual([
    { id: "1" },
    { id: "2" },
    { id: "3" },
  ]);
  expect((await stripe.customers.create({ name: "Zoë" })).id).toBe("name=Zo%C3%AB");
  await expect(stripe.refunds.create({})).rejects.toMatchObject({
    statusCode: 403,
    message: expect.stringContaining("matches no rule"),
  });

  const quiet = { debug() {}, info() {}, warn() {}, error() {} };
  const octokit = new Octokit({ auth: TOKEN, baseUrl: `${pcx.gateway}/c/github`, log: quiet });
  const repo = { owner: "o", repo: "r" };
  expect(await octokit.paginate(octokit.issues.listForRepo, repo)).toEqual([1, 2, 3].map((number) => ({ number })));
  await expect(octokit.issues.create({ ...repo, title: "t" })).rejects.toMatchObject({ status: 403 });

  expect(upstream.seen.map(({ headers }) => headers.authorization)).toEqual(Array(7).fill(`Bearer ${KEY}`));
});

test("a 1 GB upload and a 1 GB download pass whole, in under 200 MB", { timeout: 180_000 }, async () => {
  const block = randomBytes(MiB);
  const gigabyte = () => Readable.from(Array(GiB / MiB).fill(block));
  const summaryOf = async (stream: Readable) => {
    let [bytes, sum] = [0, 0];
    for await (const chunk of stream) [bytes, sum] = [bytes + chunk.length, crc32(chunk, sum)];
    return `${bytes} bytes, CRC ${sum}`;
  };
  const upstream = await startUpstream(async (request, response) =>
    request.method === "PUT" ? response.end(await summaryOf(request)) : gigabyte().pipe(response),
  );
  const pcx = await startPcx({ connections: { api: { ...upstream.connection, auth: BEARER } } });
  const expected = await summaryOf(gigabyte());

  const upload = http.request(`${pcx.gateway}/c/api/`, { method: "PUT", headers: { ...AS_CI, "content-length": GiB } });
  const [receipt] = await once(gigabyte().pipe(upload), "response");
  expect(await text(receipt)).toBe(expected);
  expect(await summaryOf(await open(pcx.gateway, "/c/api/", { headers: AS_CI }))).toBe(expected);

  const peakKiB = Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${gatewayPidOf(pcx)}/status`, "utf8"))?.[1]);
  expect(peakKiB * KiB).toBeLessThan(200_000_000);
});
