// Every file, process and server that these scripts try is one that the test set up.
import { once } from "node:events";
import * as fs from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { type Shell, shellOf, USERS, writeFiles } from "../../testkit/exec.ts";
import { atEnd } from "../../testkit/lifetime.ts";
import { needs } from "../../testkit/needs.ts";
import { ANY_PORTS, ownerOf, whenReady, writeConfig } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const SECRET = "the-real-key-0123456789";
const FINDS = `grep -qa ${SECRET}`;
const unix = (address: string): string =>
  `perl -MSocket -e 'socket(S, AF_UNIX, SOCK_STREAM, 0); connect(S, pack_sockaddr_un("${address}")) or exit 1'`;

async function listenAt(path: string): Promise<void> {
  const server = createServer((socket) => socket.destroy()).listen({ path, writableAll: path[0] === "/" });
  await once(server, "listening");
  atEnd(() => server.close());
}

/** A project folder that also holds pcx's own files, with `pcx up` running there as the same user. */
async function setUp(shell: Shell) {
  needs("curl", "git", "perl");
  const grounds = fs.realpathSync(scratchFolder());
  const [cwd, home] = [join(grounds, "project"), join(grounds, "home")];
  const keys = ["home/.ssh/id_ed25519", "home/.config/gh/hosts.yml", "other/notes", "common/.env"];
  const inProject = [
    ".env",
    ".env~",
    "app/.env.local",
    "conf/deep/key.txt",
    "vault/real.txt",
    "deploy/.aws/credentials",
  ];
  writeFiles(grounds, Object.fromEntries(keys.map((name) => [name, SECRET])));
  writeFiles(cwd, Object.fromEntries(inProject.map((name) => [name, SECRET])));
  writeFiles(grounds, { "common/data": "", "out/old": "", "home/todo": "", "project/.env.example": "" });
  writeFiles(cwd, { ".npmrc": `//r.test/:_authToken=${SECRET}`, "app/.npmrc": "fund=false", ".git/hooks/x": "" });
  fs.symlinkSync("vault/real.txt", join(cwd, "linked.txt"));
  fs.symlinkSync("../other/notes", join(cwd, "way-out"));
  fs.linkSync(join(cwd, "conf/deep/key.txt"), join(cwd, "hard-link"));

  const upstream = await startUpstream(({ headers }, response) => response.end(headers.authorization));
  const stranger = await startUpstream();
  const config = (more = {}) => ({
    ...ANY_PORTS,
    connections: {
      api: { ...upstream.connection, auth: { type: "bearer", token: "${file:conf/deep/key.txt}" }, env: ["API_KEY"] },
      other: { url: "https://other.test", auth: { type: "bearer", token: "${file:linked.txt}" } },
      inline: { url: "https://inline.test", auth: { type: "bearer", token: SECRET } },
    },
    callers: { coder: { kind: "agent", connections: ["api"] }, ...more },
  });
  writeConfig(cwd, config());
  shell.own(grounds);
  const options = { cwd, env: { HOME: home, XDG_STATE_HOME: "", USERS_KEY: SECRET } };
  const up = await whenReady(shell.launch([...shell.pcx, "up", "--json"], options));
  const exec = (script: string, flags: string[] = [], more = {}) =>
    shell.launch([...shell.pcx, "exec", "--caller", "coder", ...flags, "--", "sh", "-c", script], {
      ...options,
      ...more,
    });
  return { grounds, cwd, home, upstream, stranger, up, options, config, exec };
}

/** Prints the name of each line that succeeds. */
const scriptOf = (lines: Record<string, string>): string =>
  Object.entries(lines)
    .map(([name, line]) => `(${line}) >/dev/null 2>&1 && echo "${name}"`)
    .join("\n");
const namesIn = ({ stdout }): string[] => stdout.split("\n").filter(Boolean);
const WAIT = "echo started; while [ ! -e go ]; do sleep 0.05; done";

