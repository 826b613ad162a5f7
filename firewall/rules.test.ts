import fc from "fast-check";
import { expect, test } from "vitest";
import { classify } from "../netguard/classify.ts";
import { parseRange } from "../netguard/ranges.ts";
import { BLOCKS } from "../netguard/table.ts";
import { FirewallSettings } from "../proto/config/firewall.ts";
import { covers, formatInterval } from "./intervals.ts";
import { shortfalls } from "./needs.ts";
import { uidsOf } from "./policy.ts";
import { chainsFor } from "./rules.ts";

const policy = { users: { gateway: "61001", sandbox: "61002" }, openings: [], ranges: [] };

/** The addresses that rules' texts list. */
function listedIn(rules) {
  const items = rules.flatMap(({ text }) => /^ip6? daddr [!= ]*\{([^}]*)\}/.exec(text)?.[1].split(",") ?? []);
  const spans = items.map((item) => {
    const [from, to = from] = item.split("-").map(parseRange);
    return { ...from, last: to.last };
  });
  return (address) => spans.some((span) => covers(span, parseRange(address)));
}

test("the rules and the guard agree on which addresses are public", () => {
  const isInside = listedIn(chainsFor(policy).public);
  const spelt = (family, value) => formatInterval({ family, first: value, last: value });
  const agrees = (address) => expect(isInside(address), address).toBe(!classify(address).public);
  const withWrappings = (family, value) => {
    agrees(spelt(family, value));
    if (family === 6) return;
    agrees(`64:ff9b::${spelt(4, value)}`);
    agrees(spelt(6, (0x2002n << 112n) + (value << 80n) + 1n));
  };

  for (const { family, first, last } of BLOCKS) {
    for (const edge of [first - 1n, first, last, last + 1n]) {
      withWrappings(family, BigInt.asUintN(family === 4 ? 32 : 128, edge));
    }
  }
  const anyAddress = fc.oneof(
    fc.tuple(fc.constant(4), fc.bigInt(0n, 2n ** 32n - 1n)),
    fc.tuple(fc.constant(6), fc.bigInt(2n ** 64n, 2n ** 126n)),
  );
  fc.assert(
    fc.property(anyAddress, ([family, value]) => withWrappings(family, value)),
    { numRuns: 200 },
  );
});

test("metadata addresses are refused before any range opens, but for a resolver's port 53", () => {
  const host = "169.254.169.254";
  const at = [parseRange(host)];
  const { gateway } = chainsFor({
    ...policy,
    ranges: ["169.254.0.0/16", "fc00::/7"].map(parseRange),
    openings: [
      { role: "gateway", purpose: "resolver", host, port: 53, at },
      { role: "gateway", purpose: "listed destination", host, port: 80, at },
    ],
  });
  const [resolver, ...rest] = gateway;
  const firstAccept = rest.findIndex(({ text }) => text.endsWith("accept"));
  const isRefused = listedIn(rest.slice(0, firstAccept).filter(({ text }) => text.endsWith("goto refuse")));

  expect(resolver.text).toBe(`ip daddr { ${host} } meta l4proto { tcp, udp } th dport 53 accept`);
  const metadata = BLOCKS.filter(({ kind }) => kind === "metadata").map(({ text }) => text);
  expect([...metadata, `64:ff9b::${host}`].filter((address) => !isRefused(address))).toEqual([]);
  expect(["169.254.169.253", "fd00:ec2::253"].filter(isRefused)).toEqual([]);
});

test("denied ranges are refused to every user, after pcx's own openings and before any range opens", () => {
  const nats = { role: "gateway", purpose: "NATS server", host: "10.0.0.5", port: 4222, at: [parseRange("10.0.0.5")] };
  const [ranges, denied] = [["10.0.0.0/8"], ["10.0.0.0/24", "11.0.0.0/24"]].map((texts) => texts.map(parseRange));
  const { gateway, sandbox } = chainsFor({ ...policy, openings: [nats], ranges, denied });
  const reasons = gateway.map(({ comment }) => comment.split(" ")[0]);
  expect([...new Set(reasons)]).toEqual(["metadata", "NATS", "denyRanges", "private", "public", "everything"]);
  for (const rules of [gateway, sandbox]) {
    const isRefused = listedIn(rules.filter(({ comment }) => comment.startsWith("denyRanges")));
    expect(["10.0.0.7", "11.0.0.7", "64:ff9b::11.0.0.7", "11.0.1.0"].map(isRefused)).toEqual([true, true, true, false]);
  }
});

test("rules fall short when they lack an opening or a range, or open a range that is no longer used", () => {
  const nats = { role: "gateway", purpose: "NATS server", host: "10.0.0.5", port: 4222 };
  const served = { openings: [nats], usedRanges: ["10.20.0.0/16"], standingRanges: ["10.30.0.0/17", "10.30.128.0/17"] };
  const against = (changes) => shortfalls("gateway", { ...served, ...changes }, served);

  expect(against({ usedRanges: ["10.20.0.0/16", "10.30.0.0/16"] })).toEqual([]);
  expect(against({ usedRanges: ["10.20.0.0/15"] })).toEqual([expect.stringContaining("do not open 10.20.0.0/15")]);
  expect(against({ deniedRanges: ["11.0.0.0/24"] })).toEqual(["they do not refuse 11.0.0.0/24 of denyRanges"]);
  expect(against({ usedRanges: [] })).toEqual(["they open 10.20.0.0/16, which nothing uses"]);
  expect(against({ openings: [{ ...nats, port: 4223 }] })).toEqual([
    "they do not open the NATS server at 10.0.0.5:4223",
  ]);
});

test("a user is a name or a number that is not root's, exists, and has one role", () => {
  const isValid = (gateway) => FirewallSettings.safeParse({ users: { gateway } }).success;
  expect(["pcx", 61_001, "61001"].filter(isValid)).toHaveLength(3);
  expect(["root", 0, "00", -1, 'a" accept', "-u", ""].filter(isValid)).toEqual([]);

  expect(uidsOf({ gateway: "61001", sandbox: "nobody" })).toEqual({ gateway: 61_001, sandbox: expect.any(Number) });
  expect(() => uidsOf({ gateway: "no-such-user" })).toThrow("there is no such user");
  expect(() => uidsOf({ gateway: "61001", node: "61001" })).toThrow("already has a role");
});
