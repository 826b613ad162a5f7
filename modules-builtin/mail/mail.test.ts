import { isAscii } from "node:buffer";
import { randomBytes } from "node:crypto";
import PostalMime from "postal-mime";
import { expect, test } from "vitest";
import { sharedCertificate } from "../../testkit/certificates.ts";
import { startDns } from "../../testkit/dns.ts";
import { tokenOf, until, withTokens } from "../../testkit/gateway.ts";
import { startIssuer } from "../../testkit/oauth.ts";
import { clientOf, startPcx } from "../../testkit/pcx.ts";
import { MAIL_LOGIN, startMailServer } from "../../testkit/smtp.ts";
import { startRawUpstream } from "../../testkit/upstream.ts";
import { add, runToEnd } from "../../testkit/workflows.ts";

const certificate = sharedCertificate(["127.0.0.1", "mail.test"]);
const NOTE = { connection: "outbox", to: ["ada@example.com"], subject: "Hello", text: "hi" };
const sender = (client) => (mail, options) => client.tools.call("mail.send", { ...NOTE, ...mail }, options);
const failure = (code, words) => ({ code, message: expect.stringContaining(words) });

test("a mail is read back whole, and no line break in it becomes a header", async () => {
  const server = await startMailServer(certificate);
  const pcx = await startPcx({ connections: { outbox: server.connection } });
  const send = sender(pcx.owner);
  const lastRead = () => PostalMime.parse(server.received.at(-1).raw);

  const bytes = randomBytes(3_000_000);
  const filename = `${"Überweisung 請求書 ".repeat(8)}"final".pdf`;
  const text = `Grüße 🙂\n.\n..two dots\r.\r${"long ".repeat(400)}end\n`;
  const result = await send({
    to: ['"Müller, Zoë" <zoe@example.com>', "jörg@bücher.example"],
    cc: ["李雷 <li@example.com>"],
    bcc: ["hidden@example.com", "zoe@EXAMPLE.com"],
    replyTo: ["help@example.com"],
    subject: "Größe ✓",
    text,
    html: '<p>Grüße <img src="cid:logo"></p>',
    headers: { "X-Ticket": "7", "In-Reply-To": "<a@example.com>" },
    attachments: [
      { filename, data: bytes.toString("base64") },
      { filename: "./pcx.yaml", content: "é\r\n", contentType: "text/csv" },
      { filename: "logo.png", data: "AAEC", cid: "logo" },
    ],
  });
  const read = await lastRead();
  expect(server.received[0]).toMatchObject({ from: "ops@example.com", secure: true });
  expect(server.received[0].to).toEqual([
    "zoe@example.com",
    "jörg@bücher.example",
    "li@example.com",
    "hidden@example.com",
  ]);
  expect(server.received[0].raw.includes("hidden@")).toBe(false);
  expect(read).toMatchObject({
    messageId: result.messageId,
    from: { name: "Ops", address: "ops@example.com" },
    to: [{ name: "Müller, Zoë", address: "zoe@example.com" }, { address: expect.stringMatching(/^jörg@/) }],
    cc: [{ name: "李雷" }],
    replyTo: [{ address: "help@example.com" }],
    inReplyTo: "<a@example.com>",
    subject: "Größe ✓",
    html: expect.stringContaining('<p>Grüße <img src="cid:logo"></p>'),
  });
  expect(read.text.trimEnd()).toBe(text.replaceAll("\r", "\n").trimEnd());
  const files = Object.fromEntries(read.attachments.map((file) => [file.filename, Buffer.from(file.content)]));
  expect(files[filename].equals(bytes)).toBe(true);
  expect([`${files["./pcx.yaml"]}`, [...files["logo.png"]]]).toEqual(["é\r\n", [0, 1, 2]]);

  const attack = "x\r\nBcc: evil@example.com";
  await send({ subject: attack, headers: { "X-Note": attack }, attachments: [{ filename: attack, content: "" }] });
  expect(await lastRead()).toMatchObject({ subject: "x Bcc: evil@example.com" });
  expect(`${server.received.at(-1).raw}`).not.toMatch(/^Bcc:/m);
  await send({ subject: "=?UTF-8?B?aGk=?=" });
  expect(await lastRead()).toMatchObject({ subject: "=?UTF-8?B?aGk=?=" });
  for (const bad of [
    ...["to", "cc", "bcc", "replyTo"].map((field) => ({ [field]: [`ada@example.com${attack}`] })),
    { from: `${attack} <ops@example.com>` },
    { to: ["ada@example.com, evil@example.org"] },
    { to: ["Ada <ada@example.com>, Evil <evil@example.org>"] },
    { to: ["evil%example.org@example.com"] },
    { to: [] },
    ...["Bcc", attack, "Resent-To", "X-SMTPAPI"].map((name) => ({ headers: { [name]: "evil@example.com" } })),
    ...[{ path: "./pcx.yaml" }, { href: pcx.admin }, { content: "", contentType: `text/plain${attack}` }].map(
      (file) => ({
        attachments: [{ filename: "a", ...file }],
      }),
    ),
  ])
    await expect(send(bad), JSON.stringify(bad)).rejects.toMatchObject({ code: "invalid" });
  expect([server.received.length, server.sockets.length]).toEqual([3, 1]);

  await Promise.all(Array.from({ length: 40 }, () => send({})));
  expect(server.received).toHaveLength(43);
  expect(server.sockets.length).toBeLessThanOrEqual(10);
});

