import { spawn } from "node:child_process";
import { once } from "node:events";
import net from "node:net";
import { text } from "node:stream/consumers";
import tls from "node:tls";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { sharedCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { createGuard } from "./guard.ts";
import { parseRange } from "./ranges.ts";

const granted = [parseRange("127.0.0.0/8")];

async function setUp(records = {}) {
  const dns = await startDns(records, { ttl: 0 });
  const guard = createGuard({ dns: { servers: [dns.address] } });
  onTestFinished(() => guard.close());
  const dial = async (host, port, options = {}) => {
    const socket = await guard.dial({ host, port, granted }, { timeoutMs: 20_000, ...options });
    onTestFinished(() => void socket.destroy());
    return socket;
  };
  return { dns, guard, dial };
}

async function listen(server, host = "127.0.0.1", port = 0) {
  const sockets = [];
  server.on("connection", (socket) => sockets.push(socket.on("error", () => {})));
  await once(server.listen(port, host), "listening");
  onTestFinished(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  return { port: server.address().port, sockets };
}

/** A stopped process with a full backlog: the kernel drops new SYNs until `resume`. */
async function startStalledListener(host) {
  const program = `const server = net.createServer((socket) => socket.on("error", () => {}))
    .listen({ host: "${host}", port: 0, backlog: 1 }, () => console.log(String(server.address().port)))`;
  const child = spawn(process.execPath, ["-e", program]);
  onTestFinished(() => void child.kill("SIGKILL"));
  const port = Number(await once(child.stdout, "data"));
  child.kill("SIGSTOP");
  for (let filler = 0; filler < 2; filler++) {
    const socket = net.connect(port, host).on("error", () => {});
    onTestFinished(() => void socket.destroy());
    await once(socket, "connect");
  }
  return { port, resume: () => child.kill("SIGCONT") };
}

test("loopback is refused in every spelling with no connection made, unless granted", async () => {
  const { guard, dial } = await setUp({ "shop.test": ["127.0.0.1"] });
  const { port, sockets } = await listen(net.createServer());
  const spellings = ["127.1", "2130706433", "0x7f.0.0.1", "[::ffff:7f00:1]", "shop.test"];
  for (const host of [...spellings, "LOCALHOST."]) {
    await expect(guard.dial({ host, port, granted: [] }, { timeoutMs: 20_000 })).rejects.toMatchObject({
      code: "denied",
      reason: "loopback",
      message: `denied: url ${host} resolves to 127.0.0.1, which is not reached from here (private, loopback, link-local or reserved)`,
    });
  }
  expect(sockets).toHaveLength(0);
  for (const host of spellings) expect((await dial(host, port)).remoteAddress).toBe("127.0.0.1");
});

test("a dial asks DNS once, and the next one follows the new answer", async () => {
  const { dns, dial } = await setUp({ "shop.test": ["127.0.0.2"] });
  const { port } = await listen(net.createServer(), "127.0.0.2");
  await listen(net.createServer(), "127.0.0.3", port);
  expect((await dial("shop.test", port)).remoteAddress).toBe("127.0.0.2");
  expect(dns.queries.map(({ type }) => type).sort()).toEqual(["A", "AAAA"]);
  dns.set("shop.test", ["127.0.0.3"]);
  expect((await dial("shop.test", port)).remoteAddress).toBe("127.0.0.3");
});

test("an address that refuses gives way to the next; if all do, the error names them", async () => {
  const { dial } = await setUp({ "shop.test": ["127.0.0.2", "127.0.0.3"], "down.test": ["127.0.0.2", "127.0.0.4"] });
  const { port } = await listen(net.createServer(), "127.0.0.3");
  expect((await dial("shop.test", port)).remoteAddress).toBe("127.0.0.3");
  await expect(dial("down.test", port)).rejects.toMatchObject({
    code: "connect_failed",
    message: expect.stringContaining("127.0.0.2: ECONNREFUSED, 127.0.0.4: ECONNREFUSED"),
  });
});

test("a silent address gives way to the next, and alone it times out", async () => {
  const { dial } = await setUp({ "shop.test": ["127.0.0.2", "127.0.0.3"] });
  const { port } = await startStalledListener("127.0.0.2");
  await listen(net.createServer(), "127.0.0.3", port);
  expect((await dial("shop.test", port)).remoteAddress).toBe("127.0.0.3");
  await expect(dial("127.0.0.2", port, { timeoutMs: 100 })).rejects.toMatchObject({
    code: "timeout",
    addresses: ["127.0.0.2"],
  });
});

test("a slow first address still wins after the second has failed", async () => {
  const { dial } = await setUp({ "shop.test": ["127.0.0.2", "127.0.0.3"] });
  const { port, resume } = await startStalledListener("127.0.0.2");
  const slow = dial("shop.test", port);
  await expect(dial("shop.test", port, { timeoutMs: 600 })).rejects.toMatchObject({ code: "timeout" });
  resume();
  expect((await slow).remoteAddress).toBe("127.0.0.2");
});

test("the deadline covers the lookup", async () => {
  const { dial } = await setUp({ "shop.test": "hang" });
  const { port } = await listen(net.createServer());
  await expect(dial("shop.test", port, { timeoutMs: 50 })).rejects.toThrow("looking up shop.test took more than 50 ms");
});

test("with allowHalfOpen, the socket still sends after the peer has finished", async () => {
  const { dial } = await setUp();
  const { port, sockets } = await listen(net.createServer({ allowHalfOpen: true }, (socket) => socket.end()));
  const socket = await dial("127.0.0.1", port, { allowHalfOpen: true });
  await once(socket.resume(), "end");
  await new Promise(setImmediate);
  socket.end("late");
  expect(await text(sockets[0])).toBe("late");
});

test.each([0, 65_536, Number.NaN])("port %d is an error", async (port) => {
  const { dial } = await setUp();
  await expect(dial("127.0.0.1", port)).rejects.toThrow("from 1 to 65535");
});

describe("TLS", () => {
  const certificate = sharedCertificate(["shop.test", "127.0.0.1"]);
  const trusting = (ca = certificate.ca) => ({ tls: { secureContext: tls.createSecureContext({ ca }) } });
  const records = { "shop.test": ["127.0.0.1"], "bank.test": ["127.0.0.1"] };
  const startServer = (host?) =>
    listen(
      tls.createServer({ ...certificate, ALPNProtocols: ["smtp"] }, (socket) =>
        socket.end(JSON.stringify({ sni: socket.servername, resumed: socket.isSessionReused() })),
      ),
      host,
    );
  const seenByServer = async (dialling) => JSON.parse(await text(await dialling));

  test("a name is sent as SNI and verified; an address is verified and not sent", async () => {
    const { dial } = await setUp(records);
    const { port } = await startServer();
    expect(await seenByServer(dial("SHOP.test.", port, trusting()))).toMatchObject({ sni: "shop.test" });
    expect(await seenByServer(dial("127.1", port, trusting()))).toMatchObject({ sni: false });
    const wrongName = { code: "tls_failed", reason: "ERR_TLS_CERT_ALTNAME_INVALID" };
    await expect(dial("bank.test", port, trusting())).rejects.toMatchObject(wrongName);
    const other = await startServer("127.0.0.2");
    await expect(dial("127.0.0.2", other.port, trusting())).rejects.toMatchObject(wrongName);
  });

  test("the protocol is negotiated", async () => {
    const { dial } = await setUp(records);
    const { port } = await startServer();
    const socket = await dial("shop.test", port, { tls: { ...trusting().tls, ALPNProtocols: ["smtp"] } });
    expect(socket.alpnProtocol).toBe("smtp");
  });

  test("an unknown authority is refused even with NODE_TLS_REJECT_UNAUTHORIZED=0", async () => {
    vi.stubEnv("NODE_TLS_REJECT_UNAUTHORIZED", "0");
    onTestFinished(() => void vi.unstubAllEnvs());
    const { dial } = await setUp(records);
    const { port } = await startServer();
    await expect(dial("shop.test", port, { tls: {} })).rejects.toMatchObject({
      code: "tls_failed",
      message: expect.stringContaining("tls.ca"),
    });
  });

  test("a session resumes, but never for another name or other trust", async () => {
    const { dial } = await setUp(records);
    const { port } = await startServer();
    const options = trusting();
    expect(await seenByServer(dial("shop.test", port, options))).toMatchObject({ resumed: false });
    for (let attempt = 0; attempt < 2; attempt++) {
      await expect(dial("bank.test", port, options)).rejects.toMatchObject({ code: "tls_failed" });
      await expect(dial("shop.test", port, { tls: {} })).rejects.toMatchObject({ code: "tls_failed" });
    }
    expect(await seenByServer(dial("shop.test", port, options))).toMatchObject({ resumed: true });
  });

  test.for([
    [8 * 1024 - 16, true],
    [8 * 1024, false],
  ])("8 MB of sessions are kept: after %i KB of others, a dial succeeds, resumed: %s", async ([kilobytes, resumed]) => {
    const { dial } = await setUp(records);
    const { port } = await startServer();
    const options = trusting();
    await seenByServer(dial("shop.test", port, options));
    const other = await dial("127.0.0.1", port, options);
    await text(other);
    other.emit("session", Buffer.alloc(kilobytes * 1024));
    expect(await seenByServer(dial("shop.test", port, options))).toEqual({ sni: "shop.test", resumed });
  });

  test.each([
    ["the deadline", { timeoutMs: 1000 }, () => {}, { code: "timeout", address: "127.0.0.1" }],
    ["the caller's signal", {}, ({ leaving }) => leaving.abort(new Error("left")), { message: "left" }],
    ["closing the guard", {}, ({ guard }) => guard.close(), { code: "connect_failed" }],
    ["a peer that hangs up", {}, ({ socket }) => socket.end(), { code: "tls_failed" }],
    ["a peer that speaks HTTP", {}, ({ socket }) => socket.write("HTTP/1.1 400 Bad\r\n\r\n"), { code: "tls_failed" }],
  ])("%s ends a handshake and frees its socket", async (_, options, interrupt, expected) => {
    const { guard, dial } = await setUp();
    const leaving = new AbortController();
    const server = net.createServer((socket) => socket.once("data", () => interrupt({ guard, leaving, socket })));
    const { port, sockets } = await listen(server);
    await expect(dial("127.0.0.1", port, { tls: {}, signal: leaving.signal, ...options })).rejects.toMatchObject(
      expected,
    );
    await expect.poll(() => sockets[0]?.closed).toBe(true);
  });
});
