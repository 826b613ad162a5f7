import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { parseJson } from "../../../proto/json.ts";
import { MAX_OPERATIONS } from "../../../proto/module/openapi.ts";
import { MAX_DECLARATION_BYTES } from "../../../proto/module/parse-declaration.ts";
import { Description } from "./description.ts";
import { MAX_SCHEMA_NODES } from "./schemas.ts";
import { ApiTools } from "./tools.ts";

const TEXT = { type: "string" };
const json = (schema) => ({ content: { "application/json": { schema } } });
const ref = (name) => ({ $ref: `#/components/schemas/${name}` });
const api = (paths, components = {}, openapi = "3.0.3") => ({ openapi, info: { title: "Shop" }, paths, components });

/** From the excerpt, as a host gets it. */
async function toolsOf(document, operations = ["*"], effect = undefined) {
  const excerpt = await (await Description.of(document)).excerpt(operations);
  return ApiTools.of(JSON.parse(JSON.stringify(excerpt)), { name: "shop", operations, effect });
}

async function oneOperation(operation, { method = "get", path = "/x", components = {}, openapi = undefined } = {}) {
  const tools = await toolsOf(api({ [path]: { [method]: { operationId: "x", ...operation } } }, components, openapi));
  return { tool: tools.declaration.tools[0], request: (input) => tools.requestFor("x", input) };
}

const withBody = (schema, more = {}) => oneOperation({ requestBody: json(schema) }, { method: "post", ...more });

describe("a request", () => {
  const list = ["a b", "c"];
  const object = { r: 1, g: "é" };
  test.each([
    [{}, list, "q=a%20b&q=c"],
    [{}, object, "r=1&g=%C3%A9"],
    [{}, "a&b=c#d", "q=a%26b%3Dc%23d"],
    [{ explode: false }, list, "q=a%20b,c"],
    [{ explode: false }, object, "q=r,1,g,%C3%A9"],
    [{ style: "spaceDelimited" }, ["a", "c"], "q=a%20c"],
    [{ style: "pipeDelimited" }, list, "q=a%20b%7Cc"],
    [{ style: "deepObject" }, { a: { b: [1] } }, "q%5Ba%5D%5Bb%5D%5B0%5D=1"],
    [json({}), { a: 1 }, "q=%7B%22a%22%3A1%7D"],
  ])("writes a query parameter of %j with %j as %s", async (how, q, query) => {
    const { request } = await oneOperation({ parameters: [{ name: "q", in: "query", ...how }] });
    expect(request({ q }).path).toBe(`/x?${query}`);
  });

  test("keeps any value within its own step of the path, or refuses it", async () => {
    const { request } = await oneOperation({}, { path: "/orders/{id}/lines" });
    fc.assert(
      fc.property(fc.string({ unit: "grapheme", minLength: 3 }), (id) => {
        const { pathname, search, hash } = new URL(request({ id }).path, "http://shop.test");
        expect([pathname.split("/").map(decodeURIComponent), search, hash]).toEqual([
          ["", "orders", id, "lines"],
          "",
          "",
        ]);
      }),
    );
    for (const id of ["", ".", ".."]) expect(() => request({ id })).toThrow("id: is part of the path");
  });

  test("cannot reach an operation that was not chosen, by a value that spells its path", async () => {
    const paths = {
      "/orders/{id}": { delete: { operationId: "cancel" } },
      "/orders/all": { delete: { operationId: "cancelAll" } },
      "/orders/latest": { get: { operationId: "latest" } },
    };
    const tools = await toolsOf(api(paths), ["cancel"]);
    expect(() => tools.requestFor("cancel", { id: "ALL" })).toThrow("the path of another operation, cancelAll");
    expect(tools.requestFor("cancel", { id: "latest" }).path).toBe("/orders/latest");
  });

  test("keeps every digit, in the path and in the body", async () => {
    const int64 = { type: "integer", maximum: 2 ** 63 };
    const { request } = await oneOperation(
      { parameters: [{ name: "id", in: "path", schema: int64 }], requestBody: json({ properties: { n: int64 } }) },
      { method: "put", path: "/x/{id}" },
    );
    expect(request(parseJson('{"id":9007199254740993,"body":{"n":9007199254740995}}'))).toMatchObject({
      path: "/x/9007199254740993",
      body: '{"n":9007199254740995}',
    });
  });

  test("sends forms, text and bytes in the type that the operation names", async () => {
    const sent = async (type, body, media = {}) =>
      (await oneOperation({ requestBody: { content: { [type]: media } } }, { method: "post" })).request({ body });
    const encoding = { expand: { style: "deepObject" } };
    expect(
      await sent("application/x-www-form-urlencoded", { to: ["a", "b"], expand: ["c"], m: { k: 1 } }, { encoding }),
    ).toMatchObject({
      body: "to=a&to=b&expand%5B0%5D=c&m%5Bk%5D=1",
    });
    expect(await sent("text/markdown", "# a")).toMatchObject({
      body: "# a",
      headers: { "content-type": "text/markdown" },
    });
    expect(await sent("image/png", "AAE=")).toMatchObject({ bytes: "AAE=", headers: { "content-type": "image/png" } });
    expect(await sent("application/merge-patch+json", "a")).toMatchObject({ body: '"a"' });
  });

  test("gives each parameter a name that models accept, and none sets the key", async () => {
    const parameters = [
      { name: "filter[status]", in: "query" },
      { name: "$top", in: "query" },
      { name: "id", in: "query" },
      { name: "X-Tenant", in: "header" },
      { name: "Authorization", in: "header", required: true },
    ];
    const { tool, request } = await oneOperation({ parameters }, { path: "/x/{id}" });
    expect(Object.keys(tool.input.properties)).toEqual(["path_id", "filter_status", "top", "query_id", "X-Tenant"]);
    expect(request({ path_id: "1", filter_status: "open", top: 2, query_id: null, "X-Tenant": "t" })).toEqual({
      method: "GET",
      path: "/x/1?filter%5Bstatus%5D=open&%24top=2",
      headers: { "X-Tenant": "t" },
    });
  });
});

