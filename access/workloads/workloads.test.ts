import { createPublicKey, sign as signBytes } from "node:crypto";
import fc from "fast-check";
import { SignJWT, UnsecuredJWT } from "jose";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { CallerSpec } from "../../proto/config/caller.ts";
import { Documents } from "../../proto/config/documents.ts";
import { MAX_IDENTITIES, MAX_SUBJECT_LENGTH } from "../../proto/config/identities.ts";
import { keysIn, MAX_KEYS } from "../../proto/config/issuers.ts";
import { Manifest } from "../../proto/config/manifest.ts";
import { check } from "../../proto/validation.ts";
import { damaged } from "../../testkit/fuzz.ts";
import { makeKey, signJwt } from "../../testkit/issuer.ts";
import { many, testLimits, text } from "../../testkit/limits.ts";
import { Directory } from "../directory.ts";
import {
  ASK_FOR_KEYS_EVERY_MS,
  CLOCK_SKEW_MS,
  MAX_CACHED_BYTES,
  MAX_JWT_BYTES,
  MAX_WAITING,
  MAX_WAITING_PER_CLIENT,
  WAIT_FOR_KEYS_MS,
} from "./verifier.ts";

const URL = "https://cluster.test";
const BILLING = "system:serviceaccount:shop:billing";
const key = makeKey();
const now = () => Math.floor(Date.now() / 1000);
const sign = (claims = {}, by = key) => signJwt(by, { iss: URL, sub: BILLING, ...claims });
const refusal = (words) => ({ code: "unauthenticated", detail: expect.stringContaining(words) });

function setUp(identities = [{ issuer: "cluster", subject: BILLING }]) {
  const stored = new Map();
  const asked = [];
  const entries = (prefix) => [...stored].filter(([name]) => name.startsWith(prefix));
  const directory = new Directory(new Documents({ get: (name) => stored.get(name), entries }), {
    askForKeys: (issuer) => asked.push(issuer),
  });
  function put(name, value) {
    if (value) stored.set(name, { value });
    else stored.delete(name);
    directory.forget([name]);
  }
  const putCaller = (name, spec, workspace = "default") =>
    put(`caller/${workspace}/${name}`, { workspace, name, ...spec });
  const putKeys = (...keys) =>
    put("issuer-keys/cluster", { keys: keysIn(JSON.stringify({ keys: keys.map(({ jwk }) => jwk) })) });
  put("issuer/cluster", { name: "cluster", url: `${URL}/`, audience: ["pcx", "gateway"] });
  putKeys(key);
  putCaller("billing", { identities });
  /** The caller's name, or why there is none. */
  async function whose(signing, client = "") {
    const jwt = await signing;
    return (await directory.verify(jwt, client)) ?? directory.identify(jwt)?.caller.name;
  }
  return { directory, asked, put, putCaller, putKeys, whose };
}