test("the guard, the certificate, the rules and the caller's rights each refuse before anything is sent", async () => {
  const issuer = await startIssuer();
  const server = await startMailServer(certificate, { takesToken: issuer.isLive });
  const smtps = await startMailServer(certificate, { secure: true, hideSMTPUTF8: true });
  const plain = await startMailServer(certificate, { disabledCommands: ["STARTTLS"] });
  const tokensOnly = await startMailServer(certificate, { authMethods: ["XOAUTH2"] });
  const busy = await startRawUpstream((socket) => {
    socket.write("220 ready\r\n");
    socket.on("data", (line) => socket.write(line.includes("EHLO") ? "250 STARTTLS\r\n" : "454 not now\r\n"));
  });
  const dns = await startDns({ "mail.test": ["127.0.0.1"], "other.test": ["127.0.0.1"] });
  const rules = { senders: ["*@news.example.com"], recipientDomains: ["example.com", "*.example.org"] };
  const outbox = { ...server.connection, url: `smtp://mail.test:${server.port}`, mail: rules };
  const pcx = await startPcx(
    {
      dns: { servers: [dns.address] },
      connections: {
        outbox,
        inside: { ...outbox, private: undefined },
        misnamed: { ...outbox, url: `smtp://other.test:${server.port}` },
        wrong: { ...outbox, auth: { ...MAIL_LOGIN, password: "wrong-password" } },
        oauth: { ...outbox, auth: issuer.auth },
        smtps: smtps.connection,
        plain: plain.connection,
        tokensOnly: tokensOnly.connection,
        busy: { ...plain.connection, url: `smtp://127.0.0.1:${busy.port}`, mail: { attempts: 1 } },
        web: issuer.connection,
      },
      callers: withTokens({
        ci: { connections: ["*"], tools: ["mail.*"] },
        reader: { connections: [{ name: "outbox", allow: ["GET /**"] }], tools: ["mail.*"] },
      }),
    },
    { env: { NODE_TLS_REJECT_UNAUTHORIZED: "0" } },
  );
  const send = sender(clientOf(pcx, tokenOf("ci")));

  await expect(send({ connection: "inside" })).rejects.toMatchObject(
    failure("denied", "mail.test resolves to 127.0.0.1"),
  );
  await expect(send({ from: "boss@example.com" })).rejects.toMatchObject(failure("denied", "mail.senders"));
  await expect(send({ bcc: ["eve@example.com.evil.test"] })).rejects.toMatchObject(failure("denied", "eve@"));
  await expect(sender(clientOf(pcx, tokenOf("reader")))({})).rejects.toMatchObject({ code: "denied" });
  await expect(send({ connection: "web" })).rejects.toMatchObject(failure("invalid", "is no mail server"));
  expect(await pcx.ask("/c/outbox/")).toMatchObject({ status: 400 });
  expect(server.sockets).toEqual([]);
  await expect
    .poll(() => pcx.records({ denied: true }))
    .toMatchObject(Array(4).fill({ method: "SMTP", module: "mail" }));

  for (const connection of ["misnamed", "plain"])
    await expect(send({ connection })).rejects.toMatchObject({ code: "tls_failed" });
  await expect(send({ connection: "busy" })).rejects.toMatchObject(failure("unavailable", "454 not now"));
  await expect(send({ connection: "tokensOnly" })).rejects.toMatchObject(failure("upstream_failed", "login"));
  expect([server.logins, plain.logins, tokensOnly.logins]).toEqual([[], [], []]);
  await expect(send({ connection: "wrong" })).rejects.toMatchObject(
    failure("upstream_failed", "535 ************** is wrong"),
  );
  expect([server.logins, server.received]).toEqual([["ops"], []]);

  await send({ from: "Weekly@news.example.com", cc: ["bo@eu.example.org"] });
  expect(server.received).toMatchObject([{ from: "Weekly@news.example.com" }]);
  await pcx.owner.connections.test("oauth");
  issuer.revokeAccessTokens();
  await send({ connection: "oauth" });
  expect([server.logins.at(-1), issuer.asked.length]).toEqual(["ops@example.com", 2]);
  expect(await send({ connection: "smtps", cc: ["jörg@example.com"] })).toMatchObject({
    refused: ["jörg@example.com"],
  });
  expect(smtps.received).toMatchObject([{ to: NOTE.to, secure: true }]);
});

