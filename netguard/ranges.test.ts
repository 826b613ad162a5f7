import { expect, test } from "vitest";
import { parseAddress } from "./address.ts";
import { contains, parseRange } from "./ranges.ts";

test.each([
  ["10.20.0.0/16", "10.20.255.255", "10.21.0.0"],
  [" 10.20.3.4 ", "::ffff:10.20.3.4", "10.20.3.5"],
  ["FD00::/8", "fdff::1", "fe00::"],
  ["::ffff:10.0.0.0/104", "10.1.2.3", "11.0.0.0"],
  ["0.0.0.0/0", "255.255.255.255", "::1"],
  ["::/0", "::1", "::ffff:127.0.0.1"],
])("%s holds %s and not %s", (text, within, outside) => {
  const range = parseRange(text);
  expect(contains(range, parseAddress(within))).toBe(true);
  expect(contains(range, parseAddress(outside))).toBe(false);
});

test.each([
  ["10.20.0.0/40", "from 0 to 32"],
  ["fd00::/129", "from 0 to 128"],
  ["10.20.3.4/16", "bits set past /16"],
  ["::ffff:0:0/64", "as IPv4"],
  ...["", "10.20/16", "010.0.0.0/8", "10.0.0.0/", "10.0.0.0/-1", "10.0.0.0/8/8", "corp.example", "fe80::%eth0/64"].map(
    (text) => [text, "write one like"],
  ),
])("%j is an error that names it", (text, advice) => {
  expect(() => parseRange(text)).toThrow(`"${text}" is not an address range`);
  expect(() => parseRange(text)).toThrow(advice);
});
