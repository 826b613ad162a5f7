import { expect, test } from "vitest";
import { addressesOf } from "./relay-token-issuer.ts";

const BRIDGE = "172.17.0.1";
const GATEWAY = ["10.0.0.1", BRIDGE, "fe80::1"];
const ELSEWHERE = ["10.0.0.2", BRIDGE];

test.each([
  ["http://127.0.0.1:7400", GATEWAY, ["http://127.0.0.1:7400"]],
  ["http://127.0.0.1:7400", ELSEWHERE, []],
  ["http://0.0.0.0:7400", GATEWAY, ["http://127.0.0.1:7400"]],
  ["http://0.0.0.0:7400", ELSEWHERE, ["http://10.0.0.1:7400"]],
  ["https://[::]:443", GATEWAY, ["https://[::1]:443"]],
  ["https://10.0.0.1:7400", ELSEWHERE, ["https://10.0.0.1:7400"]],
])("a gateway on %s is offered to a node with the addresses %j as %j", (url, addresses, offered) => {
  const gateway = { report: { ready: true, proxy: { url }, addresses: GATEWAY } };
  expect(addressesOf(gateway, { report: { addresses } }).map((address) => address.url)).toEqual(offered);
});
