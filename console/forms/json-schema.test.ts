import { expect, test } from "vitest";
import { readForm, withDefaults } from "./fields.ts";
import { fieldFromSchema } from "./json-schema.ts";

/** What a form for these properties sends, when its controls hold `typed`. */
function submit(properties: object, typed: Record<string, string>) {
  const fields = [fieldFromSchema({ type: "object", properties }, "form")];
  const values = Object.fromEntries(Object.entries(typed).map(([name, text]) => [`form#${name}`, text]));
  return readForm(fields, values, withDefaults(fields)).form;
}

test("a default is sent while it is shown, and is not merged into what replaces it", () => {
  const properties = { options: { type: "object", default: { notify: true, limit: 10 } } };
  expect(submit(properties, { options: '{"notify":true,"limit":10}' })).toEqual({
    options: { notify: true, limit: 10 },
  });
  expect(submit(properties, { options: '{"limit":1}' })).toEqual({ options: { limit: 1 } });
});

test("an emptied field is sent empty if it has a default, and left out if it has none", () => {
  const properties = {
    note: { type: "string", default: "hello" },
    tags: { type: "array", items: { type: "string" }, default: ["a"] },
    range: { type: "object", properties: { from: { type: "integer" } }, default: { from: 1 } },
    other: { type: "string" },
    others: { type: "array", items: { type: "string" } },
  };
  expect(submit(properties, {})).toEqual({ note: "", tags: [], range: {} });
});

test.each([{ type: "integer" }, { type: "object" }])("%o must be filled in only if it has a default", (schema) => {
  expect(fieldFromSchema({ ...schema, default: 1 }, "x")).toMatchObject({ required: true });
  expect(fieldFromSchema(schema, "x")).toMatchObject({ required: false });
});

test("a list of objects keeps their types, their whitespace and every digit", () => {
  const line = {
    type: "object",
    properties: {
      id: { type: "integer" },
      gift: { type: "boolean" },
      note: { type: "string" },
    },
  };
  const typed = {
    "lines#0#item#id": "7615917337495251239",
    "lines#2#item#gift": "=false",
    "lines#2#item#note": " as typed ",
  };
  expect(submit({ lines: { type: "array", items: line } }, typed)).toEqual({
    lines: [{ id: 7615917337495251239n }, { gift: false, note: " as typed " }],
  });
});

test("a key may have any name", () => {
  const text = { type: "string" };
  const properties = { "a.b#1%": text, constructor: text, ["__proto__"]: { type: "object", properties: { x: text } } };
  const sent = submit(properties, { "a%2eb%231%25": "one", "__proto__#x": "two" });
  expect(JSON.stringify(sent)).toBe('{"a.b#1%":"one","__proto__":{"x":"two"}}');
});
