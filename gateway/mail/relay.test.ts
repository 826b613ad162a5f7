import { once } from "node:events";
import { createServer } from "node:net";
import { expect, test } from "vitest";
import { ConnectionSpec } from "../../proto/config/connection.ts";
import { check } from "../../proto/validation.ts";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { atEnd } from "../../testkit/lifetime.ts";
import { testInNamespace } from "../../testkit/namespaces.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { MAIL_LOGIN, startMailServer } from "../../testkit/smtp.ts";

const RELAY = { url: "smtp://relay.test:25", private: ["10.0.0.0/8"], mail: { starttls: false } };

test("a relay takes mail with no TLS only if its connection says so", async () => {
  const certificate = sharedCertificate(["127.0.0.1", "mail.test"]);
  const [bare, offering] = await Promise.all([
    startMailServer(certificate, { disabledCommands: ["STARTTLS", "AUTH"] }),
    startMailServer(certificate, { disabledCommands: ["AUTH"] }),
  ]);
  const to = ({ connection: { auth: _, tls: __, ...keys } }, starttls) => ({ ...keys, mail: { starttls } });
  const { owner } = await startPcx({
    connections: { bare: to(bare, false), offering: to(offering, false), strict: to(bare, true) },
  });
  const send = (connection) => owner.tools.call("mail.send", { connection, to: ["ada@example.com"], text: "hi" });

  await expect(send("strict")).rejects.toMatchObject({ code: "tls_failed" });
  await Promise.all([send("bare"), send("offering")]);
  expect([bare.received, offering.received]).toMatchObject(Array(2).fill([{ to: ["ada@example.com"], secure: false }]));
  expect((await owner.connections.test("bare")).stages.at(-1)).toMatchObject({
    ok: true,
    detail: "a mail server, with no TLS",
  });
});

test.each([
  [{ private: undefined }, "give its range under private"],
  [{ private: [] }, "give its range under private"],
  [{ auth: MAIL_LOGIN }, "would be sent unencrypted"],
  [{ url: "smtps://relay.test" }, "smtps:// is always TLS"],
])("a relay with no TLS is refused with %j", (change, words) => {
  expect(check(ConnectionSpec, RELAY).errors).toBeUndefined();
  expect(check(ConnectionSpec, { ...RELAY, ...change }).errors).toEqual([
    { path: ["mail", "starttls"], message: expect.stringContaining(words) },
  ]);
});

const ADDRESSES = { inside: "10.20.0.5", beside: "10.30.0.5", outside: "11.0.0.1" };

testInNamespace("a relay with no TLS is dialled only inside its ranges", Object.values(ADDRESSES), async () => {
  const dialled = [];
  const relay = createServer((socket) => {
    dialled.push(socket.localAddress);
    socket.on("error", () => {}).end("554 Not today\r\n");
  });
  await once(relay.listen(2525, "0.0.0.0"), "listening");
  atEnd(() => void relay.close());
  const at = (address) => ({
    ...RELAY,
    url: `smtp://${address}:2525`,
    private: ["10.20.0.0/16"],
    from: "a@example.com",
  });
  const connections = Object.fromEntries(Object.entries(ADDRESSES).map(([name, address]) => [name, at(address)]));
  const { owner } = await startPcx({ connections });
  const send = (connection) => owner.tools.call("mail.send", { connection, to: ["ada@example.com"], text: "hi" });

  await expect(send("inside")).rejects.toThrow("Not today");
  for (const name of ["beside", "outside"]) {
    await expect(send(name)).rejects.toMatchObject({ code: "denied" });
    expect((await owner.connections.test(name)).stages.at(-1)).toMatchObject({ ok: false });
  }
  expect(new Set(dialled)).toEqual(new Set([ADDRESSES.inside]));
});