describe("a tool's arguments", () => {
  test("are checked, and each mistake is named", async () => {
    const schema = {
      required: ["amount"],
      properties: { amount: { type: "integer", minimum: 1 }, why: { enum: ["late"] } },
    };
    const { request } = await withBody(schema);
    expect(() => request({ body: { amount: "1" } })).toThrow("body.amount: must be a number");
    expect(() => request({ body: { amount: 0, why: "no" } })).toThrow(
      /amount: must be at least 1\nbody.why: must be one of/,
    );
    expect(() => request({ bdy: {} })).toThrow("did you mean body?");
    expect(request({ body: { amount: 1, why: "late" } }).body).toBe('{"amount":1,"why":"late"}');
  });

  test("read the same in OpenAPI 3.0 and 3.1", async () => {
    const old = await withBody({ properties: { a: { ...TEXT, nullable: true, enum: ["x"] }, b: { enum: [1] } } });
    const properties = { a: { type: ["string", "null"], enum: ["x", null] }, b: { const: 1 } };
    expect((await withBody({ properties }, { openapi: "3.1.0" })).tool.input).toEqual(old.tool.input);
    expect(old.request({ body: { a: null } }).body).toBe('{"a":null}');
  });

  test("merge allOf, allow forms that overlap, and leave out what only replies hold", async () => {
    const schemas = { Base: { required: ["id", "name"], properties: { id: { ...TEXT, readOnly: true }, name: TEXT } } };
    const size = { oneOf: [{ type: "number" }, { type: "integer" }] };
    const { tool, request } = await withBody(
      { allOf: [ref("Base"), { properties: { size } }] },
      { components: { schemas } },
    );
    expect(tool.input.properties.body).toMatchObject({ type: "object", required: ["name"] });
    expect(Object.keys(tool.input.properties.body.properties)).toEqual(["name", "size"]);
    expect(request({ body: { name: "a", size: 1 } }).body).toContain('"size":1');
  });

  test("end where a schema contains itself, and stay small where it fans out", async () => {
    const fields = (inner) => ({ properties: Object.fromEntries([..."abcdefgh"].map((name) => [name, inner])) });
    const levels = Array.from({ length: 30 }, (_, at) => [`L${at}`, fields(at < 29 ? ref(`L${at + 1}`) : TEXT)]);
    const schemas = { ...Object.fromEntries(levels), Tree: { properties: { name: TEXT, parent: ref("Tree") } } };
    const tree = await withBody(ref("Tree"), { components: { schemas } });
    expect(tree.tool.input.properties.body).toEqual({ type: "object", properties: { name: TEXT, parent: {} } });
    const wide = await withBody(ref("L0"), { components: { schemas } });
    const nodes = JSON.stringify(wide.tool.input).split('"type"').length;
    expect([nodes > 500, nodes <= MAX_SCHEMA_NODES]).toEqual([true, true]);
  });
});

