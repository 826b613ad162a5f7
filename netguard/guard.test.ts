import { networkInterfaces } from "node:os";
import { describe, expect, onTestFinished, test } from "vitest";
import { startDns } from "../testkit/dns.ts";
import { createGuard } from "./guard.ts";
import { parseRange } from "./ranges.ts";

const EVERYTHING = ["0.0.0.0/0", "::/0"];

// These tests only ask for verdicts. Nothing here connects.
async function setUp(records = {}, denyRanges = []) {
  const dns = await startDns(records, { ttl: 0 });
  const guard = createGuard({ dns: { servers: [dns.address] }, denyRanges });
  onTestFinished(() => guard.close());
  const check = (host, granted = [], port = 443) => guard.check({ host, port, granted: granted.map(parseRange) });
  return { dns, guard, check };
}

test("a grant opens its range and no more", async () => {
  const { check } = await setUp();
  const granted = ["10.20.0.0/16"];
  expect(await check("10.20.3.4", granted)).toEqual({ allow: true, addresses: ["10.20.3.4"], reason: "granted" });
  expect(await check("10.21.0.1", granted)).toMatchObject({ allow: false, reason: "private" });
  expect(await check("11.0.0.1", granted)).toMatchObject({ allow: true, reason: "public" });
});

test("with grantedOnly, one public answer refuses the name, whatever is granted", async () => {
  const { guard } = await setUp({ "relay.test": ["10.20.0.1"], "moved.test": ["10.20.0.1", "11.0.0.1"] });
  const check = (host) => guard.check({ host, port: 25, granted: EVERYTHING.map(parseRange), grantedOnly: true });
  expect(await check("relay.test")).toMatchObject({ allow: true, reason: "granted" });
  expect(await check("moved.test")).toMatchObject({ allow: false, address: "11.0.0.1", reason: "public" });
});

test("a denied range is refused in every spelling and wrapping, public or granted", async () => {
  const records = { "mixed.test": ["11.0.1.1", "11.0.0.7"] };
  const { check } = await setUp(records, ["11.0.0.0/24", "10.20.0.0/16", "2600:1::/32", "127.0.0.1"]);
  const spellings = ["11.0.0.7", "11.7", "0xb000007", "184549383", "013.0.0.7", "[::ffff:b00:7]", "11.0.0.7."];
  const wrappings = ["64:ff9b::11.0.0.7", "2002:b00:7::1", "::11.0.0.7", "64:ff9b:1::11.0.0.7"];
  for (const host of [...spellings, ...wrappings, "mixed.test", "10.20.3.4", "2600:1:0::7", "0.0.0.0"])
    expect(await check(host, EVERYTHING), host).toMatchObject({ allow: false, reason: "deny-range" });
  for (const host of ["11.0.1.0", "64:ff9b::11.0.1.0", "10.21.0.0", "2600:2::7"])
    expect(await check(host, EVERYTHING), host).toMatchObject({ allow: true });
});

test("one inside answer refuses the name whole", async () => {
  const { check } = await setUp({ "mixed.test": ["11.0.0.1", "fd00::1"], "clean.test": ["11.0.0.1", "2600::1"] });
  expect(await check("mixed.test")).toEqual({
    allow: false,
    addresses: ["11.0.0.1", "fd00::1"],
    address: "fd00::1",
    reason: "private",
    detail:
      "denied: url mixed.test resolves to fd00::1, which is not reached from here (private, loopback, link-local or reserved)",
  });
  expect(await check("clean.test")).toEqual({ allow: true, addresses: ["11.0.0.1", "2600::1"], reason: "public" });
});

test("no grant opens a metadata address", async () => {
  const { check } = await setUp();
  for (const host of [
    "169.254.169.254",
    "168.63.129.16",
    "[fd00:ec2::254]",
    "::ffff:a9fe:a9fe",
    "64:ff9b::a9fe:a9fe",
  ]) {
    expect(await check(host, EVERYTHING), host).toMatchObject({ allow: false, reason: "metadata" });
  }
  expect(await check("169.254.1.1", EVERYTHING)).toMatchObject({ allow: true });
});

describe("pcx's own listeners", () => {
  const assigned = Object.values(networkInterfaces()).flatMap((entries) => entries.map(({ address }) => address));
  const thisMachine = ["localhost", "127.0.0.9", "::1", "0.0.0.0", "[::]", "::ffff:0:0", ...assigned];

  test.each([
    ["127.0.0.1", ["127.1", "::ffff:127.0.0.1", "localhost", "0.0.0.0", "::"], "127.0.0.2"],
    ["0.0.0.0", thisMachine, "11.0.0.1"],
    ["::", thisMachine, "11.0.0.1"],
    ["11.0.0.1", ["11.0.0.1", "alias.test", "64:ff9b::11.0.0.1"], "11.0.0.2"],
    ["alias.test", ["11.0.0.1", "ALIAS.test."], "11.0.0.2"],
  ])("one on %s is refused by every way to it", async (listener, waysToIt, elsewhere) => {
    const { guard, check } = await setUp({ "alias.test": ["11.0.0.1"] });
    guard.forbid("admin", [{ host: listener, port: 7401 }]);
    for (const host of waysToIt) {
      expect(await check(host, EVERYTHING, 7401), host).toMatchObject({ allow: false, reason: "own-listener" });
      expect(await check(host, EVERYTHING, 7402), host).toMatchObject({ allow: true });
    }
    expect(await check(elsewhere, EVERYTHING, 7401)).toMatchObject({ allow: true });
  });

  test("an owner replaces only its own set", async () => {
    const { guard, check } = await setUp();
    guard.forbid("nats", [{ host: "11.0.0.1", port: 443 }]);
    guard.forbid("admin", [{ host: "11.0.0.2", port: 443 }]);
    guard.forbid("nats", [{ host: "11.0.0.3", port: 443 }]);
    const verdicts = await Promise.all(["11.0.0.1", "11.0.0.2", "11.0.0.3"].map((host) => check(host)));
    expect(verdicts.map(({ allow }) => allow)).toEqual([true, false, false]);
  });

  test("a listener's name that fails keeps its last addresses; with none known, its port is closed", async () => {
    const { dns, guard, check } = await setUp();
    guard.forbid("nats", [{ host: "nats.test", port: 4222 }]);
    dns.set("nats.test", "fail");
    await expect(check("11.0.0.2", [], 4222)).rejects.toThrow("nats.test:4222");
    expect(await check("11.0.0.2", [], 443)).toMatchObject({ allow: true });

    dns.set("nats.test", ["11.0.0.1"]);
    expect(await check("11.0.0.1", [], 4222)).toMatchObject({ allow: false });
    dns.set("nats.test", "fail");
    expect(await check("11.0.0.1", [], 4222)).toMatchObject({ allow: false });
    expect(await check("11.0.0.2", [], 4222)).toMatchObject({ allow: true });
  });
});
