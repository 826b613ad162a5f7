import { once } from "node:events";
import { constants } from "node:http2";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { BEARER, basic, KEY, recordOf, until } from "../../testkit/gateway.ts";
import { startGrpcUpstream } from "../../testkit/grpc.ts";
import { answerOn, askHttp2, connectHttp2 } from "../../testkit/http2.ts";
import { forThisFile } from "../../testkit/lifetime.ts";
import { launch, startPcx, TOKEN } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { tunnelTo } from "../../testkit/tunnels.ts";
import { LOOPBACK, startUpstream } from "../../testkit/upstream.ts";

const PROGRAM = fileURLToPath(new URL("../../testkit/grpc-program.mjs", import.meta.url));
const certificate = sharedCertificate(["localhost", "127.0.0.1"]);
const answer = ({ url }, response) => (url === "/hold" ? response.write("…") : response.end("ok"));

const shared = forThisFile(async () => {
  const [orders, secure, plain] = await Promise.all([
    startGrpcUpstream(certificate.key ? certificate : undefined),
    startUpstream(answer, { tls: certificate }),
    startUpstream(answer),
  ]);
  const terms = { auth: BEARER, private: [...LOOPBACK, "::1/128"], tls: { ca: certificate.ca || undefined } };
  const pcx = await startPcx({
    connections: {
      orders: { url: `https://localhost:${orders.port}`, allow: ["POST /shop.Orders/Chat"], ...terms },
      secure: { url: secure.url, ...terms },
      plain: { ...plain.connection, auth: BEARER },
    },
  });
  return { pcx, orders, secure, plain, ca: (await pcx.owner.ca.get()).certificate };
});

async function sessionInTunnel({ url }, token = TOKEN) {
  const tls = url.startsWith("https") ? { ca: shared.ca, ALPNProtocols: ["h2", "http/1.1"] } : undefined;
  const { socket } = await tunnelTo(shared.pcx.gateway, new URL(url).host, { token, tls });
  return connectHttp2(url, { createConnection: () => socket });
}

test("grpc-js streams both ways and gets its key, with nothing changed but its environment", async () => {
  const { pcx, orders } = shared;
  const printed = await pcx.cli(["env", "--caller", "ci", "--json"], { env: { XDG_CACHE_HOME: scratchFolder() } });
  const program = launch(process.execPath, [PROGRAM, `localhost:${orders.port}`], { env: JSON.parse(printed.stdout) });
  expect(await program.exited).toMatchObject({ code: 0, stdout: "one!\ntwo!\nthree!\n" });
  expect(orders.seen.map((metadata) => metadata.get("authorization"))).toEqual([[`Bearer ${KEY}`]]);
  const record = await until(async () => (await pcx.records({ connection: "orders" })).find(({ tunnel }) => tunnel));
  expect(record).toMatchObject({ caller: "ci", path: "/shop.Orders/Chat", grpcStatus: "OK" });
});

test("each stream in a tunnel, with TLS or plain, gets the key only for the tunnel's own origin", async () => {
  for (const upstream of [shared.secure, shared.plain]) {
    const session = await sessionInTunnel(upstream);
    const own = await askHttp2(session, { ":path": "/own", "proxy-authorization": "Basic other" });
    expect(own).toMatchObject({ status: 200, text: "ok" });
    expect((await askHttp2(session, { ":path": "/other", ":authority": "other.test" })).status).toBe(421);
    expect(upstream.seen).toMatchObject([{ url: "/own", headers: { authorization: `Bearer ${KEY}` } }]);
    expect(await recordOf(shared.pcx, own)).toMatchObject({ client: "127.0.0.1", tunnel: expect.any(String) });
  }
});

test("revoking a tunnel's token ends its streams, and a token near its end brings GOAWAY", async () => {
  const { pcx, secure } = shared;
  const { id, token } = await pcx.owner.tokens.create({ caller: "ci" });
  const session = await sessionInTunnel(secure, token);
  const stream = session.request({ ":path": "/hold" });
  const answered = answerOn(stream);
  await once(stream, "data");
  await pcx.owner.tokens.revoke(id);
  expect((await answered).resetCode).not.toBe(0);
  await until(() => session.destroyed);

  const ending = await sessionInTunnel(
    secure,
    (await pcx.owner.tokens.create({ caller: "ci", expiresIn: "14s" })).token,
  );
  const goAway = once(ending, "goaway");
  expect((await askHttp2(ending, {})).text).toBe("ok");
  expect((await goAway)[0]).toBe(0);
});

test("a CONNECT in HTTP/2 that would be intercepted is told to come back in HTTP/1.1", async () => {
  const connect = { ":method": "CONNECT", ":authority": new URL(shared.secure.url).host };
  const stream = connectHttp2(shared.pcx.gateway).request({ ...connect, "proxy-authorization": basic("pcx", TOKEN) });
  expect((await answerOn(stream)).resetCode).toBe(constants.NGHTTP2_HTTP_1_1_REQUIRED);
});