describe("the choice of operations", () => {
  const paths = {
    "/orders": { get: { operationId: "orders/list" }, post: { operationId: "createOrder" } },
    "/orders/{id}": { get: {} },
  };
  const effectsOf = ({ declaration }) =>
    Object.fromEntries(declaration.tools.map(({ name, effect }) => [name, effect]));

  test("is by id or by tool name, and all are external until effect lowers a GET", async () => {
    expect(effectsOf(await toolsOf(api(paths), ["orders/*", "get_orders_id"]))).toEqual({
      orders_list: "external",
      get_orders_id: "external",
    });
    expect(effectsOf(await toolsOf(api(paths), ["*"], "read"))).toEqual({
      orders_list: "read",
      createOrder: "external",
      get_orders_id: "read",
    });
    await expect(toolsOf(api(paths), ["*"], { createOrder: "read" })).rejects.toThrow("only a GET can be a read");
    await expect(toolsOf(api(paths), ["*"], { craeteOrder: "read" })).rejects.toThrow("did you mean createOrder?");
    await expect(toolsOf(api(paths), ["createOrdr"])).rejects.toThrow("did you mean createOrder?");
  });

  test("names and leaves out each that cannot be expressed, and keeps the rest", async () => {
    const post = (operationId, more) => ({ post: { operationId, ...more } });
    const tools = await toolsOf(
      api({
        "/a": post("upload", { requestBody: { content: { "multipart/form-data": {} } } }),
        "/b": post("outside", { requestBody: json({ $ref: "./pcx.yaml#/connections" }) }),
        "/c": post("broken", { requestBody: json(ref("Gone")) }),
        "/d": post("cookie", { parameters: [{ name: "sid", in: "cookie", required: true }] }),
        "/e": post("elsewhere", { servers: [{ url: "https://uploads.shop.test" }] }),
        "/f": post("wrong", { parameters: [{ name: "a", in: "body" }] }),
        "/g": post("fine"),
      }),
    );
    expect(Object.keys(effectsOf(tools))).toEqual(["fine"]);
    expect(tools.leftOut).toEqual([
      "upload is left out, because its body is multipart/form-data",
      expect.stringMatching(/^outside .* refers to \.\/pcx\.yaml#\/connections, outside the description/),
      expect.stringMatching(/^broken .* leads nowhere/),
      "cookie is left out, because it needs the cookie sid",
      expect.stringMatching(/^elsewhere .*uploads\.shop\.test/),
      expect.stringMatching(/^wrong .* not valid OpenAPI \(in: must be one of/),
    ]);
  });

  test("has a limit, and needs OpenAPI 3", async () => {
    const many = (count) => api(Object.fromEntries(Array.from({ length: count }, (_, at) => [`/${at}`, { get: {} }])));
    expect((await toolsOf(many(MAX_OPERATIONS))).declaration.tools).toHaveLength(MAX_OPERATIONS);
    await expect(toolsOf(many(MAX_OPERATIONS + 1))).rejects.toThrow(`choose at most ${MAX_OPERATIONS}`);
    await expect(toolsOf({ swagger: "2.0", paths })).rejects.toThrow("convert it from Swagger 2");
  });
});

test("operations that share an id are both left out, so that neither is sent in the other's place", async () => {
  const twin = { operationId: "order" };
  const { declaration, leftOut } = await toolsOf(
    api({ "/a": { get: twin, delete: twin, put: { operationId: "put" } } }),
  );
  expect(declaration.tools.map(({ name }) => name)).toEqual(["put"]);
  expect(leftOut).toEqual(Array(2).fill("order is left out, because another operation has the same id"));
});

test.for(["xxx", "語"])("the tools may take 4 MB, and not one byte more, in words such as %s", async (threeBytes) => {
  async function bytesOfTools(padding: number) {
    const description = `.${threeBytes.repeat(padding / 3)}${"x".repeat(padding % 3)}`;
    const parameters = [{ name: "q", in: "query", schema: TEXT, description }];
    return Buffer.byteLength(JSON.stringify([(await oneOperation({ parameters })).tool]));
  }
  const room = MAX_DECLARATION_BYTES - (await bytesOfTools(0));
  expect(await bytesOfTools(room)).toBe(MAX_DECLARATION_BYTES);
  await expect(bytesOfTools(room + 1)).rejects.toThrow("over 4 MB of tools; choose fewer operations");
});
