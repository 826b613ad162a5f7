import { randomBytes } from "node:crypto";
import { once } from "node:events";
import tls from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { certificateOn } from "../../access/workloads/certificate.ts";
import { makeCertificate, sharedCertificate } from "../../testkit/certificates.ts";
import { until } from "../../testkit/gateway.ts";
import { listenOnLoopback } from "../../testkit/upstream.ts";
import { Handshaker } from "./handshaker.ts";

const own = sharedCertificate(["127.0.0.1"]);

/** Gives a function that shakes hands with it, and resolves with both ends. */
async function start(options = {}) {
  const handshaker = new Handshaker({ cert: own.cert, key: own.key, ...options });
  const accepted = [];
  handshaker.server.on("connection", async (socket) => accepted.push(await handshaker.handshake(socket)));
  const { port } = await listenOnLoopback(handshaker.server, "https");
  return async (more) => {
    const client = tls.connect({ host: "127.0.0.1", port, ca: own.ca, maxVersion: "TLSv1.2", ...more });
    onTestFinished(() => void client.destroy());
    await once(client, "secureConnect");
    return { client: client.on("error", () => {}), server: await until(() => accepted.shift()) };
  };
}

test("a client may not renegotiate", async () => {
  const { client, server } = await (await start())({});
  const outcome = new Promise((resolve) => {
    server.on("error", resolve).resume();
    client.resume().renegotiate({}, () => resolve("renegotiated"));
  });
  expect(await outcome).toMatchObject({ code: "ERR_TLS_RENEGOTIATION_DISABLED" });
});

test("a session resumes at another worker only if that trusts the same authorities", async () => {
  const { ca, cert, key } = makeCertificate(["billing.test"]);
  const asking = { ticketKeys: randomBytes(48), requestCert: true, rejectUnauthorized: false };
  const connectTo = async (trusted, session?) => (await start({ ...asking, ca: [trusted] }))({ cert, key, session });
  const session = (await connectTo(ca)).client.getSession();
  const same = await connectTo(ca, session);
  expect(same.client.isSessionReused()).toBe(true);
  expect(certificateOn(same.server).names).toContain("billing.test");
  expect(certificateOn((await connectTo(own.ca, session)).server).names).toEqual([]);
});