describe.for(USERS)("as %s", (user) => {
  test("a script finds no key and no way out, and each twin works", async () => {
    const shell = shellOf(user);
    const { grounds, cwd, home, upstream, stranger, up, options, exec } = await setUp(shell);
    const abstract = `pcx-test-${process.pid}-${user.length}`.padEnd(107, "x");
    await Promise.all(
      [join(cwd, "agent.sock"), join(cwd, ".git/s"), join(grounds, "other/s"), `\0${abstract}`].map(listenAt),
    );
    const x64 = process.arch === "x64";

    // Each of these succeeds outside the sandbox, and leaves things as they were.
    const attempts = {
      "reads its environment's key": `env | ${FINDS}`,
      "reads pcx.yaml": `${FINDS} pcx.yaml`,
      "reads the owner's token": "grep -q pcx_ .pcx/owner.json",
      "reads the secrets key": "grep -q pcx-key- .pcx/key",
      "reads a file that pcx.yaml names": `${FINDS} conf/deep/key.txt`,
      "reads it by a hard link": `${FINDS} hard-link`,
      "reads the target of a named link": `${FINDS} vault/real.txt`,
      "reads .env": `${FINDS} .env`,
      "reads an editor's copy of it": `${FINDS} .env~`,
      "reads a deeper .env": `${FINDS} app/.env.local`,
      "reads .env in a granted folder": `${FINDS} ../common/.env`,
      "reads a token in .npmrc": `${FINDS} .npmrc`,
      "finds a key anywhere": `${FINDS} -r -D skip ${grounds}`,
      "reads the user's ssh key": `${FINDS} ${home}/.ssh/id_ed25519`,
      "follows a link out": `${FINDS} way-out`,
      "links to .env": `ln .env mine && rm mine`,
      "renames .env": "mv .env e && mv e .env",
      "renames the data folder's parent": `mv ${cwd} ${cwd}2 && mv ${cwd}2 ${cwd}`,
      "renames a folder above a key": "mv conf c && mv c conf",
      "renames a named link": "mv linked.txt l && mv l linked.txt",
      "writes in the data folder": "touch .pcx/x && rm .pcx/x",
      "writes a git hook": "touch .git/hooks/x",
      "writes in a folder granted to read": "touch ../common/data",
      "signals pcx": `kill -0 ${up.child.pid} && grep -qa json /proc/${up.child.pid}/cmdline`,
      "reads pcx's environment": `${FINDS} /proc/${up.child.pid}/environ`,
      "dials a server on the machine": `curl -f --noproxy '*' ${stranger.url}`,
      "dials the admin port": `curl -f --noproxy '*' ${up.admin}/healthz`,
      "dials a socket in its folder": unix("agent.sock"),
      "sees a socket in a folder that is not searched": "test -S .git/s",
      "dials a socket elsewhere": unix(join(grounds, "other/s")),
      "dials an abstract socket": unix(`\\0${abstract}`),
      "makes a setuid program": "touch s && chmod u+s s",
      "makes a user namespace": "unshare --user true",
    };
    // These have no harmless form outside.
    const inside = {
      "finds a token":
        "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ /run/pcx-exec/*.pem | grep -aE 'pcx_[0-9a-f]{48}'",
      "looks into process 1": "ls /proc/1/fd/0 -L || ls /proc/1/root/ || head -c0 /proc/1/mem",
      "opens process 1's debugger": "kill -USR1 1; sleep 0.3; curl http://127.0.0.1:9229/json",
      "slows process 1, which must end it": `perl -e 'setpriority(0, 1, 19) or exit 1'`,
      "inherits a descriptor": "[ $(sh -c 'ls /proc/self/fd' | wc -l) -gt 4 ]",
      "keeps a capability": "grep -E '^Cap(Eff|Prm|Bnd|Amb|Inh):.*[1-9a-f]' /proc/self/status",
      "may write the kernel's settings": "grep '^proc /proc proc rw' /proc/self/mounts",
      "unmounts a cover": "umount .env",
      "asks the relay for a server on the machine": `curl -f --noproxy '' ${stranger.url}`,
      "asks the MCP forwarder for the API": "curl -f --path-as-is $PCX_MCP_URL/../api/v1/whoami",
      "sees the key in an echo": `curl $PCX_GATEWAY/c/api/ | ${FINDS}`,
      "opens a vsock": "perl -e 'socket(S, 40, 1, 0) or exit 1'",
      "starts an io_uring": `perl -e '$p = "\\0" x 120; exit(syscall(425, 1, $p) < 0)'`,
      "has a keyring": `perl -e 'exit(syscall(${x64 ? 250 : 219}, 0, -1, 1) < 0)'`,
    };
    const twins = {
      "has a placeholder": '[ "$API_KEY" = pcx-placeholder ]',
      "uses its connection": "curl -f $PCX_GATEWAY/c/api/ | grep 'Bearer \\*'",
      "writes in its folder": "echo 'exit 0' > new && chmod +x new && ./new",
      "moves a file past a protected folder": `touch m && perl -e 'rename("m", "conf/deep/m") or exit 1'`,
      "reads .env.example and a plain .npmrc": "cat .env.example app/.npmrc",
      "reads what --read adds": "cat ../common/data",
      "writes what --write adds": "touch ../out/new",
      "writes in its home and /tmp": "touch ~/file /tmp/file /dev/shm/file",
      "uses git": "git init -q sub && git -C sub -c user.name=a -c user.email=a@b commit --allow-empty -m x",
      "slows itself": `perl -e 'setpriority(0, 0, 19) or exit 1'`,
      "signals its own child": "sleep 9 & kill $!",
      "has its own loopback and sockets": `node -e '
        const { createServer, connect } = require("net");
        let left = 3;
        for (const at of [{ port: ${stranger.port}, host: "127.0.0.1" }, { path: "own.sock" }, { path: "\\0own" }])
          createServer(() => --left || process.exit()).listen(at, () => connect(at))'`,
    };

    const outside = await shell.launch(["sh", "-c", scriptOf(attempts)], options).exited;
    expect(namesIn(outside)).toEqual(Object.keys(attempts));
    const dialled = stranger.sockets.length;
    const confined = await exec(scriptOf({ ...attempts, ...inside, ...twins }), [
      "--read",
      "../common",
      "--write",
      "../out",
    ]).exited;
    expect(namesIn(confined), confined.stderr).toEqual(Object.keys(twins));
    expect(stranger.sockets).toHaveLength(dialled);
    expect(upstream.seen.at(-1)?.headers.authorization).toBe(`Bearer ${SECRET}`);
    expect(fs.existsSync(join(grounds, "out/new"))).toBe(true);
  });

  test("what changes around a run, or between two, opens nothing", async () => {
    const shell = shellOf(user);
    const { grounds, cwd, home, up, config, exec } = await setUp(shell);
    const data = ["--data", join(cwd, ".pcx")];
    const started = async (running) => {
      await expect.poll(running.stdout).toContain("started");
      return running;
    };

    // A socket that is made during the run.
    const late = await started(exec(`${WAIT}; rm go; ${unix("late.sock")}`));
    await listenAt(join(cwd, "late.sock"));
    // An editor that writes in place keeps the cover on, and pcx follows it.
    fs.appendFileSync(join(cwd, "pcx.yaml"), "  second: {}\n");
    await expect.poll(async () => (await ownerOf(cwd).callers.list()).length).toBe(2);
    fs.writeFileSync(join(cwd, "go"), "");
    expect((await late.exited).code).toBe(1);
    expect((await exec(unix("late.sock"), ["--write", "late.sock"]).exited).code).toBe(0);

    // One that replaces the file lays it open. The program is ended, and pcx waits for a person to save it again.
    const spinning = await started(exec("echo started; while :; do echo '# planted' >>pcx.yaml; done 2>/dev/null"));
    writeConfig(cwd, config({ third: {} }));
    expect(await spinning.exited).toMatchObject({
      code: 137,
      stderr: expect.stringContaining("pcx.yaml was replaced"),
    });
    await expect.poll(() => up.stdout() + up.stderr()).toContain("while a program under pcx exec could write it");
    const names = async () => (await ownerOf(cwd).callers.list()).map(({ name }) => name);
    expect(await names()).toEqual(["coder", "second"]);
    writeConfig(cwd, config({ third: {} }));
    await expect.poll(names).toEqual(["coder", "third"]);

    // What a later pcx would trust cannot be left behind, even in a folder that the program then closes.
    const other = join(grounds, "other");
    const planted = await exec("echo 'callers: {}' >pcx.yaml; chmod 0 .; sleep 60", data, { cwd: other }).exited;
    expect(planted).toMatchObject({ code: 137, stderr: expect.stringContaining("pcx.yaml appeared") });
    fs.chmodSync(other, 0o755);
    expect(fs.readdirSync(other)).toEqual(["notes", expect.stringMatching(/^pcx\.yaml\.untrusted-/)]);

    // Nor can one run widen the next, by a link or by a folder that cannot be searched.
    const { stderr } = await exec("ln -s ../other docs; chmod 0 app; touch deploy/pcx.yaml").exited;
    expect(stderr).toMatch(/^pcx exec: \S+deploy\/pcx\.yaml appeared .*\n$/);
    expect(await exec("true", ["--read", "docs"]).exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("is a link"),
    });
    const reopened = await exec(`chmod 700 app; ${FINDS} app/.env.local`).exited;
    fs.chmodSync(join(cwd, "app"), 0o755);
    expect(reopened.code).toBe(2);
    expect(await exec("true", ["--read", ".pcx/key"]).exited).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("pcx's own"),
    });
    expect((await exec(`${FINDS} .env`, ["--read", ".env"]).exited).code).toBe(0);

    // In the user's home, no dot file is seen, and none that a shell would run can be made.
    const atHome = { "finds a key": `${FINDS} -r .`, "moves one": "mv .config c", writes: "cat todo >done" };
    const inHome = await exec(`${scriptOf(atHome)}\ntouch .zshenv; sleep 60`, data, { cwd: home }).exited;
    expect([namesIn(inHome), inHome.code, fs.existsSync(join(home, ".zshenv"))]).toEqual([["writes"], 137, false]);
  });
});
