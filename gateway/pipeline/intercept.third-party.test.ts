/** Other people's programs, which are given what `pcx env` prints and nothing else. */
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import aws4 from "aws4";
import { expect } from "vitest";
import { makeCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { basic } from "../../testkit/gateway.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { launch, PCX, startPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { type Handler, LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const tool = (path: string): string => fileURLToPath(new URL(`../../.tools/${path}`, import.meta.url));
const PYTHON = tool("stock-clients/bin/python");
const KEY = "the-real-key-0123456789";
const BEARER = { auth: { type: "bearer", token: KEY }, sent: `Bearer ${KEY}` };
const BASIC = { auth: { type: "basic", user: "bot", password: KEY }, sent: basic("bot", KEY) };

/** One server on port 443 under this name, which answers only requests whose `Authorization` starts with `sent`. */
async function setUp(host: string, { auth, sent }: { auth: object; sent: string }, handler: Handler) {
  const tls = makeCertificate([host]);
  const guarded: Handler = (request, response) =>
    request.headers.authorization?.startsWith(sent) ? handler(request, response) : response.writeHead(401).end();
  const [upstream, dns] = await Promise.all([
    startUpstream(guarded, { tls, port: 443 }),
    startDns({ [host]: ["127.0.0.1"] }),
  ]);
  const api = { url: `https://${host}`, private: LOOPBACK, tls: { ca: tls.ca }, auth };
  const pcx = await startPcx({ dns: { servers: [dns.address] }, connections: { api } });
  const home = scratchFolder();
  const printed = await pcx.cli(["env", "--caller", "ci", "--json"], { env: { XDG_CACHE_HOME: home } });
  const variables = { ...JSON.parse(printed.stdout), HOME: home, PATH: `${dirname(process.execPath)}:/usr/bin:/bin` };

  /** Words such as `NAME=VALUE` may come before the program. Resolves with its output. */
  async function run(...command: string[]): Promise<string> {
    const settings = Object.entries(variables).map((pair) => pair.join("="));
    const outcome = await launch("env", ["-i", ...settings, ...command], { cwd: home }).exited;
    expect(outcome, outcome.stderr).toMatchObject({ code: 0 });
    return outcome.stdout.trim();
  }
  return { pcx, run, home, paths: () => upstream.seen.map(({ url }) => url) };
}

testInNamespace(
  "curl, Python's requests, Node's fetch and Go get the key, also while the CA is rotated",
  [],
  async () => {
    const { pcx, run } = await setUp("api.shop.test", BEARER, (_, response) => response.end("welcome"));
    const url = "https://api.shop.test/orders";
    const python = `import requests, ssl, urllib3
assert urllib3.util.create_urllib3_context().verify_flags & ssl.VERIFY_X509_STRICT
print(requests.get("${url}", auth=("me", "unused")).text)`;
    async function expectAllWelcome() {
      expect(await run("curl", "-sS", url)).toBe("welcome");
      expect(await run(PYTHON, "-c", python)).toBe("welcome");
      const script = `fetch("${url}").then((reply) => reply.text()).then(console.log)`;
      expect(await run(process.execPath, "-e", script)).toBe("welcome");
      expect(await run("NODE_OPTIONS=", tool("node-lts/bin/node"), "-e", script)).toBe("welcome");
      expect(await run(tool("go-client"), url)).toBe("HTTP/2.0 200 welcome");
    }
    await expectAllWelcome();

    // pcx's own commands still reach their host.
    expect(await run(tool("node-lts/bin/node"), PCX, "--data", join(pcx.folder, ".pcx"), "status")).toContain("ready");

    // They still trust only the first CA.
    await pcx.owner.ca.rotate();
    await expect.poll(() => run("curl", "-sS", "-o", "/dev/null", "-w", "%{num_certs}", url)).toBe("2");
    await expectAllWelcome();
  },
);

testInNamespace("gh follows pages by their real links", [], async () => {
  const { run, paths } = await setUp("api.github.com", BEARER, ({ url = "" }, response) => {
    const page = Number(/[?&]page=(\d)/.exec(url)?.[1] ?? 1);
    if (page < 3)
      response.setHeader("link", `<https://api.github.com/repositories/7/issues?page=${page + 1}>; rel="next"`);
    response.setHeader("content-type", "application/json").end(JSON.stringify([{ number: page }]));
  });
  const gh = ["GH_TOKEN=unused", tool("stock-clients/bin/gh")];
  expect(await run(...gh, "api", "--paginate", "repos/acme/shop/issues", "--jq", ".[].number")).toBe("1\n2\n3");
  expect(paths().at(-1)).toBe("/repositories/7/issues?page=3");
});

testInNamespace("git clones and pushes", [], async () => {
  const root = scratchFolder();
  const git = (...args: string[]) =>
    execFileSync("git", ["-C", root, ...args], { encoding: "utf8", env: { PATH: process.env.PATH } });
  git("init", "--quiet", "--bare", "--initial-branch=main");
  const { run } = await setUp("git.shop.test", BASIC, async (request, response) => {
    const service = /git-(upload|receive)-pack$/.exec(request.url ?? "")?.[0] as string;
    const isGreeting = request.method === "GET";
    const args = [service.slice("git-".length), "--stateless-rpc", ...(isGreeting ? ["--advertise-refs"] : []), root];
    const output = execFileSync("git", args, {
      input: Buffer.concat(await request.toArray()),
      env: { PATH: process.env.PATH },
    });
    const line = `# service=${service}\n`;
    response.setHeader("content-type", `application/x-${service}-${isGreeting ? "advertisement" : "result"}`);
    if (isGreeting) response.write(`${(line.length + 4).toString(16).padStart(4, "0")}${line}0000`);
    response.end(output);
  });
  const url = "https://git.shop.test/team/repo.git";
  await run("git", "clone", "--quiet", url, "first");
  await run(
    "git",
    "-C",
    "first",
    "-c",
    "user.name=a",
    "-c",
    "user.email=a@shop.test",
    "commit",
    "--allow-empty",
    "-m",
    "Pushed",
  );
  await run("git", "-C", "first", "push", "--quiet", "origin", "HEAD:main");
  await run("git", "clone", "--quiet", url, "second");
  expect(await run("git", "-C", "second", "log", "--format=%s")).toBe("Pushed");
});

testInNamespace("pip installs from an index whose links are absolute", [], async () => {
  const folder = scratchFolder();
  const wheel = "tea-1.0-py3-none-any.whl";
  mkdirSync(join(folder, "tea-1.0.dist-info"));
  const files = {
    "tea.py": "print('oolong')",
    "tea-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tea\nVersion: 1.0\n",
    "tea-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "tea-1.0.dist-info/RECORD": "",
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, name), text);
  execFileSync(PYTHON, ["-m", "zipfile", "-c", wheel, "tea.py", "tea-1.0.dist-info"], { cwd: folder });
  const { run, paths } = await setUp("pypi.org", BASIC, ({ url }, response) =>
    url === "/simple/tea/"
      ? response.setHeader("content-type", "text/html").end(`<a href="/packages/${wheel}">${wheel}</a>`)
      : response.end(readFileSync(join(folder, wheel))),
  );
  // So that the machine's own settings, such as a mirror, are not read.
  const pip = ["PIP_CONFIG_FILE=/dev/null", PYTHON, "-m", "pip", "--disable-pip-version-check"];
  await run(...pip, "install", "--target", "site", "tea");
  expect(await run(PYTHON, "site/tea.py")).toBe("oolong");
  expect(paths()).toEqual(["/simple/tea/", `/packages/${wheel}`]);
});

