import fc from "fast-check";
import { load } from "js-yaml";
import { expect, test } from "vitest";
import { Manifest } from "../../proto/config/manifest.ts";
import { describeRefusals } from "./refusals.ts";

function suggested(refusals: object[], workspace = "default") {
  const items = refusals.map((refusal) => ({ count: 1, detail: "it matches no rule", ...refusal }));
  const lines = describeRefusals({ items, more: false }, { workspace, caller: "coder" });
  const at = lines.findIndex((line) => line.startsWith("To allow"));
  return at < 0 ? undefined : load(lines.slice(at + 1).join("\n"));
}
const toHost = (host: string, port = 443) => ({ rule: "hosts", host, port });
const toPath = (path: string, rule = "connection's allow") => ({ rule, connection: "api", method: "GET", path });

test("the lines are a valid part of pcx.yaml, in the caller's workspace", () => {
  const hosts = [toHost("a.test"), toHost("a.test", 80), toHost("null", 8443), toHost("2606:4700::1")];
  const lines = suggested([...hosts, toPath("/a:b"), toPath("/b", "caller's allow")], "shop");
  const callers = {
    coder: { hosts: ["a.test", "null:8443", "[2606:4700::1]"], connections: [{ name: "api", allow: ["GET /b"] }] },
  };
  expect(lines).toEqual({ workspaces: { shop: { callers, connections: { api: { allow: ["GET /a:b"] } } } } });
  expect(Manifest.safeParse({ callers }).success).toBe(true);
});

test.for([
  toHost("*"),
  toHost("**.com"),
  toHost("${HOME}"),
  toPath("/**"),
  toPath("/%2a%2a"),
  toPath("/repos/%2A", "caller's allow"),
  toPath("/${file:.pcx/key}"),
  toPath("/a\n  admin: {}"),
  { ...toPath("/a"), method: "*" },
  { rule: "connections", connection: "*" },
  { ...toHost("a.test"), rule: "denyHosts: a.test" },
  { ...toHost("a.test"), rule: "address: private" },
])("nothing is suggested for %j", (refusal) => expect(suggested([refusal])).toBeUndefined());

test("whatever a program asks for, a suggestion is that text and nothing more", () => {
  fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."a1/.:-_ #'\"\n*${}[],&!%@~") }), (text) => {
      const onlyThat = { connections: { api: { allow: [`GET /${text}`] } } };
      expect([undefined, onlyThat]).toContainEqual(suggested([toPath(`/${text}`)]));
    }),
  );
});
