import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { request, fetch as undiciFetch } from "undici";
import { describe, expect, onTestFinished, test } from "vitest";
import { makeCertificate } from "../testkit/certificates.ts";
import { startDns } from "../testkit/dns.ts";
import { GuardError, guardedDispatcher } from "./index.ts";

async function startSite(host, certificate?) {
  const reply = (req, res) => {
    const location = new URL(req.url, "http://site").searchParams.get("to");
    res.writeHead(location ? 302 : 200, location ? { location } : {}).end(`hello from ${host}`);
  };
  const server = certificate ? https.createServer(certificate, reply) : http.createServer(reply);
  await once(server.listen(0, host), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const site = { port: server.address().port, connections: 0 };
  server.on("connection", () => site.connections++);
  return site;
}

function dispatcherWith(options) {
  const dispatcher = guardedDispatcher(options);
  onTestFinished(() => dispatcher.destroy());
  return dispatcher;
}

describe.each([
  ["undici's fetch", undiciFetch],
  ["Node's fetch", fetch],
])("%s", (_, fetch) => {
  test("reaches an inside address only if it is granted", async () => {
    const site = await startSite("127.0.0.1");
    const url = `http://127.0.0.1:${site.port}/`;

    const error = await fetch(url, { dispatcher: dispatcherWith() }).catch((thrown) => thrown);
    expect(error.cause).toBeInstanceOf(GuardError);
    expect(error.cause).toMatchObject({ code: "denied", address: "127.0.0.1", reason: "loopback" });
    expect(site.connections).toBe(0);

    const reply = await fetch(url, { dispatcher: dispatcherWith({ private: ["127.0.0.1"] }) });
    expect(await reply.text()).toBe("hello from 127.0.0.1");
  });

  test("has each hop of a redirect checked", async () => {
    const [first, second] = [await startSite("127.0.0.1"), await startSite("127.0.0.2")];
    const dns = { servers: [(await startDns({ "second.test": ["127.0.0.2"] })).address] };
    const url = `http://127.0.0.1:${first.port}/?to=http://second.test:${second.port}/`;

    await expect(fetch(url, { dispatcher: dispatcherWith({ dns, private: ["127.0.0.1"] }) })).rejects.toMatchObject({
      cause: { code: "denied", host: "second.test" },
    });
    expect(second.connections).toBe(0);

    const reply = await fetch(url, { dispatcher: dispatcherWith({ dns, private: ["127.0.0.0/30"] }) });
    expect(await reply.text()).toBe("hello from 127.0.0.2");
  });
});

test("TLS verifies the URL's host, whatever the Host header says", async () => {
  const certificate = makeCertificate(["shop.test"]);
  const { port } = await startSite("127.0.0.1", certificate);
  const dns = { servers: [(await startDns({ "shop.test": ["127.0.0.1"], "bank.test": ["127.0.0.1"] })).address] };
  const dispatcher = dispatcherWith({ dns, private: ["127.0.0.1"], tls: { ca: certificate.ca } });

  const reply = await request(`https://shop.test:${port}`, { dispatcher, headers: { host: "bank.test" } });
  expect(await reply.body.text()).toBe("hello from 127.0.0.1");
  await expect(
    request(`https://bank.test:${port}`, { dispatcher, headers: { host: "shop.test" } }),
  ).rejects.toMatchObject({ code: "tls_failed", reason: "ERR_TLS_CERT_ALTNAME_INVALID" });
});

test("a wrong range is an error when the dispatcher is made", () => {
  expect(() => guardedDispatcher({ private: ["10.20.0.0/40"] })).toThrow("10.20.0.0/40");
});
