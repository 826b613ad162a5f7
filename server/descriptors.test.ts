import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { Client } from "undici";
import { expect, onTestFinished, test } from "vitest";
import { sharedCertificate } from "../testkit/certificates.ts";
import { statusAt } from "../testkit/fleet.ts";
import { rawHead } from "../testkit/gateway.ts";
import { ask } from "../testkit/http.ts";
import { many } from "../testkit/limits.ts";
import { gatewayPidOf, startPcx, TOKEN } from "../testkit/pcx.ts";
import { tunnelTo } from "../testkit/tunnels.ts";
import { LOOPBACK, startUpstream } from "../testkit/upstream.ts";

import { install, whenRunIs } from "../testkit/workflows.ts";

const via = ["prlimit", "--nofile=1024"];
const callers = { ci: { token: TOKEN, kind: "person", role: "admin", connections: ["*"] } };

async function openSockets(url: string, count: number, text = "") {
  const { hostname, port } = new URL(url);
  const sockets = [];
  while (sockets.length < count) {
    const some = many(Math.min(count, 100), () => connect(Number(port), hostname).on("error", () => {}));
    sockets.push(...some);
    await Promise.all(some.map((socket) => once(socket, "connect").then(() => socket.write(text))));
  }
  onTestFinished(() => sockets.forEach((socket) => void socket.destroy()));
  return sockets;
}

/** Asks as the owner, on a socket that is opened now, and so needs no descriptor later. */
async function overOneSocket({ admin, folder }, path: string) {
  const client = new Client(admin);
  onTestFinished(() => client.destroy());
  const { token } = JSON.parse(readFileSync(join(folder, ".pcx/owner.json"), "utf8"));
  const headers = { authorization: `Bearer ${token}` };
  const send = async (path, json?) => {
    const post = json && { method: "POST", headers: { ...headers, "content-type": "application/json" } };
    return (await client.request({ method: "GET", path, headers, body: JSON.stringify(json), ...post })).body.text();
  };
  await send("/healthz");
  return (json?) => send(`/api/v1${path}`, json);
}

test("idle sockets on the admin and metrics ports give way, and requests past the limit are overloaded", async () => {
  const pcx = await startPcx({ callers }, { via });
  await install(pcx.owner, { name: "waits", steps: { wait: { signal: "go", expires: "1d" } } });
  const { id } = await pcx.owner.runs.start("waits");
  const halfSent = "POST /hooks/default/x HTTP/1.1\r\nHost: pcx\r\nContent-Length: 2\r\n\r\n{";
  const [[oldest], [scraper]] = [await openSockets(pcx.admin, 1100), await openSockets(pcx.metrics, 1100)];
  const unfinished = await openSockets(pcx.admin, 600, halfSent);
  expect((await pcx.owner.status()).processes).toMatchObject([{ ready: true }]);
  expect(await statusAt(pcx.metrics, "/metrics")).toBe(200);
  await expect.poll(() => [oldest.destroyed, scraper.destroyed]).toEqual([true, true]);
  expect(readdirSync(`/proc/${pcx.child.pid}/fd`).length).toBeLessThan(700);

  const headers = { authorization: `Bearer ${TOKEN}` };
  const answers = [];
  const waiting = many(470, () =>
    ask(pcx.admin, `/api/v1/runs/${id}?wait=50s`, { headers }).then((answer) => answers.push(answer)),
  );
  await expect.poll(() => answers).toHaveLength(10);
  for (const { status, text } of answers) expect([status, text]).toEqual([503, expect.stringContaining("ulimit -n")]);
  expect(await statusAt(pcx.admin, "/readyz")).toBe(200);
  // A stop would wait for these, and ends the polls.
  for (const socket of unfinished) socket.destroy();
  await Promise.all([pcx.stop(), ...waiting]);
  expect(answers.filter(({ status }) => status === 200)).toHaveLength(460);
});

