import { expect, test } from "vitest";
import { ehloNameOf } from "./rules.ts";

const from = "Ops <ops@example.com>";

test.each([
  ["gw1.example.net", { from }, "gw1.example.net"],
  ["gw1.example.net", { from, mail: { ehlo: "out.example.com" } }, "out.example.com"],
  ["pcx-7d4b9c", { from }, "example.com"],
  ["localhost.localdomain", { from }, "example.com"],
  ["Adas-MacBook.local", { from }, "example.com"],
  ["10.0.0.7", { from }, "example.com"],
  ["vm", { mail: { senders: ["*@*.example.com", "*@news.example.com"] } }, "news.example.com"],
  ["vm", {}, "[IPv6:2001:db8::7]"],
])("the machine %s, with %j, greets as %s", (machine, connection, name) => {
  expect(ehloNameOf(connection, machine, "2001:db8::7")).toBe(name);
});