testInNamespace("npm installs from a registry that names itself in its tarballs' URLs", [], async () => {
  const folder = scratchFolder();
  mkdirSync(join(folder, "package"));
  const manifest = { name: "tea", version: "1.0.0" };
  writeFileSync(join(folder, "package/package.json"), JSON.stringify(manifest));
  const tarball = execFileSync("tar", ["-cz", "package"], { cwd: folder });
  const versions = { "1.0.0": { ...manifest, dist: { tarball: "https://registry.npmjs.org/tea/-/tea-1.0.0.tgz" } } };
  const { run, home, paths } = await setUp("registry.npmjs.org", BEARER, ({ url }, response) =>
    response.end(
      url === "/tea" ? JSON.stringify({ name: "tea", "dist-tags": { latest: "1.0.0" }, versions }) : tarball,
    ),
  );
  await run("npm", "install", "--globalconfig=none", "--prefix=.", "--no-audit", "--no-update-notifier", "tea");
  expect(JSON.parse(readFileSync(join(home, "node_modules/tea/package.json"), "utf8"))).toEqual(manifest);
  expect(paths()).toEqual(["/tea", "/tea/-/tea-1.0.0.tgz"]);
});

testInNamespace("boto3's requests are signed again with the real keys", [], async () => {
  const keys = { accessKeyId: "AKIDREAL", secretAccessKey: KEY };
  const scope = { region: "eu-west-1", service: "s3" };
  const credential = { auth: { type: "aws", ...scope, ...keys }, sent: "AWS4-HMAC-SHA256 Credential=AKIDREAL/" };
  let stored = "";
  const { run } = await setUp("docs.s3.eu-west-1.amazonaws.com", credential, async (request, response) => {
    const { method, url: path, headers } = request;
    const names = /SignedHeaders=([^,]+)/.exec(headers.authorization ?? "")?.[1]?.split(";") ?? [];
    const signed = Object.fromEntries(names.map((name) => [name, headers[name]]));
    const signer = new aws4.RequestSigner({ ...scope, method, path, headers: signed, doNotModifyHeaders: true }, keys);
    signer.datetime = headers["x-amz-date"] as string;
    stored += Buffer.concat(await request.toArray());
    response.writeHead(signer.authHeader() === headers.authorization ? 200 : 403).end(method === "GET" ? "oolong" : "");
  });
  const python = `import boto3
s3 = boto3.client("s3", region_name="eu-west-1", aws_access_key_id="unused", aws_secret_access_key="unused")
s3.put_object(Bucket="docs", Key="a b", Body=b"sencha")
print(s3.get_object(Bucket="docs", Key="a b")["Body"].read().decode())`;
  expect(await run("AWS_EC2_METADATA_DISABLED=true", tool("boto3/bin/python"), "-c", python)).toBe("oolong");
  expect(stored).toContain("sencha");
});
