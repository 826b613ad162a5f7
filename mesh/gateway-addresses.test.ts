import { expect, test } from "vitest";
import { many } from "../testkit/limits.ts";
import { gatewaysFor, MAX_OFFERED_ADDRESSES } from "./gateway-addresses.ts";

// No address here is dialled.
const BRIDGE = "172.17.0.1";
const GATEWAY = ["fe80::1", BRIDGE, "10.0.0.1"];
const ELSEWHERE = ["10.0.0.2", BRIDGE];

const gateway = (url, fingerprint?, addresses = GATEWAY) => ({ ready: true, addresses, proxy: { url, fingerprint } });
const urlsFor = (fleet, addresses, outside?) => gatewaysFor(fleet, { addresses, outside }).map(({ url }) => url);

test.each([
  ["http://127.0.0.1:7400", GATEWAY, ["http://127.0.0.1:7400"]],
  ["http://127.0.0.1:7400", ELSEWHERE, []],
  ["http://0.0.0.0:7400", GATEWAY, ["http://127.0.0.1:7400"]],
  ["http://0.0.0.0:7400", ELSEWHERE, ["http://10.0.0.1:7400"]],
  ["https://[::]:443", GATEWAY, ["https://[::1]:443"]],
  ["https://10.0.0.1:7400", ELSEWHERE, ["https://10.0.0.1:7400"]],
])("a gateway on %s is offered to a machine with the addresses %j as %j", (url, addresses, offered) => {
  expect(urlsFor([gateway(url)], addresses)).toEqual(offered);
});

test("a machine outside is sent to an inside address only with a certificate to expect", () => {
  const [plain, secure] = [gateway("http://0.0.0.0:7400"), gateway("https://0.0.0.0:7400", "AB")];
  const by = (publicUrl?) => ({ hostname: "pcx.test", publicUrl });
  expect(urlsFor([plain], GATEWAY, by())).toEqual(["http://127.0.0.1:7400"]);
  expect(urlsFor([plain, plain], ELSEWHERE, by())).toEqual(["http://pcx.test:7400"]);
  expect(urlsFor([secure], ELSEWHERE, by("https://egress.test"))).toEqual([
    "https://egress.test",
    "https://pcx.test:7400",
    "https://10.0.0.1:7400",
  ]);
  expect(urlsFor([{ ...plain, ready: false }], [], by("https://egress.test/below"))).toEqual([]);
});

test("a gateway on the same machine comes first, and the others share the load", () => {
  const far = many(MAX_OFFERED_ADDRESSES, (at) => gateway("http://0.0.0.0:7400", undefined, [`10.0.1.${at}`]));
  const lists = many(20, () => urlsFor([...far, gateway("http://0.0.0.0:7400")], GATEWAY));
  for (const list of lists) expect([list[0], list.length]).toEqual(["http://127.0.0.1:7400", MAX_OFFERED_ADDRESSES]);
  expect(new Set(lists.map((list) => list[1])).size).toBeGreaterThan(1);
});
