import { generateKeyPairSync, X509Certificate } from "node:crypto";
import { isIP } from "node:net";
import { join } from "node:path";
import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { caBinding } from "../../access/ca.ts";
import { CA_LIFE_MS, createCa, issueForHost, issuerOf, newPrivateKey } from "../../access/certificates.ts";
import { createKeyFile, Keyring } from "../../access/keyring.ts";
import type { Broadcast } from "../../mesh/mesh.ts";
import type { Replica } from "../../mesh/replica.ts";
import { withoutBrackets } from "../../proto/http.ts";
import { HOUR } from "../../proto/units.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { HostCertificates, MAX_CACHED_CERTIFICATES, WAIT_FOR_CA_MS } from "./host-certificates.ts";

async function setUp({ withCa = true } = {}) {
  const file = join(scratchFolder(), "key");
  createKeyFile(file);
  const keyring = new Keyring(file);
  const { cert, key } = await createCa();
  const ca = { owner: "api", certificate: cert, chain: [], others: [], secret: "id" };
  const sealed = keyring.seal(keyring.newest, caBinding(ca), key);
  const replica = { get: () => (withCa ? { value: ca } : undefined), secret: () => sealed, onChange: () => () => {} };
  const broadcast = { publish: vi.fn() };
  onTestFinished(() => void vi.useRealTimers());
  const certificates = new HostCertificates(replica as unknown as Replica, keyring, broadcast as unknown as Broadcast);
  return { certificates, broadcast, ca: new X509Certificate(cert) };
}

test("a certificate names its one host, be that an IPv6 address or a name too long for a common name", async () => {
  const { certificates, ca } = await setUp();
  const long = `${"a".repeat(63)}.${"b".repeat(63)}.test`;
  const [byAddress, byName] = await Promise.all(
    ["2001:db8::1", long].map(async (host) => new X509Certificate((await certificates.for(host)).cert)),
  );
  expect(byAddress.checkIP("2001:db8::1")).toBe("2001:db8::1");
  expect(byName.subjectAltName).toBe(`DNS:${long}`);
  for (const each of [byAddress, byName]) expect([each.ca, each.verify(ca.publicKey)]).toEqual([false, true]);
});

test("OpenSSL finds any host in its certificate, and the CA as its issuer", async () => {
  const { certificates, ca } = await setUp();
  const groups = fc.array(fc.constantFrom("0", "0", "1", "db8", "ffff"), { minLength: 8, maxLength: 8 });
  const names = fc.domain().filter((name) => !name.includes("xn--"));
  const written = fc.oneof(
    names,
    fc.ipV4(),
    groups.map((each) => `[${each.join(":")}]`),
  );
  const property = fc.asyncProperty(written, async (text) => {
    const host = withoutBrackets(new URL(`https://${text}`).hostname);
    const leaf = new X509Certificate((await certificates.for(host)).cert);
    expect(isIP(host) ? leaf.checkIP(host) : leaf.checkHost(host, { subject: "never" })).toBe(host);
    expect([leaf.checkIssued(ca), leaf.verify(ca.publicKey)]).toEqual([true, true]);
    // Positive, and of at most 20 bytes, as RFC 5280 asks.
    expect(leaf.serialNumber).toMatch(/^[\dA-F]{16,40}$/);
  });
  await fc.assert(property, { numRuns: 60 });
});

test.for([
  ["P-256", "02"],
  ["P-384", "03"],
  ["P-521", "04"],
])("a CA on %s signs with the hash that goes with its curve", async ([namedCurve, lastArc]) => {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve });
  const key = privateKey.export({ type: "pkcs8", format: "pem" }) as string;
  const issuer = await issuerOf({ ...(await createCa()), key });
  const leaf = new X509Certificate(await issueForHost("a.test", newPrivateKey(), issuer));
  // The signature's AlgorithmIdentifier.
  expect(leaf.raw.toString("hex")).toContain(`300a06082a8648ce3d0403${lastArc}`);
  expect(leaf.verify(publicKey)).toBe(true);
});

test("a certificate is made once, and again when it is half spent or the cache has dropped it", async () => {
  const { certificates } = await setUp();
  const [first, same] = await Promise.all([certificates.for("a.test"), certificates.for("a.test")]);
  expect(same).toBe(first);
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 12 * HOUR });
  const second = await certificates.for("a.test");
  expect(Date.parse(new X509Certificate(second.cert).validTo)).toBeGreaterThan(Date.now() + 23 * HOUR);

  for (let count = 0; count < MAX_CACHED_CERTIFICATES; count++) await certificates.for(`${count}.test`);
  expect(await certificates.for("a.test")).not.toBe(second);
});

test("an expired CA signs nothing, and the refusal says what to do", async () => {
  const { certificates } = await setUp();
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + CA_LIFE_MS });
  await expect(certificates.for("a.test")).rejects.toThrow(/expired at .*pcx ca rotate/);
});

test("with no CA and no host to make one, tunnels wait together and are then refused", async () => {
  const { certificates, broadcast } = await setUp({ withCa: false });
  vi.useFakeTimers();
  const refused = ["a.test", "b.test"].map((host) => expect(certificates.for(host)).rejects.toThrow("no CA yet"));
  await vi.advanceTimersByTimeAsync(WAIT_FOR_CA_MS);
  await Promise.all(refused);
  expect(broadcast.publish).toHaveBeenCalledTimes(1);
});