test("with no descriptor free, pcx stays up, and then takes in what changed meanwhile", async () => {
  const api = (await startUpstream()).connection;
  const pcx = await startPcx({ connections: { api }, callers, modules: { board: {} } }, { via });
  await pcx.owner.tools.call("board.list");
  const pids = [pcx.child.pid, gatewayPidOf(pcx)];
  const allow = (count) => pids.map((pid) => execFileSync("prlimit", [`--pid=${pid}`, `--nofile=${count}:`]));
  const [report, listWorkflows] = [await overOneSocket(pcx, "/status"), await overOneSocket(pcx, "/workflows")];
  const getCa = await overOneSocket(pcx, "/ca");

  allow(3);
  pcx.edit({ connections: { api, added: api }, callers, modules: { board: {} } });
  writeFileSync(join(pcx.folder, ".pcx/deny.txt"), "caller nobody\n");
  // The code of workflows and of certificates is loaded on first use.
  const [listing, ca] = [listWorkflows(), getCa()];
  await expect.poll(report).toContain("cannot read its deny file");
  await expect.poll(report).toContain("the firewall rules cannot be checked");

  allow(1024);
  expect(JSON.parse(await listing)).toEqual({ items: [] });
  expect(await ca).toContain("BEGIN CERTIFICATE");
  await expect.poll(() => statusAt(pcx.gateway, "/c/added/")).toBe(200);
  await expect.poll(report).toContain('"ready":true,"warnings":[]');
  await pcx.owner.tools.call("board.list");
  expect(gatewayPidOf(pcx)).toBe(pids[1]);
});

test("with no descriptor free, a gateway refuses its first tunnel and signed request, and serves them later", async () => {
  const certificate = sharedCertificate(["127.0.0.1"]);
  const { url } = await startUpstream(undefined, { tls: certificate });
  const auth = { type: "aws", accessKeyId: "AKID", secretAccessKey: "real", region: "eu-west-1", service: "s3" };
  const api = { url, private: LOOPBACK, tls: { ca: certificate.ca }, auth };
  const pcx = await startPcx(
    { connections: { api }, callers: { ci: { token: TOKEN, connections: ["api"] } } },
    { via },
  );
  const pid = gatewayPidOf(pcx);
  const allow = (count) => execFileSync("prlimit", [`--pid=${pid}`, `--nofile=${count}:`]);
  const [over, other] = await openSockets(pcx.gateway, 2, rawHead("GET /healthz"));
  await Promise.all([once(over, "data"), once(other, "data")]);
  const tunnel = (over?) =>
    tunnelTo(pcx.gateway, new URL(url).host, { token: TOKEN, over, tls: { rejectUnauthorized: false } });

  allow(3);
  await expect(tunnel(over)).rejects.toThrow("the CONNECT got 503");
  other.write(rawHead("GET /c/api/"));
  expect(String(await once(other, "data"))).toMatch(/^HTTP\/1.1 503 .*too few file descriptors/s);
  allow(1024);
  expect((await (await tunnel()).ask("/")).status).toBe(200);
  expect((await pcx.ask("/c/api/")).status).toBe(200);
  expect(gatewayPidOf(pcx)).toBe(pid);
});

test("with no descriptor free, a step's expression waits, and the host stays up", async () => {
  const pcx = await startPcx({ callers }, { via });
  const allow = (count) => execFileSync("prlimit", [`--pid=${pcx.child.pid}`, `--nofile=${count}:`]);
  const steps = { wait: { signal: "go" }, parts: { needs: ["wait"], value: "${{ 'a,b'.split(',') }}" } };
  await install(pcx.owner, { name: "splits", steps });
  const { id } = await pcx.owner.runs.start("splits");
  await whenRunIs(pcx.owner, id, "waiting");
  const [signal, read] = [await overOneSocket(pcx, `/runs/${id}/signals`), await overOneSocket(pcx, `/runs/${id}`)];

  allow(3);
  await signal({ signal: "go" });
  await expect.poll(async () => JSON.parse(await read()).steps.wait.status).toBe("succeeded");
  expect(JSON.parse(await read()).steps.parts.status).toBe("pending");
  allow(1024);
  expect(await pcx.owner.runs.wait(id)).toMatchObject({
    status: "succeeded",
    steps: { parts: { output: ["a", "b"] } },
  });
});
