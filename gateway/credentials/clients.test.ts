import { hash, randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { GetObjectCommand, PutObjectCommand, S3Client } from "@aws-sdk/client-s3";
import { WebClient } from "@slack/web-api";
import aws4 from "aws4";
import twilio from "twilio";
import { expect, test } from "vitest";
import { BEARER, basic, KEY } from "../../testkit/gateway.ts";
import { startIssuer } from "../../testkit/oauth.ts";
import { startPcx, TOKEN } from "../../testkit/pcx.ts";
import { openAiAt } from "../../testkit/providers.ts";
import { startUpstream } from "../../testkit/upstream.ts";

const AWS = {
  accessKeyId: "AKIDEXAMPLE",
  secretAccessKey: "aws/secret+0123456789",
  sessionToken: "session-0123456789",
};
const region = "eu-west-1";

/** Keeps each request whole, and gives `answer` the last. */
async function startRecorder(answer) {
  const requests = [];
  const upstream = await startUpstream(async (request, response) => {
    const { method, url, headers } = request;
    if (/(\.json|completions)$/.test(url)) response.setHeader("content-type", "application/json");
    requests.push({ method, url, headers, body: await buffer(request) });
    response.end(answer(requests.at(-1)));
  });
  const holds = (text) =>
    requests.some(({ body, ...head }) => body.includes(text) || JSON.stringify(head).includes(text));
  return { ...upstream, requests, holds };
}

/** Signs what arrived again, with a signer that the gateway does not use. */
function signedAgain({ method, url, headers }, service) {
  const names = /SignedHeaders=([^,]+)/.exec(headers.authorization)[1].split(";");
  const covered = Object.fromEntries(names.map((name) => [name, headers[name]]));
  expect(names).toEqual(
    expect.arrayContaining(["host", ...Object.keys(headers).filter((name) => /^x-amz-/.test(name))]),
  );
  const signer = new aws4.RequestSigner({ method, path: url, headers: covered, service, region }, AWS);
  return Object.assign(signer, { datetime: headers["x-amz-date"] });
}

test("another signer agrees on SigV4, and the stock S3 client puts and gets", async () => {
  const aws = await startRecorder(({ method }) => (method === "GET" ? AWS.sessionToken : ""));
  const connection = (service) => ({ ...aws.connection, auth: { type: "aws", ...AWS, region, service } });
  const pcx = await startPcx({ connections: { s3: connection("s3"), api: connection("execute-api") } });
  const last = () => aws.requests.at(-1);
  const expectAgreement = (service) =>
    expect(signedAgain(last(), service).authHeader()).toBe(last().headers.authorization);

  await pcx.ask("/c/api/docs/q1%20plan.txt?z=1&m=2&m=1");
  expect(last().url).toBe("/docs/q1%20plan.txt?z=1&m=2&m=1");
  expect(signedAgain(last(), "execute-api").canonicalString()).toContain("\n/docs/q1%2520plan.txt\nm=1&m=2&z=1\n");
  expectAgreement("execute-api");

  await pcx.ask("/c/s3/docs/q1%20plan.txt?z=1&m=2&m=1");
  const signer = signedAgain(last(), "s3");
  // For S3 this signer drops a repeated parameter's later values, so it is given the sorted query.
  const canonical = signer.canonicalString().replace("\nm=2&z=1\n", "\nm=1&m=2&z=1\n");
  expect(canonical).toContain("\n/docs/q1%20plan.txt\nm=1&m=2&z=1\n");
  expect(Object.assign(signer, { canonicalString: () => canonical }).authHeader()).toBe(last().headers.authorization);
  await pcx.ask("/c/s3/a(1)%7e%c3%a9.txt?acl");
  expectAgreement("s3");

  const large = randomBytes(300_000);
  await pcx.ask("/c/api//a/./b", { method: "POST", body: large, headers: { "x-amz-content-sha256": "lie" } });
  expect(last().headers["x-amz-content-sha256"]).toBe(hash("sha256", large));
  expectAgreement("execute-api");
  await pcx.owner.tools.call("http.request", {
    connection: "api",
    method: "POST",
    query: { q: "a b" },
    body: { a: 1 },
  });
  expect(last().headers["x-amz-content-sha256"]).toBe(hash("sha256", '{"a":1}'));
  expectAgreement("execute-api");
  const tooLarge = { method: "PUT", body: Buffer.alloc(32 * 1024 * 1024 + 1), headers: { connection: "keep-alive" } };
  expect(await pcx.ask("/c/api/", tooLarge)).toMatchObject({ status: 413 });
  const chunkSigned = { "x-amz-content-sha256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD" };
  expect(await pcx.ask("/c/s3/b/k", { method: "PUT", body: "x", headers: chunkSigned })).toMatchObject({ status: 400 });

  const credentials = { accessKeyId: TOKEN, secretAccessKey: "unused" };
  const s3 = new S3Client({
    endpoint: `${pcx.gateway}/c/s3`,
    forcePathStyle: true,
    region,
    credentials,
    defaultsMode: "standard",
  });
  const object = { Bucket: "docs", Key: "q1 plan+é.txt" };
  await s3.send(new PutObjectCommand({ ...object, Body: large, Metadata: { owner: "ada" } }));
  expect(last().url).toMatch(/^\/docs\/q1%20plan%2B%C3%A9.txt/);
  expect(last().body.equals(large)).toBe(true);
  expectAgreement("s3");
  await s3.send(new PutObjectCommand({ ...object, Body: Readable.from([large]), ContentLength: large.length }));
  expect(last().headers["x-amz-content-sha256"]).toBe("STREAMING-UNSIGNED-PAYLOAD-TRAILER");
  expect(last().body.includes(large)).toBe(true);
  expectAgreement("s3");
  const { Body } = await s3.send(new GetObjectCommand(object));
  expect(await Body.transformToString()).toBe("*".repeat(AWS.sessionToken.length));
  expectAgreement("s3");
  expect(aws.holds(TOKEN)).toBe(false);
  s3.destroy();
});

test("the stock Slack and Twilio clients work, and their pcx token stays out of headers and forms", async () => {
  const upstream = await startRecorder(() => '{"ok":true,"sid":"SM1"}');
  const account = `AC${"0".repeat(32)}`;
  const pcx = await startPcx({
    connections: {
      slack: { ...upstream.connection, auth: BEARER },
      twilio: { ...upstream.connection, auth: { type: "basic", user: account, password: KEY } },
    },
  });
  const last = () => upstream.requests.at(-1);
  const lastForm = () =>
    new Response(last().body, { headers: { "content-type": last().headers["content-type"] } }).formData();

  const slack = new WebClient(TOKEN, { slackApiUrl: `${pcx.gateway}/c/slack/`, retryConfig: { retries: 0 } });
  // A call's own `token`, which Bolt always gives, is sent in the body too.
  for (const text of ["a&b=é", "long ".repeat(30_000)]) {
    expect(await slack.chat.postMessage({ token: TOKEN, channel: "C1", text })).toMatchObject({ ok: true });
    expect(Object.fromEntries(await lastForm())).toEqual({ channel: "C1", text });
    expect(last().headers.authorization).toBe(`Bearer ${KEY}`);
  }
  for (const [size, token] of [
    [1000, null],
    [2_000_000, "*".repeat(TOKEN.length)],
  ]) {
    const image = randomBytes(size);
    await slack.users.setPhoto({ token: TOKEN, image });
    const form = await lastForm();
    expect(form.get("token")).toBe(token);
    expect(image.equals(Buffer.from(await form.get("image").arrayBuffer()))).toBe(true);
  }

  const client = twilio(account, TOKEN);
  client.api.baseUrl = `${pcx.gateway}/c/twilio`;
  expect(await client.messages.create({ to: "+15550100", from: "+15550101", body: "hi" })).toMatchObject({
    sid: "SM1",
  });
  expect(last()).toMatchObject({
    url: `/2010-04-01/Accounts/${account}/Messages.json`,
    headers: { authorization: basic(account, KEY) },
  });
  expect((await lastForm()).get("To")).toBe("+15550100");
  expect(upstream.holds(TOKEN)).toBe(false);
});

test("a model provider takes an OAuth2 token or an AWS signature, on every route", async () => {
  const issuer = await startIssuer();
  const provider = await startRecorder(({ headers }) => {
    const choice = { index: 0, message: { role: "assistant", content: headers.authorization }, finish_reason: "stop" };
    return JSON.stringify({
      id: "1",
      model: "m",
      choices: [choice],
      usage: { prompt_tokens: 1, completion_tokens: 1 },
    });
  });
  const connection = (auth) => ({ ...provider.connection, provider: "openai", auth });
  const pcx = await startPcx({
    connections: {
      azure: connection(issuer.auth),
      bedrock: connection({ type: "aws", ...AWS, region, service: "bedrock" }),
    },
  });
  const messages = [{ role: "user", content: "hi" }];
  const routes = [
    (name) => openAiAt(`${pcx.gateway}/c/${name}`).chat.completions.create({ model: "m", messages }),
    (name) => openAiAt(`${pcx.gateway}/v1`).chat.completions.create({ model: `${name}/m`, messages }),
    (name) => pcx.owner.tools.call("models.chat", { model: `${name}/m`, messages }),
  ];
  for (const chat of routes) {
    expect(JSON.stringify(await chat("azure"))).toContain("Bearer *****");
    expect(provider.requests.at(-1).headers.authorization).toBe("Bearer access-token-number-1");
    await chat("bedrock");
    const signed = provider.requests.at(-1);
    expect(signed.headers["x-amz-content-sha256"]).toBe(hash("sha256", signed.body));
    expect(signedAgain(signed, "bedrock").authHeader()).toBe(signed.headers.authorization);
  }
});
