import fc from "fast-check";
import { expect, test } from "vitest";
import { classify } from "./index.ts";

const kindOf = (address) => classify(address).kind;
const groups = (bits) => `${(bits >>> 16).toString(16)}:${(bits & 0xffff).toString(16)}`;
const dotted = (bits) => [24, 16, 8, 0].map((shift) => (bits >>> shift) & 255).join(".");

test.each([
  // The address below a block, its first, its last, and the one above.
  ["private", "9.255.255.255", "10.0.0.0", "10.255.255.255", "11.0.0.0"],
  ["private", "172.15.255.255", "172.16.0.0", "172.31.255.255", "172.32.0.0"],
  ["private", "192.167.255.255", "192.168.0.0", "192.168.255.255", "192.169.0.0"],
  ["shared", "100.63.255.255", "100.64.0.0", "100.127.255.255", "100.128.0.0"],
  ["loopback", "126.255.255.255", "127.0.0.0", "127.255.255.255", "128.0.0.0"],
  ["link-local", "169.253.255.255", "169.254.0.0", "169.254.255.255", "169.255.0.0"],
  ["reserved", "191.255.255.255", "192.0.0.0", "192.0.0.255", "192.0.1.0"],
  ["reserved", "192.88.98.255", "192.88.99.0", "192.88.99.255", "192.88.100.0"],
  ["documentation", "192.0.1.255", "192.0.2.0", "192.0.2.255", "192.0.3.0"],
  ["documentation", "198.51.99.255", "198.51.100.0", "198.51.100.255", "198.51.101.0"],
  ["documentation", "203.0.112.255", "203.0.113.0", "203.0.113.255", "203.0.114.0"],
  ["benchmarking", "198.17.255.255", "198.18.0.0", "198.19.255.255", "198.20.0.0"],
  ["metadata", "168.63.129.15", "168.63.129.16", "168.63.129.16", "168.63.129.17"],
  ["documentation", "2001:db7:ffff::", "2001:db8::", "2001:db8:ffff::", "2001:db9::"],
  ["documentation", "3ffe:ffff::", "3fff::", "3fff:fff:ffff::", "3fff:1000::"],
  ["reserved", "2000:ffff::", "2001:1::", "2001:1ff:ffff::", "2001:200::"],
])("a %s block starts after %s", (kind, ...edges) => {
  expect(edges.map(kindOf)).toEqual(["public", kind, kind, "public"]);
});

test.each(
  Object.entries({
    loopback:
      "::1 ::0:1 0:0:0:0:0:0:0:1 [::1] ::1%lo 127.1 2130706433 0x7f.0.0.1 0177.0.0.1 0X7F000001 127.0.0.1. １２７。0.0.1",
    unspecified: "0.0.0.0 0 :: [::] ::ffff:0:0",
    private: "fc00:: FDFF:ffff::1 fec0::1 012.0.0.1 64:ff9b:1::808:808",
    "link-local": "fe80::1%eth0 [fe80::1%25eth0] febf::1",
    multicast: "224.0.0.0 239.255.255.255 ff02::1",
    broadcast: "255.255.255.255",
    benchmarking: "2001:2::1",
    reserved: "0.0.0.1 240.0.0.0 192.0.0.8 192.0.0.170 100::1 100:0:0:1::1 5f00::1 2001:10::1 4000::1 ::8.8.8.8",
    metadata:
      "169.254.169.254 169.254.170.2 169.254.170.23 100.100.100.200 192.0.0.192 fd00:ec2::254 fd00:ec2::23 fd20:ce::254 fd00:c1::a9fe:a9fe " +
      "169.254.169.252 169.254.42.42 169.254.0.23 100.96.0.96 fd00:a9fe:a9fe::1 fd00:42::42 fd00:100::100:200 fe80::a9fe:a9fe " +
      "100.80.80.80 fe80::a9fe:a9fe%eth0 64:ff9b::100.96.0.96",
    public:
      "8.8.8.8 134744072 223.255.255.255 192.0.0.9 192.0.0.10 192.31.196.1 2606:4700::1111 2001:1::1 2001:20::1 2001:4:112::1",
    invalid:
      "example.com localhost 8.8.8.8/8 8.8.8.8:80 8.8.8.8@x 8.8.8.8#x 8.8.8.256 8.8.8.8.8 08.8.8.8 [8.8.8.8] [::1 1::2::3",
  }),
)("these are %s", (kind, addresses) => {
  for (const address of addresses.split(" ")) {
    expect(classify(address), address).toEqual({ public: kind === "public", kind });
  }
});

test.each([
  ["64:ff9b::808:808", "public"],
  ["64:ff9b::10.0.0.1", "private"],
  ["::127.0.0.1", "loopback"],
  ["::ffff:0:10.0.0.1", "private"],
  ["2002:c0a8:101::1", "private"],
  ["2001:0:808:808::80ff:fffe", "loopback"], // Teredo's client, inverted
  ["2001:0:a00:1::f7f7:f7f7", "private"], // Teredo's server
  ["2001:0:808:808::f7f7:f7f7", "reserved"],
  ["64:ff9b:1:a9fe:a9:fe00::", "metadata"], // local NAT64, prefix /48
  ["64:ff9b:1:a9:fe:a9fe::", "metadata"], // /56
  ["64:ff9b:1:0:a9:fea9:fe00:0", "metadata"], // /64
  ["64:ff9b:1::a9fe:a9fe", "metadata"], // /96
])("%s is judged by the IPv4 address in it: %s", (address, kind) => {
  expect(kindOf(address)).toBe(kind);
});

test("no spelling or wrapping changes what an IPv4 address is", () => {
  const near = fc.constantFrom(0x0a00, 0x7f00, 0xa9fe, 0xac10, 0xc0a8, 0x6440, 0xc000, 0x0808);
  const addresses = fc.tuple(fc.oneof(near, fc.nat(0xffff)), fc.nat(0xffff)).map(([high, low]) => high * 65536 + low);
  fc.assert(
    fc.property(addresses, (bits) => {
      const spellings = [
        `${bits}`,
        `0x${bits.toString(16)}`,
        `0${bits.toString(8)}`,
        `${bits >>> 24}.${bits & 0xffffff}`,
        `::ffff:${dotted(bits)}`,
        `[0:0:0:0:0:FFFF:${groups(bits)}]`,
        `64:ff9b::${groups(bits)}`,
        `2002:${groups(bits)}::1`,
      ];
      expect(new Set(spellings.map(kindOf))).toEqual(new Set([kindOf(dotted(bits))]));
    }),
    { numRuns: 500 },
  );
});

test("text that is no address is never public, and never throws", () => {
  for (const text of ["", " 8.8.8.8", "8.8.\t8.8", "8.8.8.8\0"]) expect(kindOf(text)).toBe("invalid");
  const junk = fc.string({ unit: fc.constantFrom(..."0123456789abf.:[]/") });
  fc.assert(fc.property(junk, junk, (before, after) => kindOf(`${before}g${after}`) === "invalid"));
});