function useFakeClock() {
  vi.useFakeTimers({ toFake: ["Date", "performance", "setTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
}

describe("a JWT", () => {
  test.for([
    ["audience", { aud: "vault" }, { aud: ["vault", "gateway"] }],
    ["audience", { aud: undefined }, { aud: "pcx" }],
    ["issuer", { iss: `${URL}.evil.test` }, { iss: `${URL}/` }],
    ["expired", { exp: now() - 1 }, { exp: now() + 600 }],
    ["no expiry", { exp: undefined }, {}],
    ["nbf", { nbf: now() + 600 }, { nbf: now() + 30 }],
    ["needs a subject", { sub: undefined }, {}],
    ["fits no caller", { sub: `${BILLING}-2` }, {}],
    ["characters", { padding: "x".repeat(MAX_JWT_BYTES) }, { padding: "x".repeat(MAX_JWT_BYTES / 2) }],
  ])("is refused for %s, and its twin passes", async ([words, wrong, right]) => {
    const { whose } = setUp();
    expect(await whose(sign(wrong))).toEqual(refusal(words));
    expect(await whose(sign(right))).toBe("billing");
  });

  test("passes only with an algorithm of its issuer's key, and that key's signature", async () => {
    const { whose, putKeys } = setUp();
    const [rsa, edwards] = [makeKey("RS256"), makeKey("EdDSA")];
    const pinned = { ...rsa, jwk: { ...rsa.jwk, alg: "RS256" } };
    putKeys(key, pinned, edwards);
    for (const each of [key, rsa, edwards, { ...key, jwk: {} }]) expect(await whose(sign({}, each))).toBe("billing");

    const claims = { iss: URL, sub: BILLING, aud: "pcx", exp: now() + 600 };
    const publicKey = Buffer.from(createPublicKey(rsa.privateKey).export({ type: "spki", format: "pem" }));
    const asSecret = new SignJWT(claims).setProtectedHeader({ alg: "HS256", kid: rsa.jwk.kid }).sign(publicKey);
    expect(await whose(asSecret)).toEqual(refusal("algorithm"));
    expect(await whose(new UnsecuredJWT(claims).encode())).toEqual(refusal("algorithm"));
    expect(await whose(sign({}, { ...rsa, alg: "PS256" }))).toEqual(refusal("alg"));
    expect(await whose(sign({}, { ...makeKey(), jwk: key.jwk }))).toEqual(refusal("signature"));
    const [header, , signature] = (await sign({ sub: "other" })).split(".");
    expect(await whose(`${header}.${(await sign()).split(".")[1]}.${signature}`)).toEqual(refusal("signature"));
  });

  test("of another type than an access or ID token is refused", async () => {
    const { whose } = setUp();
    const claims = { iss: URL, sub: BILLING, aud: "pcx", exp: now() + 600 };
    const typed = (typ) => whose(new SignJWT(claims).setProtectedHeader({ alg: key.alg, typ }).sign(key.privateKey));
    for (const typ of ["JWT", "JOSE", "at+jwt", "application/AT+JWT", "id_token+jwt"])
      expect(await typed(typ), typ).toBe("billing");
    for (const typ of ["logout+jwt", "application/secevent+JWT"]) expect(await typed(typ)).toEqual(refusal("typ"));
  });

  test("may have its header on several lines", async () => {
    const [, claims] = (await sign()).split(".");
    const signed = `${Buffer.from(JSON.stringify({ alg: key.alg }, null, 2)).toString("base64url")}.${claims}`;
    const signature = signBytes("sha256", Buffer.from(signed), { key: key.privateKey, dsaEncoding: "ieee-p1363" });
    expect(await setUp().whose(`${signed}.${signature.toString("base64url")}`)).toBe("billing");
  });

  test("that is damaged anywhere in what is signed is refused", async () => {
    const { whose } = setUp();
    const jwt = await sign();
    const [header, claims, signature] = jwt.split(".");
    const pieces = ['"', "{", "}", "[", "]", ",", ":", "null", "1", "\\", '"crit":["b64"],', '"__proto__":{},', "\0"];
    const damagedPart = (part) =>
      damaged(Buffer.from(part, "base64url").toString(), pieces).map((json) => Buffer.from(json).toString("base64url"));
    const signed = fc.oneof(
      damagedPart(header).map((part) => `${part}.${claims}`),
      damagedPart(claims).map((part) => `${header}.${part}`),
    );
    // Once an ask for keys has found none, and while the clock stands, no JWT waits for another.
    const unknown = await sign({}, makeKey());
    useFakeClock();
    await Promise.all([whose(unknown), vi.advanceTimersByTimeAsync(WAIT_FOR_KEYS_MS + 1)]);
    const property = fc.asyncProperty(signed, async (start) => {
      fc.pre(start !== `${header}.${claims}`);
      expect(await whose(`${start}.${signature}`)).toMatchObject({ code: "unauthenticated" });
    });
    await fc.assert(property, { numRuns: 300 });
    expect(await whose(jwt)).toBe("billing");
  });

  test("of one issuer is not taken for another's, though both have the same subject and key id", async () => {
    const { whose, put, putCaller } = setUp();
    const other = { ...makeKey(), jwk: undefined };
    other.jwk = { ...createPublicKey(other.privateKey).export({ format: "jwk" }), kid: key.jwk.kid };
    put("issuer/other", { name: "other", url: "https://other.test", audience: "pcx" });
    put("issuer-keys/other", { keys: [other.jwk] });
    putCaller("stranger", { identities: [{ issuer: "other", subject: "*" }] });
    expect(await whose(sign({}, other))).toEqual(refusal("signature"));
    expect(await whose(sign({ iss: "https://other.test" }, other))).toBe("stranger");
  });

  test("must fit the subject's pattern and every claim", async () => {
    const claims = { "kubernetes.io": { namespace: "shop-*" }, owner_id: 42, ref: ["main", "v*"], groups: "ops" };
    const { whose } = setUp([{ issuer: "cluster", subject: "system:*:billing", claims }]);
    const good = { "kubernetes.io": { namespace: "shop-eu" }, owner_id: "42", ref: "v2", groups: ["dev", "ops"] };
    expect(await whose(sign(good))).toBe("billing");
    for (const wrong of [
      { sub: "system:x:billing2" },
      { "kubernetes.io": { namespace: "bank" } },
      { "kubernetes.io": "shop-eu" },
      { owner_id: 421 },
      { ref: "dev" },
      { ref: undefined },
      { ref: { v: 1 } },
      { groups: ["dev"] },
    ])
      expect(await whose(sign({ ...good, ...wrong })), JSON.stringify(wrong)).toEqual(refusal("fits no caller"));
  });

  test("that fits two callers is refused with their names, and never stands for a person", async () => {
    const { directory, whose, putCaller } = setUp([
      { issuer: "cluster", subject: BILLING },
      { issuer: "cluster", subject: "system:*" },
    ]);
    const jwt = await sign();
    putCaller("ada", { kind: "person", identities: [{ issuer: "cluster", subject: "*" }] });
    expect(await whose(jwt)).toBe("billing");
    putCaller("all", { identities: [{ issuer: "cluster", subject: "*" }] }, "shop");
    expect(directory.identify(jwt)).toBeUndefined();
    expect(await whose(jwt)).toEqual(refusal("fits 2 callers (billing, shop/all)"));
  });

  test("is verified once, whatever else changes, and is known until it expires", async () => {
    const { directory, whose, putCaller, putKeys } = setUp();
    const jwt = await sign();
    expect(directory.identify(jwt)).toBeUndefined();
    await whose(jwt);
    putCaller("other", {});
    putKeys(key, makeKey());
    expect(directory.identify(jwt)).toMatchObject({ disabled: false, tokenId: expect.stringContaining(BILLING) });
    useFakeClock();
    vi.advanceTimersByTime(600_000);
    expect(directory.identify(jwt)).toBeUndefined();
  });

  test("that is known does not vouch for another with the same signature", async () => {
    const { directory, whose } = setUp();
    const [jwt, other] = [await sign(), await sign()];
    expect(await whose(jwt)).toBe("billing");
    expect(directory.identify(other.replace(/[^.]+$/, jwt.split(".")[2]))).toBeUndefined();
  });

  test.for([
    ["its identity", ({ putCaller }) => putCaller("billing", {}), false],
    ["its issuer", ({ put }) => put("issuer/cluster", undefined), false],
    ["its audience", ({ put }) => put("issuer/cluster", { name: "cluster", url: URL, audience: "new" }), true],
    ["its key", ({ putKeys }) => putKeys(makeKey()), true],
  ])("is no longer known once %s is removed", async ([, remove, goesOn]) => {
    const world = setUp();
    const jwt = await sign();
    await world.whose(jwt);
    const { tokenId } = world.directory.identify(jwt);
    remove(world);
    expect(world.directory.identify(jwt)).toBeUndefined();
    expect(world.directory.recheck(tokenId) !== undefined, "its open requests go on").toBe(goesOn);
  });
});

test("unknown key ids cause one ask at a time, and a request waits for the new key", async () => {
  const { whose, asked, putKeys } = setUp();
  const next = makeKey();
  const unknown = await Promise.all(
    Array.from({ length: 20 }, (_, kid) => sign({}, { ...key, jwk: { kid: `${kid}` } })),
  );
  const rotated = await sign({}, next);
  useFakeClock();
  const flood = Promise.all(unknown.map((jwt) => whose(jwt)));
  await vi.advanceTimersByTimeAsync(WAIT_FOR_KEYS_MS);
  expect(await flood).toEqual(unknown.map(() => refusal("kid")));
  expect(await whose(unknown[0])).toEqual(refusal("kid"));
  expect(asked).toEqual(["cluster"]);

  await vi.advanceTimersByTimeAsync(ASK_FOR_KEYS_EVERY_MS);
  const waiting = whose(rotated);
  await vi.advanceTimersByTimeAsync(0);
  expect(asked).toHaveLength(2);
  putKeys(key, next);
  expect(await waiting).toBe("billing");
  void whose(unknown[0]);
  await vi.advanceTimersByTimeAsync(0);
  expect(asked, "an ask that found a key delays no other").toHaveLength(3);
});

test("a JWT that names no key waits for a new one too, while a wrong signature by a named key asks for none", async () => {
  const { whose, asked, putKeys } = setUp();
  const next = makeKey();
  expect(await whose(sign({}, { ...next, jwk: key.jwk }))).toEqual(refusal("signature"));
  expect(asked).toEqual([]);
  const waiting = whose(sign({}, { ...next, jwk: {} }));
  await expect.poll(() => asked).toEqual(["cluster"]);
  putKeys(next);
  expect(await waiting).toBe("billing");
});

test("a key set may write unused members as null, and only its keys for verifying count", () => {
  const listed = [
    { ...key.jwk, kid: "padded", alg: null, n: null, use: null },
    { ...key.jwk, kid: "verifies", key_ops: ["verify"] },
    { ...key.jwk, kid: "derives", key_ops: ["deriveKey"] },
    { ...key.jwk, kid: "encrypts", use: "enc" },
    null,
  ];
  expect(keysIn(JSON.stringify({ keys: listed })).map(({ kid }) => kid)).toEqual(["padded", "verifies"]);
});

async function requireCaller(claims) {
  const found = await setUp([{ issuer: "cluster", subject: "*" }]).whose(sign(claims));
  if (found !== "billing") throw new Error(found.detail);
}

function startIn(seconds) {
  useFakeClock();
  return requireCaller({ nbf: now() + seconds });
}

testLimits([
  ["a subject", MAX_SUBJECT_LENGTH, (length) => requireCaller({ sub: text(length) }), "needs a subject"],
  ["seconds that an issuer's clock is ahead", CLOCK_SKEW_MS / 1000, startIn, "nbf"],
  ["an issuer's keys", MAX_KEYS, (count) => keysIn(JSON.stringify({ keys: many(count, () => key.jwk) })), "over 100"],
  [
    "a caller's identities",
    MAX_IDENTITIES,
    (count) => CallerSpec.parse({ identities: many(count, (at) => ({ certificate: `${at}.test` })) }),
    "100",
  ],
]);

test("32 MB of verified JWTs are kept, and one that was forgotten is verified again", async () => {
  const { directory, whose, putKeys } = setUp();
  const large = () => sign({ padding: text(MAX_JWT_BYTES * 0.7) });
  const oldest = await large();
  const others = await Promise.all(many(Math.floor(MAX_CACHED_BYTES / oldest.length) - 1, large));
  /** The directory has a cache of its own in front, which a change empties. */
  function isKept(jwt) {
    putKeys(key);
    return directory.identify(jwt) !== undefined;
  }
  for (const jwt of [oldest, ...others]) await whose(jwt);
  expect([oldest, ...others].every(isKept)).toBe(true);
  await whose(large());
  expect([isKept(oldest), isKept(others[0])]).toEqual([false, true]);
  expect(await whose(oldest)).toBe("billing");
});

test("when too many JWTs wait in all, only a client with none waiting may add one", async () => {
  const { directory } = setUp();
  const unknown = await sign({}, makeKey());
  useFakeClock();
  let count = 0;
  const verifyFrom = (client) => directory.verify(`${unknown}${count++}`, client);
  const waiting = [...many(MAX_WAITING, (at) => verifyFrom(`${at % 20}`)), verifyFrom("new")];
  expect(await Promise.all(["0", "new"].map(verifyFrom))).toMatchObject(many(2, () => ({ code: "overloaded" })));
  await vi.advanceTimersByTimeAsync(WAIT_FOR_KEYS_MS + 1);
  expect(new Set((await Promise.all(waiting)).map(({ code }) => code))).toEqual(new Set(["unauthenticated"]));
});

test("a flood of forged JWTs is cut at its client's limit, and another client's JWT does not wait for it", async () => {
  const { whose } = setUp();
  const [good, genuine] = [await sign(), await sign()];
  const forge = (number) => genuine.slice(0, -8) + String(number).padStart(6, "0") + genuine.slice(-2);
  let refused = 0;
  const flood = Array.from({ length: MAX_WAITING_PER_CLIENT + 1 }, (_, number) =>
    whose(forge(number), "flooder").finally(() => refused++),
  );
  expect(await whose(good, "honest")).toBe("billing");
  expect(refused).toBeLessThan(MAX_WAITING_PER_CLIENT / 2);
  const outcomes = await Promise.all(flood);
  expect(outcomes.slice(-2)).toMatchObject([refusal("signature"), { code: "overloaded" }]);
  expect(await whose(sign(), "flooder")).toBe("billing");
});

test("a certificate's name fits only a pattern of its own kind, until the certificate expires", () => {
  const { directory } = setUp([
    { certificate: "*.corp.test" },
    { certificate: "spiffe://corp/*" },
    { certificate: "CN=till" },
    { certificate: "Till.Shop.test" },
  ]);
  const whose = (name, expiresAt = Infinity) => {
    const found = directory.identifyCertificate({ names: ["unused.test", name], expiresAt });
    return found.caller?.name ?? found;
  };
  for (const name of ["a.corp.test", "spiffe://corp/billing", "CN=till"]) expect(whose(name)).toBe("billing");
  for (const name of ["spiffe://evil/a.corp.test", "CN=a.corp.test", "CN=spiffe://corp/billing", "till"])
    expect(whose(name)).toEqual(refusal("fits no caller"));
  for (const name of ["A.CORP.test", "till.SHOP.test"]) expect(whose(name)).toBe("billing");
  expect(whose("CN=Till")).toEqual(refusal("fits no caller"));
  expect(whose("a.corp.test", Date.now() - 1)).toEqual(refusal("expired"));
});

test("the file refuses what could never work, or would not be safe", () => {
  const messageFor = (schema, value) => check(schema, value).errors?.[0].message;
  const withIssuer = (spec) => messageFor(Manifest, { issuers: { cluster: { url: URL, audience: "pcx", ...spec } } });
  const identities = [{ issuer: "cluster", subject: BILLING }];
  expect(withIssuer({ jwks: JSON.stringify({ keys: [key.jwk] }) })).toBeUndefined();
  expect(withIssuer({ audience: undefined })).toContain("is missing");
  expect(withIssuer({ url: "http://cluster.test" })).toContain("https://");
  expect(withIssuer({ jwks: "http://cluster.test/keys" })).toContain("https://");
  expect(withIssuer({ jwks: '{"keys":[{"kty":"oct","k":"c2VjcmV0"}]}' })).toContain("no public");
  expect(messageFor(Manifest, { callers: { billing: { identities } } })).toContain("not among the issuers");
  expect(messageFor(CallerSpec, { kind: "agent", identities })).toBeUndefined();
  expect(messageFor(CallerSpec, { kind: "person", identities })).toContain("cannot be a person");
  expect(keysIn(JSON.stringify({ keys: [key.privateKey.export({ format: "jwk" })] }))[0]).not.toHaveProperty("d");
});