test("a mail is written for what its server offers", async () => {
  const modern = await startMailServer(certificate);
  const old = await startMailServer(certificate, { hideSMTPUTF8: true, hide8BITMIME: true });
  const connections = { outbox: { ...modern.connection, mail: { ehlo: "out.example.com" } }, old: old.connection };
  const send = sender((await startPcx({ connections })).owner);

  const attached = async (server, content, file = { contentType: "message/rfc822" }) => {
    await send({
      connection: server === old ? "old" : "outbox",
      attachments: [{ filename: "a.eml", content, ...file }],
    });
    const { raw, parameters } = server.received.at(-1);
    const [part] = (await PostalMime.parse(raw)).attachments;
    const encoding = [...`${raw}`.matchAll(/^Content-Transfer-Encoding: (.*)/gm)].at(-1)[1];
    return { raw: `${raw}`, body: parameters.BODY, ...part, encoding, content: `${Buffer.from(part.content)}` };
  };
  const plain = "Subject: Old\r\n\r\n.\r\nhello\r\n";
  const german = "Subject: Old\r\n\r\nGrüße\r\n";
  const asMail = (text) => ({ mimeType: "message/rfc822", filename: "a.eml", raw: expect.stringContaining(text) });
  expect(await attached(old, plain)).toMatchObject({ ...asMail(plain), encoding: "7bit", body: undefined });
  expect(await attached(old, plain.replaceAll("\r", ""), {})).toMatchObject({ ...asMail(plain), encoding: "7bit" });
  expect(await attached(modern, german)).toMatchObject({ ...asMail(german), encoding: "8bit", body: "8BITMIME" });
  for (const content of [german, `${plain}${"x".repeat(999)}`, `${plain}\r.\r`, `${plain}\0`])
    expect(await attached(old, content)).toMatchObject({ mimeType: "application/octet-stream", content });

  expect(
    await send({ connection: "old", cc: ['"J\\":; x@y.z, B" <jörg@example.com>', "bo@example.com"] }),
  ).toMatchObject({
    refused: ["jörg@example.com"],
  });
  expect((await PostalMime.parse(old.received.at(-1).raw)).cc).toMatchObject([
    { name: 'J":; x@y.z, B jörg@example.com', group: [] },
    { address: "bo@example.com" },
  ]);
  for (const utf8 of [{ replyTo: ["jörg@example.com"] }, { headers: { References: "<ö@example.com>" } }]) {
    await expect(send({ connection: "old", ...utf8 })).rejects.toMatchObject(failure("upstream_failed", "SMTPUTF8"));
    await send(utf8);
    expect(modern.received.at(-1).parameters).toMatchObject({ SMTPUTF8: true });
  }
  expect(old.received.filter(({ raw }) => !isAscii(raw))).toEqual([]);
  await send({ subject: "Größe" });
  expect(modern.received.at(-1).parameters).not.toHaveProperty("SMTPUTF8");

  expect(modern.received[0].ehlo).toBe("out.example.com");
  expect(old.received[0].ehlo).toMatch(/^[\w-]+(\.[\w-]+)+$/);
});

