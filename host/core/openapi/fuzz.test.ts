import fc from "fast-check";
import { expect, test } from "vitest";
import { hasCode } from "../../../proto/failure.ts";
import { isObject } from "../../../proto/module/json.ts";
import { prepareOpenApi } from "./prepare.ts";
import { ApiTools } from "./tools.ts";

const ref = (name) => ({ $ref: `#/components/${name}` });
const json = (schema) => ({ content: { "application/json": { schema } } });
const SOUND = {
  openapi: "3.0.3",
  info: { title: "Shop", version: "1" },
  servers: [{ url: "/" }],
  paths: {
    "/orders/{id}": {
      parameters: [ref("parameters/id")],
      put: {
        operationId: "put",
        parameters: [{ name: "q", in: "query", explode: false, schema: { type: "array", items: { enum: ["a"] } } }],
        requestBody: json(ref("schemas/Order")),
        responses: { 200: json(ref("schemas/Order")) },
      },
    },
  },
  components: {
    parameters: { id: { name: "id", in: "path", schema: { type: "string", minLength: 1 } } },
    schemas: {
      Order: { allOf: [ref("schemas/Base")], required: ["n"], additionalProperties: false },
      Base: { properties: { n: { oneOf: [{ type: "integer", nullable: true }] }, parent: ref("schemas/Order") } },
    },
  },
};
const INPUT = { id: "7", q: ["a"], body: { n: 1 } };
const ODD_VALUES = [
  ...[null, true, -1, 0.5, "", "object", [], [null], [[]], {}],
  ...["#/", "#/%", "#/openapi", "#/openapi/0/x", "#/components/schemas/Order", "#/components/parameters/id"],
  ...[ref("schemas/Order"), ref("schemas/Base"), ref("parameters/id"), ref("none"), { $ref: "#/paths" }],
];

function placesIn(value, keys = []) {
  if (!(value instanceof Object)) return [];
  return Object.keys(value).flatMap((key) => [[...keys, key], ...placesIn(value[key], [...keys, key])]);
}

/** A model's provider refuses the whole call for one such part of one tool. */
function malformedIn(schema) {
  const { properties = {}, additionalProperties: others = true, anyOf = [{}], items } = schema;
  if (!isObject(properties) || anyOf.length === 0 || !(typeof others === "boolean" || isObject(others)))
    return [schema];
  return [...Object.values(properties), ...(schema.anyOf ?? []), others, items].filter(isObject).flatMap(malformedIn);
}

async function requestFrom(document) {
  const { config } = await prepareOpenApi("shop", { openapi: { operations: ["*"] } }, document);
  const tools = await ApiTools.of(JSON.parse(JSON.stringify(config.openapi.document)), {
    name: "shop",
    operations: ["*"],
  });
  const [{ name, input }] = tools.declaration.tools;
  expect(malformedIn(input)).toEqual([]);
  return tools.requestFor(name, INPUT);
}

test("a damaged description gives a tool that can be called, or is refused in words", async () => {
  expect(await requestFrom(SOUND)).toMatchObject({ method: "PUT", path: "/orders/7?q=a", body: '{"n":1}' });
  const edit = fc.tuple(fc.constantFrom(...placesIn(SOUND)), fc.constantFrom(...ODD_VALUES));
  await fc.assert(
    fc.asyncProperty(fc.array(fc.noBias(edit), { minLength: 1, maxLength: 2 }), async (edits) => {
      const document = structuredClone(SOUND);
      for (const [keys, value] of edits) {
        const holder = keys.slice(0, -1).reduce((part, key) => part?.[key], document);
        if (holder?.constructor === Object || keys.at(-1) === "0")
          Reflect.set(Object(holder), keys.at(-1), structuredClone(value));
      }
      await requestFrom(document).catch((error) => expect(hasCode(error, "invalid"), error.stack).toBe(true));
    }),
    { numRuns: 200 },
  );
});
