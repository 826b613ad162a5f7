import { execFileSync, spawn } from "node:child_process";
import { chmodSync, chownSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { beforeEach, describe, expect, test } from "vitest";
import { MAX_LISTED_REFUSALS } from "../../proto/exec/api.ts";
import { MAX_MESSAGE_BYTES } from "../../proto/module/json.ts";
import { makeCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { needsExec, SYSTEM_PATH, writeFiles } from "../../testkit/exec.ts";
import { startGrpcUpstream } from "../../testkit/grpc.ts";
import { atEnd, forThisFile } from "../../testkit/lifetime.ts";
import { ROOT } from "../../testkit/manual.ts";
import { needs } from "../../testkit/needs.ts";
import { clientOf, launch, launchPcx, PCX, runPcx, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";
import { ownerAccess } from "../connect.ts";
import { Session } from "./session.ts";

const KEY = "the-real-key-0123456789";

const shared = forThisFile(async () => {
  const upstream = await startUpstream((request, response) =>
    request.url === "/endless" ? response.write("a") : response.end("ok"),
  );
  const listed = await startUpstream((_, response) => response.end("listed"));
  const dns = await startDns({ "listed.test": ["127.0.0.1"], "secure.test": ["127.0.0.1"] });
  const rights = { connections: ["api", "claude"], hosts: [`listed.test:${listed.port}`], private: LOOPBACK };
  const pcx = await startPcx({
    dns: { servers: [dns.address] },
    connections: {
      api: { ...upstream.connection, auth: { type: "bearer", token: KEY }, allow: ["GET /**"], env: ["API_KEY"] },
      claude: { provider: "anthropic", auth: { token: KEY } },
      unused: { provider: "openai", auth: { token: KEY } },
    },
    callers: {
      coder: { kind: "agent", ...rights, tools: ["memory.put"] },
      ci: { token: TOKEN, ...rights },
      ada: { kind: "person" },
    },
  });
  return { pcx, upstream, listed, data: join(pcx.folder, ".pcx") };
});

beforeEach(() => {
  needsExec();
  needs("curl");
});

function place(env = {}) {
  return { cwd: scratchFolder(), env: { HOME: scratchFolder(), XDG_STATE_HOME: "", PATH: SYSTEM_PATH, ...env } };
}
const argsOf = (...flags: string[]) => ["exec", "--data", shared.data, "--caller", "coder", ...flags, "--"];
const exec = (script: string, options = place(), ...flags: string[]) =>
  launchPcx([...argsOf(...flags), "sh", "-c", script], options);
const failure = (words: string) => ({ code: 1, stderr: expect.stringContaining(words) });
const execTokens = async () => (await shared.pcx.owner.tokens.list()).filter((token) => token.exec);

test("a program has placeholders, harmless and named variables, and a home that lasts", async () => {
  const options = place({ LANG: "C.UTF-8", DB_PASSWORD: "secret", WANTED: "yes", API_KEY: "the user's" });
  const { stdout } = await exec("env; echo kept >~/note", options, "--env", "WANTED", "--env", "SET=a=b").exited;
  const env = Object.fromEntries(Array.from(stdout.matchAll(/^(\w+)=(.*)/gm), (match) => match.slice(1)));
  expect(env).toMatchObject({ API_KEY: "pcx-placeholder", ANTHROPIC_API_KEY: "pcx-placeholder", LANG: "C.UTF-8" });
  expect(env).toMatchObject({ WANTED: "yes", SET: "a=b", HTTPS_PROXY: env.PCX_GATEWAY });
  for (const name of ["DB_PASSWORD", "OPENAI_API_KEY", "ANTHROPIC_BASE_URL"]) expect(env).not.toHaveProperty(name);
  expect((await exec("cat ~/note", options).exited).stdout).toBe("kept\n");
  expect(await exec("cat ~/note", options, "--caller", "ci").exited).toMatchObject(failure("No such file"));
});

test("it reaches its connections, hosts and tools, and is told at the end how to allow the rest", async () => {
  const call = (name: string) =>
    `curl -s $PCX_MCP_URL -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
      -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"${name}","arguments":{"key":"k","value":"v"}}}'`;
  const listed = `http://listed.test:${shared.listed.port}`;
  const script = [
    `curl -s $PCX_GATEWAY/c/api/user -H "Authorization: Bearer $API_KEY"; curl -s ${listed}`,
    // As a program that ignores the proxy variables.
    `curl -s --noproxy '*' ${listed}; ${call("memory_put")}`,
    "for i in 1 2; do curl -s https://unlisted.test; done",
    `curl -s -X POST "$PCX_GATEWAY/c/api/orders?id=1"; curl -s $PCX_GATEWAY/c/unused/models`,
  ];
  await shared.pcx.ask("/c/another-callers/refusal");
  const { stdout, stderr } = await exec(script.join("\n")).exited;
  expect(stdout).toMatch(/^oklistedlisted.*structuredContent/s);
  expect(shared.upstream.seen.at(-1)).toMatchObject({ url: "/user", headers: { authorization: `Bearer ${KEY}` } });
  expect(JSON.stringify([shared.upstream.seen, shared.listed.seen])).not.toContain("pcx_");
  expect(stderr).toContain("2 times: unlisted.test:443 is not among the hosts");
  expect(load(stderr.split("pcx.yaml:\n")[1])).toEqual({
    callers: { coder: { hosts: ["unlisted.test"], connections: ["unused"] } },
    connections: { api: { allow: ["POST /orders"] } },
  });
});

test("it gets the key at a connection's real URL, with or without the proxy variables", async () => {
  const tls = makeCertificate(["secure.test"]);
  const secure = await startUpstream((_, response) => response.end("secure"), { tls });
  const origin = `https://secure.test:${secure.port}`;
  const url = `${origin}/v1`;
  const { owner } = shared.pcx;
  const auth = { type: "bearer", token: KEY };
  await owner.connections.create({
    name: "secure",
    url,
    auth,
    allow: ["GET /**"],
    private: LOOPBACK,
    tls: { ca: tls.ca },
  });
  await owner.callers.create({ name: "direct", connections: ["secure", "api"] });
  const script = [
    `curl -s ${url}/proxied; curl -s --noproxy '*' ${url}/direct; curl -s ${shared.upstream.url}/on-localhost`,
    `node -e 'fetch("${url}/fetch").then((reply) => reply.text()).then(console.log)'; curl -so /dev/null -X PUT ${url}/a`,
    `curl -so /dev/null ${origin}/outside`,
  ];
  const { stdout, stderr } = await exec(script.join("\n"), place(), "--caller", "direct").exited;
  expect(stdout).toBe("securesecureoksecure\n");
  const arrived = [...secure.seen, shared.upstream.seen.at(-1)].map(({ url, headers }) => [url, headers.authorization]);
  expect(arrived).toEqual(
    ["/v1/proxied", "/v1/direct", "/v1/fetch", "/on-localhost"].map((path) => [path, `Bearer ${KEY}`]),
  );
  expect(load(stderr.split("pcx.yaml:\n")[1])).toEqual({
    connections: { secure: { allow: ["PUT /a"] } },
    callers: { direct: { hosts: [`secure.test:${secure.port}`], intercept: true } },
  });
});

test("its gRPC streams get the key, with TLS or without, and with or without the proxy variables", async () => {
  const tls = makeCertificate(["secure.test"]);
  const [secure, plain] = await Promise.all([startGrpcUpstream(tls), startGrpcUpstream()]);
  const { owner } = shared.pcx;
  const terms = { auth: { type: "bearer", token: KEY }, private: LOOPBACK };
  const connections = {
    "grpc-tls": { url: `https://secure.test:${secure.port}`, tls: { ca: tls.ca } },
    "grpc-plain": { url: `http://listed.test:${plain.port}` },
    "grpc-local": { url: plain.connection.url },
  };
  for (const [name, spec] of Object.entries(connections)) await owner.connections.create({ name, ...spec, ...terms });
  await owner.callers.create({ name: "streamer", connections: Object.keys(connections) });
  const chat = `node ${join(ROOT, "testkit/grpc-program.mjs")}`;
  const byName = `${chat} secure.test:${secure.port}; ${chat} listed.test:${plain.port} plain`;
  const script = `${byName}; ${chat} 127.0.0.1:${plain.port} plain; export no_grpc_proxy=secure.test,listed.test; ${byName}`;
  const grants = ["testkit", "node_modules"].flatMap((folder) => ["--read", join(ROOT, folder)]);
  const { stdout, stderr } = await exec(script, place(), "--caller", "streamer", ...grants).exited;
  expect(stdout, stderr).toBe("one!\ntwo!\nthree!\n".repeat(5));
  const keys = [...secure.seen, ...plain.seen].flatMap((metadata) => metadata.get("authorization"));
  expect(keys).toEqual(Array(5).fill(`Bearer ${KEY}`));
});

test("too many refusals are cut short, and too large an MCP call is refused", async () => {
  const script = [
    `curl -s -o /dev/null "https://h[0-${MAX_LISTED_REFUSALS}].test"`,
    `head -c ${MAX_MESSAGE_BYTES + 1} /dev/zero | curl -s --data-binary @- $PCX_MCP_URL`,
  ];
  const { stdout, stderr } = await exec(script.join("\n")).exited;
  expect(stderr.match(/not among the hosts/g)).toHaveLength(MAX_LISTED_REFUSALS);
  expect(stderr).toContain("and maybe more");
  expect(JSON.parse(stdout)).toMatchObject({ code: "too_large" });
});

test("its token is one of its own, which can be revoked, and ends with it", async () => {
  const running = exec("curl -sN $PCX_GATEWAY/c/api/endless; curl -s $PCX_GATEWAY/c/api/user");
  await expect.poll(running.stdout).toBe("a");
  const [token] = await execTokens();
  expect(Date.parse(token.expiresAt) - Date.now()).toBeLessThanOrEqual(30 * 60_000);
  await shared.pcx.owner.tokens.revoke(token.id);
  expect((await running.exited).stdout).toContain("no valid pcx token");
  expect(await execTokens()).toEqual([]);
});

test("a long run's token is renewed in place, until it is revoked", async () => {
  const session = await Session.open(() => ownerAccess(shared.data), { caller: "coder", lifeMs: 1500 });
  const [{ id, expiresAt }] = await execTokens();
  const headers = { authorization: `Bearer ${await session.token()}` };
  await expect.poll(() => Date.now() > Date.parse(expiresAt)).toBe(true);
  await expect.poll(async () => (await shared.pcx.ask("/c/api/user", { headers })).status).toBe(200);

  const { owner } = shared.pcx;
  const renew = (token: string) => owner.exec.renewToken(token, { expiresIn: "24h" });
  expect(Date.parse((await renew(id)).expiresAt) - Date.now()).toBeLessThanOrEqual(60 * 60_000);
  await expect(renew((await owner.tokens.create({ caller: "ci", expiresIn: "1s" })).id)).rejects.toThrow("no run");
  await owner.tokens.revoke(id);
  await expect(renew(id)).rejects.toThrow("was revoked");
  await session.close();
});

test("PCX_TOKEN needs no --caller, and gives nobody else's rights; no program runs as a person", async () => {
  const remote = place({ PCX_URL: shared.pcx.admin, PCX_TOKEN: TOKEN });
  const script = 'curl -s $PCX_GATEWAY/c/api/user; echo "[$PCX_TOKEN]"';
  expect(await runPcx(["exec", "--", "sh", "-c", script], remote)).toMatchObject({ code: 0, stdout: "ok[]\n" });
  expect(await runPcx(["exec", "--caller", "coder", "true"], remote)).toMatchObject(failure("only an admin"));
  expect(await runPcx(["exec", "--env", "PCX_TOKEN", "true"], remote)).toMatchObject(failure("leave it out"));
  expect(await exec("true", place(), "--caller", "ada").exited).toMatchObject(failure("who is a person"));
  expect(await runPcx(["exec", "true"], place())).toMatchObject(failure("give --caller"));
  expect(await execTokens()).toEqual([]);
});

test("with PCX_TOKEN too, the relay holds a short-lived token, which only its parent renews and which ends with that", async () => {
  const { owner, admin } = shared.pcx;
  const parent = await owner.tokens.create({ caller: "ci" });
  const session = await Session.open(async () => ({ url: admin, token: parent.token }), {});
  const [run] = await execTokens();
  expect(run).toMatchObject({ caller: "ci", parent: parent.id, expiresAt: expect.any(String) });
  const { pass } = await session.current(false);
  const [asParent, asRun, asSibling] = [parent.token, pass, TOKEN].map((token) => clientOf(shared.pcx, token).exec);
  const life = { expiresIn: "1h" };

  await asParent.renewToken(run.id, life);
  for (const other of [asRun, asSibling]) {
    await expect(other.renewToken(run.id, life)).rejects.toThrow(/no run|cannot/);
    await expect(other.deleteToken(run.id)).rejects.toThrow(/no run|cannot/);
  }
  await expect(asRun.createToken({ caller: "ci", ...life })).rejects.toThrow("a run's token cannot");
  await expect(asParent.createToken({ caller: "coder", ...life })).rejects.toThrow("only an admin");
  await expect(owner.exec.createToken({ caller: "ada", ...life })).rejects.toThrow("who is a person");

  const status = async (path: string, token = pass) =>
    (await shared.pcx.ask(path, { headers: { authorization: `Bearer ${token}` } })).status;
  await expect.poll(() => status("/c/api/user")).toBe(200);
  await status("/c/the-parents", parent.token);
  await status("/c/unused/models");
  await expect.poll(() => session.refusals(1)).toMatchObject({ items: [{ connection: "unused" }], more: false });
  // One that the relay saw and the log lacks is waited for, and then owned up to.
  expect((await session.refusals(2)).more).toBe(true);

  writeFileSync(join(shared.data, "deny.txt"), `token ${parent.id}\n`);
  await expect.poll(() => status("/c/api/user")).toBe(403);
  await expect.poll(() => asRun.profile().catch(String)).toContain(`token ${parent.id} is in the deny file`);
  writeFileSync(join(shared.data, "deny.txt"), "");
  await expect.poll(() => status("/c/api/user")).toBe(200);

  await owner.tokens.revoke(parent.id);
  await expect.poll(() => status("/c/api/user")).toBe(401);
  expect(await execTokens()).toMatchObject([{ status: "revoked" }]);
  await expect(session.close()).rejects.toThrow("no valid pcx token");
  await owner.exec.deleteToken(run.id);
});

test("a remote gateway is known by its certificate, or checked by its name", async () => {
  const folder = scratchFolder();
  const { ca, cert, key } = makeCertificate(["localhost"]);
  writeFiles(folder, { ca, cert, key });
  const tls = { cert: "cert", key: "key" };
  const config = { tls: { gateway: tls, admin: tls }, connections: { api: shared.upstream.connection } };
  const { admin, gateway } = await startPcx(config, { folder });
  const named = (url: string) => url.replace("127.0.0.1", "localhost");
  const remote = place({ PCX_URL: named(admin), PCX_TOKEN: TOKEN, NODE_EXTRA_CA_CERTS: join(folder, "ca") });
  const run = (...flags: string[]) =>
    runPcx(["exec", ...flags, "--", "sh", "-c", "curl -s $PCX_GATEWAY/c/api/"], remote);
  expect(await run()).toMatchObject({ code: 0, stdout: "ok" });
  expect(await run("--gateway", named(gateway))).toMatchObject({ code: 0, stdout: "ok" });
  expect(await run("--gateway", gateway)).toMatchObject(failure("reaches no gateway"));
});

test("it has its streams and its exit status, and leaves no child behind", async () => {
  const options = { ...place(), input: "in" };
  const child = "setsid flock held sh -c 'touch ready; exec sleep 600' & until [ -e ready ]; do sleep 0.02; done";
  const script = `cat; echo out >/dev/stdout; echo err >/dev/stderr; ${child}; exit 7`;
  expect(await exec(script, options).exited).toEqual({ code: 7, stdout: "inout\n", stderr: "err\n" });
  execFileSync("flock", ["--nonblock", "held", "true"], { cwd: options.cwd });
  expect((await exec("kill -KILL $$").exited).code).toBe(137);
  expect(await runPcx([...argsOf(), "no-such-program"], place())).toMatchObject({ code: 127 });

  // A redirected file is given as a pipe, so it cannot be opened again for writing.
  const input = join(scratchFolder(), "input");
  writeFileSync(input, "kept\n");
  const line = `"$@" sh -c 'echo lost >/proc/self/fd/0; head -n1; yes' <${input} | head -n2`;
  const piped = await launch("sh", ["-c", line, "sh", process.execPath, PCX, ...argsOf()], place()).exited;
  expect([piped.stdout, readFileSync(input, "utf8")]).toEqual(["kept\ny\n", "kept\n"]);
  expect(await execTokens()).toEqual([]);
});

test("it loses nothing that it writes faster than it is read", async () => {
  // `dd` reads a byte at a time.
  const line = `"$@" sh -c 'head -c 200000 /dev/zero; head -c 200000 /dev/zero >&2' 2>&1 | dd bs=1 status=none | wc -c`;
  const piped = await launch("sh", ["-c", line, "sh", process.execPath, PCX, ...argsOf()], place()).exited;
  expect(piped.stdout).toBe("400000\n");
});

test("signals reach it, and it dies with pcx exec", async () => {
  const trapping = exec("trap 'exit 3' TERM; echo ready; while :; do sleep 0.05; done");
  const interrupted = exec("echo ready; exec sleep 600");
  const options = place();
  const orphaned = exec("flock held sh -c 'echo ready; sleep 600'", options);
  for (const { stdout } of [trapping, interrupted, orphaned]) await expect.poll(stdout).toContain("ready");
  expect((await trapping.stop("SIGTERM")).code).toBe(3);
  await interrupted.stop("SIGINT");
  expect(interrupted.child.signalCode).toBe("SIGINT");
  await orphaned.stop("SIGKILL");
  execFileSync("flock", ["--timeout", "10", "held", "true"], options);
  for (const { id } of await execTokens()) await shared.pcx.owner.exec.deleteToken(id);
});

test("a program in the user's home runs with what lies beside it, and the rest of that home is not seen", async () => {
  const options = place();
  const tool = join(options.env.HOME, ".tool");
  writeFiles(tool, { "bin/hello": `#!/bin/sh\ncat ${tool}/lib/text ${tool}/token`, "lib/text": "hello", token: KEY });
  chmodSync(join(tool, "bin/hello"), 0o755);
  options.env.PATH += `:${tool}/bin`;
  for (const cwd of [options.cwd, options.env.HOME])
    expect(await runPcx([...argsOf(), "hello"], { ...options, cwd })).toMatchObject({ code: 1, stdout: "hello" });
});

test("root can write in another user's folder", async () => {
  needs("root");
  const options = place();
  chownSync(options.cwd, 64123, 64123);
  expect((await exec("touch new; grep CapEff /proc/self/status", options).exited).stdout).toMatch(/\t0+2\n/);
  expect(existsSync(join(options.cwd, "new"))).toBe(true);
});

test("where user namespaces are off, nothing runs, and both it and the doctor say what to do", async () => {
  needs("user namespaces");
  // The limit is that of the test's own namespace.
  const off = 'echo 0 >/proc/sys/user/max_user_namespaces && exec "$@"';
  const options = {
    ...place(),
    via: ["unshare", "--map-user=1000", "--map-group=1000", "--keep-caps", "sh", "-c", off, "sh"],
  };
  expect(await exec("touch ran", options).exited).toMatchObject(failure("Allow user namespaces"));
  expect(existsSync(join(options.cwd, "ran"))).toBe(false);

  const dns = await startDns({});
  writeFiles(options.cwd, { "pcx.yaml": `dns: { servers: ["${dns.address}"] }` });
  expect((await runPcx(["doctor"], options)).stdout).toMatch(/^note +pcx exec .*Allow user namespaces/m);
  expect((await runPcx(["doctor"], { ...options, via: [] })).stdout).toMatch(/^ok +pcx exec /m);
});

describe("in a terminal", () => {
  /** An interactive shell on a pseudo-terminal, in which `run` stands for `pcx exec … sh -c`. */
  async function openTerminal() {
    needs("script", "perl");
    const { cwd, env } = place({ TERM: "dumb", PS1: "prompt> ", SHELL: "/bin/sh" });
    writeFiles(cwd, { run: `#!/bin/sh\nexec ${[process.execPath, PCX, ...argsOf()].join(" ")} sh -c "$1"` });
    chmodSync(join(cwd, "run"), 0o755);
    const child = spawn("script", ["-qfc", "exec sh -i", "/dev/null"], { cwd, env });
    atEnd(() => child.kill("SIGKILL"));
    let screen = "";
    child.stdout.on("data", (text) => (screen += text));
    async function type(keys: string, expected: RegExp): Promise<string> {
      screen = "";
      child.stdin.write(keys);
      await expect.poll(() => screen).toMatch(expected);
      return screen;
    }
    const [device] = /\/dev\/pts\/\d+/.exec(await type("stty rows 31 cols 97; tty\n", /pts\/\d+.*prompt> /s));
    const stty = (...args: string[]) => execFileSync("stty", ["-F", device, ...args], { encoding: "utf8" });
    return { type, stty };
  }

  test("it has the size, the keys, Ctrl-Z and Ctrl-C, and cannot type into the user's shell", async () => {
    const { type, stty } = await openTerminal();
    const modes = stty("-g");
    await type(`./run 'stty size; while read line; do echo "got $line at $(stty size)"; done'\n`, /31 97/);
    stty("rows", "40");
    await expect.poll(() => type("one\r", /got one at \d+ \d+/)).toContain("40 97");

    await type("\x1a", /Stopped.*prompt> /s);
    expect(stty("-g")).toBe(modes);
    await type("echo $((6 * 7))\n", /42.*prompt> /s);
    await type("fg\n", /run/);
    await expect.poll(() => stty("-a")).toContain("-isig");
    await type("two\r", /got two/);
    await type("\x03", /prompt> /);
    await type("echo status $?\n", /status 130/);
    expect(stty("-g")).toBe(modes);

    // 0x5412 is TIOCSTI.
    await type(
      `./run 'perl -e "\\$key = q(x); ioctl(STDIN, 0x5412, \\$key) or die \\$!"'\n`,
      /not permitted.*prompt> /s,
    );
    await type("echo piped | ./run 'tr a-z A-Z; test -t 1 && echo on-$((1 + 1))'\n", /PIPED\r\non-2\r\nprompt> /);
    // A paste far longer than the terminal's buffers, which the program echoes meanwhile.
    await type("./run 'echo paste-$((1 + 1)); wc -l'\n", /paste-2/);
    await type(`${"0123456789\r".repeat(20_000)}\x04`, /20000\r\nprompt> /);
    await type("./run 'seq 30000'; echo end-$?\n", /\n29999\r\n30000\r\nend-0/);
  });
});
