import { load } from "js-yaml";
import { expect, test } from "vitest";
import { MAX_LOGGED_PATH_LENGTH } from "../../gateway/telemetry/records.ts";
import { asYaml, narrowestRule } from "./narrowest-rule.ts";

const caller = { workspace: "lab", name: "007", connections: ["other", { name: "api", allow: ["GET /a"] }] };
const connection = { workspace: "lab", name: "api", allow: ["GET /**"] };
const lineFor = (record, to = connection) => narrowestRule({ method: "POST", ...record }, caller, to)?.line;

test("each kind of refusal gains only what was asked for", () => {
  expect(lineFor({ rule: "connections", path: "/b?key=" })).toBe("api POST /b");
  expect(lineFor({ rule: "connection's allow", path: "/b" })).toBe("POST /b");
  expect(lineFor({ rule: "hosts", host: "a.test", port: 443 })).toBe("a.test:443");
  expect(lineFor({ rule: "hosts", host: "2001:db8::1", port: 80 })).toBe("[2001:db8::1]:80");
  expect(lineFor({ rule: "address: private", address: "10.1.2.3" })).toBe("10.1.2.3/32");
  expect(lineFor({ tool: "memory.get" })).toBe("memory.get");
});

test("nothing is offered that would allow more than the request, or undo a deliberate refusal", () => {
  for (const path of ["/**", "/a%2A", "/${KEY}", "/a b", "/".padEnd(MAX_LOGGED_PATH_LENGTH, "a"), undefined])
    expect(lineFor({ rule: "caller's allow", path }), path).toBeUndefined();
  expect(lineFor({ rule: "hosts", host: "*.test", port: 443 })).toBeUndefined();
  expect(lineFor({ tool: "*" })).toBeUndefined();
  for (const rule of ["address: metadata", "denyHosts: a.test", "caller disabled", "budget"])
    expect(lineFor({ rule, host: "a.test", port: 443, path: "/b", address: "10.1.2.3" }), rule).toBeUndefined();
  expect(lineFor({ rule: "connection's allow", path: "/b" }, { name: "llm", provider: "openai" })).toBeUndefined();
});

test("a model is added to the list that lacked it, and never makes a list or a wildcard", () => {
  const listed = { models: ["small"] };
  const offer = (refusedModel, refusedBy, lists = listed) =>
    narrowestRule({ rule: "models", refusedModel, refusedBy }, { ...caller, ...lists }, { ...connection, ...lists });
  expect(offer("maker/large", "sender")).toMatchObject({ kind: "caller", value: ["small", "api/maker/large"] });
  expect(offer("maker/large", "connection")).toMatchObject({ kind: "connection", value: ["small", "maker/large"] });
  for (const by of ["sender", "connection"])
    expect([offer("*", by), offer(undefined, by), offer("large", by, {})]).toEqual([undefined, undefined, undefined]);
});

test("the YAML keeps the rights that were there", () => {
  const widening = narrowestRule({ rule: "caller's allow", method: "PUT", path: "/it's:1" }, caller, connection);
  const connections = ["other", { name: "api", allow: ["GET /a", "PUT /it's:1"] }];
  expect(load(asYaml(widening))).toEqual({ workspaces: { lab: { callers: { "007": { connections } } } } });
});
