import fc from "fast-check";
import { expect, test } from "vitest";
import { damaged, textFrom } from "../../testkit/fuzz.ts";
import { isToken } from "./grant.ts";
import { fieldsOf, quoteError } from "./reply-fields.ts";
import { aws } from "./types/aws.ts";
import { oauth2 } from "./types/oauth2.ts";
import { vaultAppRole } from "./types/vault.ts";

const SECRET = "a-secret-0123456789";
const PIECES = ["<", ">", "</", "&", "&amp;", "&#13;", "&#x41;", '"', "{", "}", "null", "-", "e999", "\n", "é", SECRET];
const stsReply = (token) =>
  `<Result xmlns="https://sts.test/"><Credentials><AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>k</SecretAccessKey>
  <SessionToken>${token}</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></Result>`;

test("text in XML reads the same however its characters are escaped", () => {
  const NAMED = { "&": "&amp;", "<": "&lt;", ">": "&gt;", '"': "&quot;", "'": "&apos;" };
  const escapes = [
    (character) => NAMED[character] ?? character,
    (character) => `&#${character.charCodeAt(0)};`,
    (character) => `&#x${character.charCodeAt(0).toString(16)};`,
  ];
  fc.assert(
    fc.property(textFrom([..."a+/=&<>\"'#;", "&amp;", "&#65;"], 20), fc.constantFrom(...escapes), (token, write) => {
      expect(fieldsOf(stsReply([...token].map(write).join(""))).SessionToken).toBe(token);
    }),
  );
});

test.each([
  ["STS", aws({ region: "us-east-1", roleArn: "arn" }), stsReply("t")],
  ["OAuth2", oauth2({ tokenUrl: "https://issuer.test" }), '{"access_token":"t","expires_in":60,"error":"no"}'],
  ["Vault", vaultAppRole({}, new URL("https://vault.test")), '{"auth":{"client_token":"t","lease_duration":60}}'],
])("a damaged reply of %s gives a token that fits a header or none, and no secret is quoted", (_, { grant }, sound) => {
  expect(grant.read(fieldsOf(sound))).toMatchObject({ accessToken: "t" });
  fc.assert(
    fc.property(damaged(sound, PIECES), (text) => {
      const fields = fieldsOf(text);
      const { accessToken = "t", lifeMs = 1 } = grant.read(fields) ?? {};
      expect([isToken(accessToken), lifeMs > 0 && lifeMs < Infinity]).toEqual([true, true]);
      expect(quoteError(fields, [SECRET]) ?? "").not.toMatch(new RegExp(`${SECRET}|\n`));
    }),
  );
});
