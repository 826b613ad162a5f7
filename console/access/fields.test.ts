import { expect, test } from "vitest";
import { z } from "zod";
import { CallerSpec } from "../../proto/config/caller.ts";
import { Auth, ConnectionSpec } from "../../proto/config/connection.ts";
import { initialText, readForm, readPatch } from "../forms/fields.ts";
import { MAIN_RIGHTS } from "./callers/rights.ts";
import { limitFields } from "./common-fields.ts";
import { CREDENTIALS, MAILBOX } from "./connections/credentials.ts";
import { ENV, HEADERS, KINDS, LIMITS, PASS_HEADERS, TLS } from "./connections/kinds.ts";

test("text is read as it is really typed, and what is left empty is left out", () => {
  const typed = {
    url: " https://api.example.com \n",
    allow: "GET /a\r\n\r\n  POST /b \r\n",
    "limits.concurrency": " 8",
    private: " \n",
  };
  expect(readForm([...KINDS.api.endpoint, ...KINDS.api.rules, ...LIMITS], typed)).toEqual({
    url: "https://api.example.com",
    allow: ["GET /a", "POST /b"],
    limits: { concurrency: 8 },
  });
});

test("a patch holds only what changed, and never turns an empty list into no list", () => {
  const fields = [...KINDS.mail.rules, ...LIMITS];
  const stored = { mail: { recipientDomains: [], attempts: 2 }, private: ["10.0.0.0/8"], limits: { rate: "5/s" } };
  const untouched = Object.fromEntries(fields.map((field) => [field.path, initialText(field, stored)]));

  expect(readPatch(fields, untouched, stored)).toEqual({});
  expect(readPatch(fields, { ...untouched, "mail.attempts": "4", private: undefined }, stored)).toEqual({
    mail: { recipientDomains: [], attempts: 4 },
    private: null,
  });
});

test("rows keep their stored form until one is changed", () => {
  const stored = { budget: { usd: 5, per: "day" } };
  const typed = { "budget#0#usd": "5", "budget#0#per": "day" };

  expect(readPatch(KINDS.model.rules, typed, stored)).toEqual({});
  expect(readPatch(KINDS.model.rules, {}, stored)).toEqual({ budget: null });
  expect(readPatch(KINDS.model.rules, { ...typed, "budget#3#tokens": "900", "budget#3#per": "hour" }, stored)).toEqual({
    budget: [stored.budget, { tokens: 900, per: "hour" }],
  });
});

test("editing a caller's connections widens none of the others", () => {
  const connections = [
    "open",
    { name: "narrow", allow: ["GET /a", "POST /b"] },
    { name: "shut", allow: [] },
    { name: "asked", confirm: ["DELETE /**", { rule: "POST /a", approvers: ["ada", "the leads"] }] },
    { name: "both", allow: ["POST /b"], confirm: ["POST /b"] },
  ];
  const typed = `new\n${initialText(MAIN_RIGHTS[0], { connections })}`;
  expect(readPatch(MAIN_RIGHTS, { connections: typed }, { connections })).toEqual({
    connections: ["new", ...connections],
  });
});

test("the protocol is stored only when it is HTTP/2", () => {
  const fields = KINDS.api.advanced.filter(({ path }) => path === "http2");
  expect(readPatch(fields, { http2: "yes" }, {})).toEqual({ http2: true });
  expect(readPatch(fields, { http2: "" }, { http2: true })).toEqual({ http2: null });
});

test("every key of a connection has a field", () => {
  const ofKinds = Object.values(KINDS).flatMap(({ endpoint, rules, advanced = [] }) => [
    ...endpoint,
    ...rules,
    ...advanced,
  ]);
  const fields = [...ofKinds, ...LIMITS, ...TLS, HEADERS, PASS_HEADERS, ENV, MAILBOX];
  const { properties } = z.toJSONSchema(ConnectionSpec, { unrepresentable: "any" });
  expect(new Set(fields.map(({ path }) => path.split(".")[0]))).toEqual(new Set(Object.keys(properties)));
});

// A patch replaces a whole mapping, so a key that had no control would be lost on an edit.
test("every key of a credential, and of each mapping that a form edits, has a control", () => {
  const pathsOf = (fields) => fields.map(({ path }) => path).sort();
  const keysOf = (schema, path: string) =>
    Object.keys(schema.properties)
      .map((key) => `${path}.${key}`)
      .sort();
  const json = (schema) => z.toJSONSchema(schema, { unrepresentable: "any" });

  // These need a `tokenFile`, which only pcx.yaml may name.
  const ofRole = ["auth.roleArn", "auth.sessionName", "auth.stsUrl", "auth.tokenFile"];
  const types = json(Auth)
    .oneOf.map((auth) => [auth.properties.type.const, keysOf(auth, "auth").filter((key) => !ofRole.includes(key))])
    .filter(([type]) => type !== "vault-kubernetes");
  const controls = Object.entries(CREDENTIALS).map(([type, { fields }]) => [
    type,
    pathsOf([{ path: "auth.type" }, ...fields, ...(type === "oauth2" ? [MAILBOX] : [])]),
  ]);
  expect(Object.fromEntries(controls)).toEqual(Object.fromEntries(types));

  const { properties } = json(ConnectionSpec);
  const mappings = ["breaker", "limits", "mail", "tls"].flatMap((key) => keysOf(properties[key], key));
  expect(pathsOf([...LIMITS, ...KINDS.mail.rules, ...TLS]).filter((path) => path.includes("."))).toEqual(mappings);
  expect(pathsOf(limitFields("perHost"))).toEqual(keysOf(json(CallerSpec).properties.perHost, "perHost"));
});