test("each recipient has its own result, and only what was put off is tried again", async () => {
  const tries = {};
  const server = await startMailServer(certificate, {
    size: 100_000,
    refuse(address, taken) {
      const [name] = address.split("@");
      tries[name] = (tries[name] ?? 0) + 1;
      if (name === "gone") return 550;
      return name === "full" || (name === "grey" && tries.grey === 1) || taken === 3 ? 452 : undefined;
    },
    afterData: ({ to }) => (to[0] === "spam@example.com" ? 554 : undefined),
  });
  const dropping = await startRawUpstream((socket) => socket.destroy());
  const mail = { attempts: 2 };
  const pcx = await startPcx({
    connections: {
      outbox: { ...server.connection, mail },
      dropping: { ...server.connection, url: `smtp://127.0.0.1:${dropping.port}`, mail },
    },
  });
  const sendTo = (...names) => sender(pcx.owner)({ to: names.map((name) => `${name}@example.com`) });
  const delivered = () => server.received.splice(0).map(({ to }) => to.map((address) => address.split("@")[0]).join());

  expect(await sendTo("a", "gone", "b")).toMatchObject({
    refused: ["gone@example.com"],
    recipients: [
      { status: "accepted" },
      { status: "rejected", reply: expect.stringMatching(/^550 /) },
      { status: "accepted" },
    ],
  });
  expect([delivered(), tries.gone]).toEqual([["a,b"], 1]);
  expect(await sendTo("a", "grey")).toMatchObject({ refused: [] });
  expect(delivered()).toEqual(["a", "grey"]);
  expect(await sendTo(..."0123456789")).toMatchObject({ refused: [] });
  expect(delivered()).toEqual(["0,1,2", "3,4,5", "6,7,8", "9"]);

  await expect(sendTo("full")).rejects.toMatchObject(failure("unavailable", "full@example.com (452"));
  await expect(sendTo("gone")).rejects.toMatchObject(failure("upstream_failed", "gone@example.com (550"));
  await expect(sendTo("spam")).rejects.toMatchObject(failure("upstream_failed", "554"));
  await expect(sender(pcx.owner)({ text: "x ".repeat(100_000) })).rejects.toMatchObject(
    failure("upstream_failed", "size"),
  );
  expect([tries, delivered()]).toMatchObject([{ full: 2, gone: 2, spam: 1 }, []]);
  await expect(sender(pcx.owner)({ connection: "dropping" })).rejects.toMatchObject(
    failure("unavailable", "tried 2 times"),
  );
  expect(dropping.sockets).toHaveLength(2);

  await sendTo("a");
  for (const socket of server.sockets) socket.destroy();
  await sendTo("b");
  expect(delivered()).toEqual(["a", "b"]);
});

