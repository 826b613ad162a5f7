import { execFileSync } from "node:child_process";
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { chownSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { beforeEach, describe, expect, test } from "vitest";
import { dnsFinding } from "../cli/doctor.ts";
import { startDns } from "../testkit/dns.ts";
import { until } from "../testkit/gateway.ts";
import { testInNamespace } from "../testkit/namespaces.ts";
import { needs } from "../testkit/needs.ts";
import { jsonLines, launch, type Pcx, runPcx, startPcx, writeConfig } from "../testkit/pcx.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { startUpstream } from "../testkit/upstream.ts";

const [GATEWAY, NODE, SANDBOX, BYSTANDER] = [61_001, 61_002, 61_003, 61_004];
const FIREWALL = { users: { gateway: GATEWAY, node: NODE, sandbox: SANDBOX }, record: "record.json" };

// Each is an IPv4 and an IPv6 address, inside the test's own namespaces.
const OWN = ["93.184.215.1", "2606:2800:21f::1"];
const PUBLIC = ["93.184.215.14", "2606:2800:21f::14"];
const DECOY = ["93.184.215.15", "2606:2800:21f::15"];
const INSIDE = ["10.9.0.2", "fd00:9::2"];
const GRANTED = ["10.20.0.2", "fd00:20::2"];
const [PORT, OTHER_PORT] = [8080, 8081];

const run = (program: string, ...args: string[]) =>
  execFileSync(program, args, { encoding: "utf8", env: { PATH: `${process.env.PATH}:/usr/sbin:/sbin` } });
const urlOf = (host: string) => `http://${host.includes(":") ? `[${host}]` : host}:${PORT}`;

/** A second namespace at the end of a cable. Returns the addresses at which it has been connected to. */
async function startOtherMachine(addresses: string[]) {
  const server = `for (const port of [${PORT}, ${OTHER_PORT}]) http
    .createServer((_, reply) => reply.setHeader("connection", "close").end("ok"))
    .on("connection", (socket) => console.log(socket.localAddress.replace("::ffff:", "")))
    .listen(port, "::", () => console.error(port))`;
  const far = launch("unshare", ["--net", process.execPath, "-e", server]);
  await until(() => far.stderr().includes(String(OTHER_PORT)));
  const pid = String(far.child.pid);
  const setUp = (device: string, own: string[]) =>
    [
      `ip link set ${device} up`,
      ...own.map((address) => `ip address add ${address} dev ${device} ${address.includes(":") ? "nodad" : ""}`),
      ...["-4", "-6"].map((family) => `ip ${family} route add default dev ${device}`),
    ].join("\n");
  run("ip", "link", "add", "near", "type", "veth", "peer", "name", "far", "netns", pid);
  run("nsenter", "--target", pid, "--net", "sh", "-ec", setUp("far", addresses));
  run("sh", "-ec", setUp("near", OWN));
  return () => far.stdout().split("\n");
}

/** The kernel judges a socket by the user that made it. */
async function asUser<T>(uid: number, work: () => Promise<T>) {
  process.seteuid(uid);
  return work().finally(() => process.seteuid(0));
}

async function reachedBy(uid: number, hosts: string[], port = PORT) {
  const reached = [];
  for (const host of hosts) {
    const socket = await asUser(uid, async () => {
      const dialled = connect({ host, port });
      await once(dialled, "connect").catch((error) => expect(error.code).toBe("ECONNREFUSED"));
      return dialled;
    });
    if (!socket.destroyed) reached.push(host);
    socket.destroy();
  }
  return reached;
}

function sendsDatagram(uid: number, address: string) {
  const [host, port] = address.split(":");
  const socket = createSocket("udp4");
  // A DNS header with no question.
  const send = () => new Promise((done) => socket.send(Buffer.alloc(12), Number(port), host, (error) => done(!error)));
  return asUser(uid, send).finally(() => socket.close());
}

/** It keeps the one capability that lets it read a checkout below root's home. */
function startPcxAsGateway(config: object, folder = scratchFolder(), env = {}) {
  chownSync(folder, GATEWAY, GATEWAY);
  const user = [`--reuid=${GATEWAY}`, `--regid=${GATEWAY}`, "--clear-groups", "--securebits=+no_setuid_fixup"];
  const via = ["setpriv", ...user, "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"];
  return startPcx(config, { folder, env, via });
}

/** Bypasses the guard from outside the product: it checks a public decoy, and the socket then goes inside. */
function guardBypass(folder: string) {
  const swaps = JSON.stringify(Object.fromEntries(DECOY.map((decoy, index) => [decoy, INSIDE[index]])));
  writeFileSync(
    join(folder, "bypass.cjs"),
    `const { prototype } = require("node:net").Socket;
     const { connect } = prototype;
     prototype.connect = function (...args) {
       const [options] = args.flat();
       options.host = ${swaps}[options.host] ?? options.host;
       return connect.apply(this, args);
     };`,
  );
  return { NODE_OPTIONS: `--require=${join(folder, "bypass.cjs")}` };
}

const statuses = (pcx: Pcx, ...names: string[]) =>
  Promise.all(names.map(async (name) => (await pcx.ask(`/c/${name}/`)).status));

describe("in the kernel", () => {
  // Only root can act as several users.
  beforeEach(() => needs("root", "nft"));

  testInNamespace("with the guard bypassed, the firewall alone keeps each user from the inside", [], async () => {
    const connectedTo = await startOtherMachine([...PUBLIC, ...INSIDE, ...GRANTED]);
    await startUpstream(undefined, { host: "::", port: PORT });
    const dns = await startDns({ "v4.test": [PUBLIC[0]], "v6.test": [PUBLIC[1]] });
    const folder = scratchFolder();
    const config = {
      listen: "127.0.0.1:7400",
      dns: { servers: [dns.address] },
      firewall: { ...FIREWALL, reach: { node: [`10.9.0.0/24:${OTHER_PORT}`, `[fd00:9::2]:${OTHER_PORT}`] } },
      connections: {
        inside4: { url: urlOf(DECOY[0]) },
        inside6: { url: urlOf(DECOY[1]) },
        public4: { url: urlOf("v4.test") },
        public6: { url: urlOf("v6.test") },
        granted4: { url: urlOf(GRANTED[0]), private: ["10.20.0.0/16"] },
        granted6: { url: urlOf(GRANTED[1]), private: ["fd00:20::/64"] },
      },
    };
    const pcx = await startPcxAsGateway(config, folder, guardBypass(folder));
    const seenInside = () => connectedTo().filter((address) => INSIDE.includes(address));
    const thisMachine = [...OWN, "127.0.0.1", "::1", "::ffff:127.0.0.1"];
    const everywhere = [...PUBLIC, ...GRANTED, ...INSIDE, ...thisMachine];

    expect(await statuses(pcx, "inside4", "inside6")).toEqual([200, 200]);
    expect(await reachedBy(SANDBOX, everywhere)).toEqual(everywhere);
    await expect.poll(seenInside).toHaveLength(4);

    expect(await pcx.cli(["firewall", "apply"])).toMatchObject({ code: 0 });

    expect(await statuses(pcx, "inside4", "inside6")).toEqual([502, 502]);
    expect(await statuses(pcx, "public4", "public6", "granted4", "granted6")).toEqual([200, 200, 200, 200]);
    expect(await reachedBy(GATEWAY, everywhere)).toEqual([...PUBLIC, ...GRANTED]);
    expect(await reachedBy(SANDBOX, everywhere)).toEqual(PUBLIC);
    expect(await reachedBy(NODE, everywhere)).toEqual(PUBLIC);
    expect(await reachedBy(GATEWAY, INSIDE, OTHER_PORT)).toEqual([]);
    expect(seenInside()).toHaveLength(4);

    expect(await reachedBy(BYSTANDER, everywhere)).toEqual(everywhere);
    expect(await reachedBy(NODE, INSIDE, OTHER_PORT)).toEqual(INSIDE);
    expect(await reachedBy(NODE, ["127.0.0.1"], 7400)).toHaveLength(1);
    expect(await reachedBy(SANDBOX, ["127.0.0.1"], 7400)).toHaveLength(0);
    expect(await sendsDatagram(GATEWAY, dns.address)).toBe(true);
    expect(await sendsDatagram(SANDBOX, dns.address)).toBe(false);

    pcx.edit({ ...config, denyRanges: [PUBLIC[0], GRANTED[1]] });
    expect(await pcx.cli(["firewall", "apply"])).toMatchObject({ code: 0 });
    expect(await reachedBy(GATEWAY, everywhere)).toEqual([PUBLIC[1], GRANTED[0]]);
    expect(await reachedBy(SANDBOX, everywhere)).toEqual([PUBLIC[1]]);
    expect(await reachedBy(BYSTANDER, PUBLIC)).toEqual(PUBLIC);
  });

  testInNamespace(
    "a gateway with no privilege reports rules that are missing or out of date, and drops",
    [],
    async () => {
      const dns = await startDns({ "example.com": [PUBLIC[0]], "example.org": [PUBLIC[0]] });
      const upstream = await startUpstream();
      const config = { dns: { servers: [dns.address] }, firewall: FIREWALL };
      const pcx = await startPcxAsGateway(config);
      const report = async () => (await pcx.owner.status()).processes[0];
      const status = async () => (await report()).firewall;
      const firewall = async (command: string) => {
        const { code, stdout } = await pcx.cli(["firewall", command, "--json"]);
        return { code, ...jsonLines(stdout)[0] };
      };
      run("nft", "add table inet theirs");

      await expect.poll(status).toMatchObject({ status: "missing" });
      expect((await pcx.cli(["status"])).stdout).toMatch(
        /FIREWALL\n.* missing\n.*rules are missing; run `pcx firewall/,
      );

      writeFileSync(join(pcx.folder, "pcx.nft"), (await pcx.cli(["firewall", "print"])).stdout);
      run("nft", "--file", join(pcx.folder, "pcx.nft"));
      await expect.poll(status).toMatchObject({ status: "unverified" });
      const verified = await firewall("verify");
      expect(verified).toMatchObject({ code: 0, status: "current" });
      expect(verified.trials.map(({ refused }) => refused)).toEqual(Array(6).fill(true));
      await expect.poll(report).toMatchObject({ firewall: { status: "current" }, warnings: [] });

      await pcx.owner.connections.create({ name: "late", ...upstream.connection });
      await expect.poll(status).toMatchObject({ status: "outdated", detail: expect.stringContaining("127.0.0.1/32") });
      expect(await statuses(pcx, "late")).toEqual([502]);
      pcx.edit({ ...config, firewall: { ...FIREWALL, private: ["127.0.0.0/28"] } });
      expect(await firewall("apply")).toMatchObject({ code: 0, status: "current" });
      await expect.poll(status).toMatchObject({ status: "current" });
      expect(await statuses(pcx, "late")).toEqual([200]);

      expect(await reachedBy(SANDBOX, ["127.0.0.1", "127.0.0.1"], upstream.port)).toEqual([]);
      run("nft", "insert rule inet pcx sandbox accept");
      const tampered = await firewall("verify");
      expect(tampered).toMatchObject({ code: 1, status: "outdated" });
      expect(tampered.detail).toMatch(/the sandbox user reached 127.0.0.76.*chain sandbox also has/);
      await expect.poll(status).toMatchObject({ status: "outdated", drops: { gateway: 0, sandbox: 2 } });
      const metrics = await (await fetch(`${pcx.metrics}/metrics`)).text();
      expect(metrics).toContain('pcx_firewall_dropped_packets{user="sandbox"} 2');
      expect(metrics).toContain('pcx_firewall_status{status="outdated"} 1');

      // The record still says that rules were loaded.
      run("nft", "flush table inet pcx");
      await expect.poll(status).toMatchObject({ status: "missing" });
      const doctor = await pcx.cli(["doctor"]);
      expect(doctor.stdout).toMatch(
        /ok +network namespaces .*\nFAILED +firewall +the firewall rules are missing.*\nok +dns/,
      );
      expect(doctor.code).toBe(1);

      expect(await firewall("remove")).toMatchObject({ code: 0 });
      expect(run("nft", "list tables")).toBe("table inet theirs\n");
    },
  );
});

test("print needs no secret and no user, and leaves closed what it cannot look up", async () => {
  const dns = await startDns({ "nats.corp.test": ["10.0.0.5"] });
  const folder = scratchFolder();
  const secret = "${NOT_SET_HERE}";
  writeConfig(folder, {
    dns: { servers: [dns.address] },
    nats: { servers: [`nats://gw:${secret}@nats.corp.test, tls://gw:${secret}@gone.test:4333`] },
    parentProxy: { url: "http://10.0.0.9:3128", user: "pcx", password: secret },
    connections: {
      billing: { url: "https://b.test", auth: { type: "bearer", token: secret }, private: ["10.20.0.0/16"] },
    },
    workspaces: { lab: { callers: { ci: { token: secret, private: ["10.30.0.0/16"] } } } },
    templates: { shop: { private: ["10.40.0.0/16"] } },
  });

  const { code, stdout, stderr } = await runPcx(["firewall", "print"], { cwd: folder });

  expect(code).toBe(0);
  expect(stdout).toContain('meta skuid "pcx-gateway" goto gateway');
  expect(stdout).toContain("meta skuid 65534 goto sandbox");
  expect(stdout).toContain("ip daddr { 10.0.0.5 } tcp dport 4222 accept");
  expect(stdout).toContain("ip daddr { 10.0.0.9 } tcp dport 3128 accept");
  expect(stdout).toContain("ip daddr { 10.20.0.0/16, 10.30.0.0/16, 10.40.0.0/16 } accept");
  expect(stdout).not.toMatch(/dport (4333|7401)/);
  expect(stderr).toContain("the NATS server at gone.test:4333 stays closed");
});

test("doctor explains a VPN that answers every name with a reserved address", async () => {
  const dns = await startDns({ "example.com": ["198.18.0.5"], "example.org": ["198.18.0.6"] });
  const finding = () => dnsFinding({ servers: [dns.address], hostsFile: "/dev/null" });

  expect(await finding()).toMatchObject({
    ok: false,
    detail: expect.stringMatching(/198\.18\.0\.5.*VPN.*dns\.servers/),
  });
  dns.set("example.com", [PUBLIC[0]]);
  expect(await finding()).toMatchObject({ ok: true });
  dns.set("example.com", "fail");
  expect(await finding()).toMatchObject({ ok: false, optional: true, detail: expect.stringContaining("looked up") });
});
