import { expect, test } from "vitest";
import { z } from "zod";
import { CallerSpec } from "../../../proto/config/caller.ts";
import { Auth, ConnectionSpec } from "../../../proto/config/connection.ts";
import { MAIN_RIGHTS } from "../callers/rights.ts";
import { CREDENTIALS, MAILBOX } from "../connections/credentials.ts";
import { KINDS, LIMITS, TLS } from "../connections/kinds.ts";
import { limitsAt } from "./shared.ts";
import { patchOf, specOf, textOf } from "./spec.ts";

test("text is read as it is really typed, and what is left empty is left out", () => {
  const typed = {
    url: " https://api.example.com \n",
    allow: "GET /a\r\n\r\n  POST /b \r\n",
    "limits.concurrency": " 8",
    private: " \n",
  };
  expect(specOf([...KINDS.api.where, ...KINDS.api.rules, ...LIMITS], typed)).toEqual({
    url: "https://api.example.com",
    allow: ["GET /a", "POST /b"],
    limits: { concurrency: 8 },
  });
});

test("a patch holds only what changed, and never turns an empty list into no list", () => {
  const parts = [...KINDS.mail.rules, ...LIMITS];
  const stored = { mail: { recipientDomains: [], attempts: 2 }, private: ["10.0.0.0/8"], limits: { rate: "5/s" } };
  const untouched = Object.fromEntries(parts.map((part) => [part.path, textOf(part, stored)]));

  expect(patchOf(parts, untouched, stored)).toEqual({});
  expect(patchOf(parts, { ...untouched, "mail.attempts": "4", private: undefined }, stored)).toEqual({
    mail: { recipientDomains: [], attempts: 4 },
    private: null,
  });
});

test("rows keep their stored form until one is changed", () => {
  const stored = { budget: { usd: 5, per: "day" } };
  const typed = { "budget#0#usd": "5", "budget#0#per": "day" };

  expect(patchOf(KINDS.model.rules, typed, stored)).toEqual({});
  expect(patchOf(KINDS.model.rules, {}, stored)).toEqual({ budget: null });
  expect(patchOf(KINDS.model.rules, { ...typed, "budget#3#tokens": "900", "budget#3#per": "hour" }, stored)).toEqual({
    budget: [stored.budget, { tokens: 900, per: "hour" }],
  });
});

test("editing a caller's connections widens none of the others", () => {
  const connections = ["open", { name: "narrow", allow: ["GET /a", "POST /b"] }, { name: "shut", allow: [] }];
  const typed = `new\n${textOf(MAIN_RIGHTS[0], { connections })}`;
  expect(patchOf(MAIN_RIGHTS, { connections: typed }, { connections })).toEqual({
    connections: ["new", ...connections],
  });
});

// A patch replaces a whole mapping, so a key that had no control would be lost on an edit.
test("every key of a credential, and of each mapping that a form edits, has a control", () => {
  const pathsOf = (parts) => parts.map(({ path }) => path).sort();
  const keysOf = (schema, path: string) =>
    Object.keys(schema.properties)
      .map((key) => `${path}.${key}`)
      .sort();
  const json = (schema) => z.toJSONSchema(schema, { unrepresentable: "any" });

  const types = json(Auth).oneOf.map((auth) => [auth.properties.type.const, keysOf(auth, "auth")]);
  const controls = Object.entries(CREDENTIALS).map(([type, { parts }]) => [
    type,
    pathsOf([{ path: "auth.type" }, ...parts, ...(type === "oauth2" ? [MAILBOX] : [])]),
  ]);
  expect(Object.fromEntries(controls)).toEqual(Object.fromEntries(types));

  const { properties } = json(ConnectionSpec);
  const mappings = ["breaker", "limits", "mail", "tls"].flatMap((key) => keysOf(properties[key], key));
  expect(pathsOf([...LIMITS, ...KINDS.mail.rules, ...TLS]).filter((path) => path.includes("."))).toEqual(mappings);
  expect(pathsOf(limitsAt("perHost"))).toEqual(keysOf(json(CallerSpec).properties.perHost, "perHost"));
});
