import { createHmac, randomBytes } from "node:crypto";
import fc from "fast-check";
import { Webhook } from "standardwebhooks";
import { expect, onTestFinished, test, vi } from "vitest";
import { forThisFile } from "../../../testkit/lifetime.ts";
import { startPcx } from "../../../testkit/pcx.ts";
import { add, install } from "../../../testkit/workflows.ts";
import { SCHEMES } from "./webhook-schemes.ts";

const SECRET = "8f742231b10e8888abcd99yyyzzz85a5";
const steps = { a: { value: 1 } };
const shared = forThisFile(async () => ({ pcx: await startPcx({}) }));

async function listen(name, on) {
  const { owner, admin } = shared.pcx;
  await install(owner, { name, on, steps });
  await owner.workflows.setWebhookSecret(name, SECRET);
  return {
    async post(headers, body) {
      const response = await fetch(`${admin}/hooks/default/${name}`, { method: "POST", headers, body });
      return [response.status, await response.text()];
    },
    async triggers() {
      const { items } = await owner.runs.list({ workflow: name });
      return Promise.all(items.reverse().map(async ({ id }) => (await owner.runs.get(id)).trigger));
    },
  };
}

test("the worked example of Slack's documentation is accepted, at its own time", () => {
  const body = Buffer.from(
    "token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&channel_name=foobar&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
  );
  const headers = {
    "x-slack-request-timestamp": "1531420618",
    "x-slack-signature": "v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503",
  };
  const verifyAt = (seconds) => {
    vi.setSystemTime(seconds * 1000);
    return SCHEMES.slack({ secret: SECRET, body, trigger: {}, header: (name) => headers[name] });
  };
  onTestFinished(() => void vi.useRealTimers());
  expect(verifyAt(1531420618 + 300).content).toMatchObject({ command: "/webhook-collect", user_name: "roadrunner" });
  expect([verifyAt(1531420618 + 301), verifyAt(1531420618 - 301)]).toEqual([undefined, undefined]);
});

function verifyStandard(secret, body, [id, time, signature]) {
  const headers = { "webhook-id": id, "webhook-timestamp": time, "webhook-signature": signature };
  return SCHEMES.standard({ secret, body: Buffer.from(body), trigger: {}, header: (name) => headers[name] });
}

function signedBy(sender, body) {
  const now = new Date();
  return ["msg_1", String(Math.floor(now / 1000)), sender.sign("msg_1", now, body)];
}

test("what the Standard Webhooks library signs passes, in each form of its secret, and no other body does", () => {
  const key = randomBytes(32).toString("base64");
  const forms = fc.constantFrom([`whsec_${key}`], [key], [key, { format: "raw" }], ["plain words!", { format: "raw" }]);
  const property = fc.property(forms, fc.string({ unit: "grapheme" }), ([secret, options], body) => {
    const headers = signedBy(new Webhook(secret, options), body);
    expect(verifyStandard(secret, body, headers)).toMatchObject({ key: "msg_1" });
    expect(verifyStandard(secret, `${body} `, headers)).toBeUndefined();
  });
  fc.assert(property);
});

test("the start of a signed body cannot be moved into its time", () => {
  const [id, time, signature] = signedBy(new Webhook(SECRET), "10.50");
  expect(verifyStandard(SECRET, "10.50", [id, time, signature]).content).toBe(10.5);
  expect(verifyStandard(SECRET, "50", [id, `${time}.10`, signature])).toBeUndefined();
});

test("Slack's handshake is answered, and its events, commands and buttons each start one run", async () => {
  const { post, triggers } = await listen("slack", { webhook: "slack" });
  const send = (body, { secret = SECRET, ago = 0 } = {}) => {
    const time = Math.round(Date.now() / 1000) - ago;
    const signature = createHmac("sha256", secret).update(`v0:${time}:${body}`).digest("hex");
    return post({ "X-Slack-Request-Timestamp": `${time}`, "X-Slack-Signature": `v0=${signature}` }, body);
  };
  const handshake = JSON.stringify({ token: "old", type: "url_verification", challenge: "3eZbrw" });
  expect(await send(handshake)).toEqual([200, '{"challenge":"3eZbrw"}']);
  expect(await send(handshake, { secret: "another" })).toEqual([401, expect.not.stringContaining("3eZbrw")]);

  const event = { type: "event_callback", event_id: "Ev1", event: { text: "hi" } };
  const button = new URLSearchParams({ payload: '{"type":"block_actions","token":"old"}' });
  for (const ago of [60, 0]) expect(await send(JSON.stringify({ token: "old", ...event }), { ago })).toEqual([200, ""]);
  for (const form of ["token=old&command=%2Fship&text=a+b", `${button}`, "ssl_check=1&token=old"])
    expect(await send(form)).toEqual([200, ""]);
  expect((await triggers()).map(({ body }) => body)).toEqual([
    event,
    { command: "/ship", text: "a b" },
    { type: "block_actions" },
  ]);
});

test.each([
  ["hex", {}, (hmac) => hmac.digest("hex").toUpperCase()],
  ["base64", { encoding: "base64" }, (hmac) => hmac.digest("base64")],
  ["prefixed", { prefix: "sha1=", algorithm: "sha1" }, (hmac) => `sha1=${hmac.digest("hex")}`],
])("a plain HMAC in a named header starts a run: %s", async (name, keys, write) => {
  const { post, triggers } = await listen(name, { webhook: "hmac", header: "X-Shop-Hmac", ...keys });
  const signed = (body) => ({ "x-shop-hmac": write(createHmac(keys.algorithm ?? "sha256", SECRET).update(body)) });
  const body = '{"order":1}';
  const first = await post({ ...signed(body), "x-shop-topic": "paid" }, body);
  expect([first[0], await post(signed(body), body)]).toEqual([202, first]);
  for (const headers of [{}, signed('{"order":2}'), { "x-other": signed(body)["x-shop-hmac"] }])
    expect((await post(headers, body))[0]).toBe(401);
  const [trigger, ...more] = await triggers();
  expect([trigger.body, trigger.headers["x-shop-topic"], more]).toEqual([{ order: 1 }, "paid", []]);
  expect(trigger.headers).not.toHaveProperty("x-shop-hmac");
});

test("the keys of hmac go with nothing else, and it needs its header", async () => {
  const adding = (on) => add(shared.pcx.owner, { name: "w", on, steps });
  await expect(adding({ webhook: "hmac" })).rejects.toThrow("needs the header that holds the signature");
  await expect(adding({ webhook: "github", prefix: "v1=" })).rejects.toThrow("prefix: goes only with webhook: hmac");
});