test("a mail whose last reply is lost is never sent again, a key sends once, and each send is recorded", async () => {
  let ending: number | string | undefined;
  const server = await startMailServer(certificate, { afterData: () => ending });
  const config = {
    connections: { outbox: server.connection },
    callers: withTokens({ ci: { connections: ["*"], tools: ["*"] } }),
  };
  const pcx = await startPcx(config);
  const send = sender(pcx.owner);

  const results = await Promise.all(Array.from({ length: 5 }, () => send({}, { idempotencyKey: "once" })));
  expect(results.filter(({ repeated }) => !repeated)).toHaveLength(1);
  expect(new Set(results.map(({ messageId }) => messageId)).size).toBe(1);
  await expect(send({ text: "other", idempotencyKey: "once" })).rejects.toMatchObject({ code: "conflict" });
  expect(server.received).toHaveLength(1);

  ending = 554;
  await expect(send({ idempotencyKey: "failed" })).rejects.toMatchObject({ code: "upstream_failed" });
  for (ending of ["drop", "silence"])
    await expect(send({ idempotencyKey: ending }, { timeout: "3s" })).rejects.toMatchObject(
      failure("outcome_unknown", "not sent again"),
    );
  const cut = send({ idempotencyKey: "killed" }, { timeout: "4s" }).catch(() => {});
  await until(() => server.received.length === 4);
  await Promise.all([pcx.stop("SIGKILL"), cut]);

  ending = undefined;
  const again = await startPcx(config, { folder: pcx.folder });
  for (const idempotencyKey of ["drop", "silence", "killed"])
    await expect(sender(again.owner)({ idempotencyKey })).rejects.toMatchObject({ code: "outcome_unknown" });
  expect(await sender(again.owner)({ idempotencyKey: "once" })).toMatchObject({ repeated: true });
  expect(server.received).toHaveLength(4);
  await sender(again.owner)({ idempotencyKey: "failed" });
  const ci = clientOf(again, tokenOf("ci"));
  expect(await sender(ci)({ idempotencyKey: "once" })).toMatchObject({ repeated: false });

  const { mails } = await again.owner.tools.call("mail.list");
  expect(mails.map(({ status }) => status)).toEqual(["sent", "failed", ...Array(3).fill("outcome_unknown"), "sent"]);
  expect(mails[0]).toMatchObject({ from: "ops@example.com", subject: "Hello", recipients: [{ status: "accepted" }] });
  expect((await ci.tools.call("mail.list")).mails).toHaveLength(1);
  expect((await ci.tools.call("mail.list", { day: "2024-02-29" })).mails).toEqual([]);
  for (const day of ["2023-02-29", "+010000-01-01"])
    await expect(ci.tools.call("mail.list", { day })).rejects.toMatchObject({ code: "invalid" });
});

test("a workflow's approval names its recipients, and a refusal is in its step's error and log", async () => {
  const server = await startMailServer(certificate);
  const { owner } = await startPcx({
    connections: { outbox: { ...server.connection, mail: { recipientDomains: ["example.com"] } } },
  });
  const tell = {
    tool: "mail.send",
    with: { ...NOTE, cc: ["${{ inputs.copy }}"], bcc: ["audit@example.com"] },
    within: { cc: ["*@example.com", "*@example.org"] },
  };
  const { approval } = await add(owner, { name: "tell", inputs: { copy: { type: "string" } }, steps: { tell } });
  const [{ text, effect }] = (await owner.approvals.get(approval)).asks;
  expect(effect).toBe("external");
  for (const words of ["connection outbox", "to ada@example.com", "cc *@example.com or", "bcc audit@example.com"])
    expect(text).toContain(words);
  await owner.approvals.approve(approval);
  const stepWith = async (copy) => (await runToEnd(owner, "tell", { copy })).steps.tell;

  expect(await stepWith("eve@evil.test")).toMatchObject({ error: { code: "denied" } });
  const refused = await stepWith("bo@example.org");
  expect(refused.error).toMatchObject({ code: "denied", detail: expect.stringContaining("mail.recipientDomains") });
  expect(JSON.stringify(refused.log)).toContain("mail.recipientDomains");
  expect(server.sockets).toEqual([]);
  for (const _ of [1, 2]) expect(await stepWith("bo@example.com")).toMatchObject({ status: "succeeded" });
  expect(server.received).toMatchObject(Array(2).fill({ to: [...NOTE.to, "bo@example.com", "audit@example.com"] }));
});
