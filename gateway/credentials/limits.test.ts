import { randomBytes } from "node:crypto";
import { forThisFile } from "../../testkit/lifetime.ts";
import { testLimits, text } from "../../testkit/limits.ts";
import { startPcx } from "../../testkit/pcx.ts";
import { startUpstream } from "../../testkit/upstream.ts";
import { MAX_TOKEN_LENGTH } from "./grant.ts";
import { MAX_HASHED_BYTES } from "./sigv4.ts";
import { oauth2 } from "./types/oauth2.ts";
import { MAX_SIGNED_BYTES } from "./types/standard-webhooks.ts";

const shared = forThisFile(async () => {
  const { connection } = await startUpstream((request, response) => request.resume().on("end", () => response.end()));
  const keys = { accessKeyId: "AKIA0123456789", secretAccessKey: "aws-secret-0123456789" };
  const connections = {
    aws: { ...connection, auth: { type: "aws", region: "us-east-1", service: "sqs", ...keys } },
    hook: { ...connection, auth: { type: "standard-webhooks", secret: `whsec_${randomBytes(24).toString("base64")}` } },
  };
  return { pcx: await startPcx({ connections }) };
});

const posting = (name) => async (bytes) => {
  const { status } = await shared.pcx.ask(`/c/${name}/`, {
    method: "POST",
    body: Buffer.alloc(bytes),
    headers: { connection: "keep-alive" },
  });
  if (status !== 200) throw new Error(`${status}`);
};

function readToken(length) {
  if (!oauth2({ tokenUrl: "https://issuer.test" }).grant.read({ access_token: text(length) }))
    throw new Error("no token");
}

testLimits([
  ["the bytes of a body that is hashed for AWS", MAX_HASHED_BYTES, posting("aws"), "413"],
  ["the bytes of a body that is signed as a webhook", MAX_SIGNED_BYTES, posting("hook"), "413"],
  ["the characters of a token that an issuer gives", MAX_TOKEN_LENGTH, readToken, "no token"],
]);
