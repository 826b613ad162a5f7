import { once } from "node:events";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { MAX_WAITING_CALLS } from "../../module-rpc/call-limiter.ts";
import { PcxError } from "../../proto/failure.ts";
import { UndeliveredError } from "../../proto/module/call.ts";
import { missingGrants } from "../../proto/module/grants.ts";
import { parseDeclaration } from "../../proto/module/parse-declaration.ts";
import { callTool, folderWith } from "../../testkit/module-calls.ts";
import { Effect, Module, ModuleError } from "./index.ts";
import { FakeHost } from "./testing.ts";

const PROTO = `syntax = "proto3";
package shop.v1;
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "shop/v1/line.proto";

service Shop {
  // Places an order.
  // It is paid later.
  rpc Place(Order) returns (Order);
}

// An order was placed.
message Order {
  // Who buys.
  string buyer_name = 1;
  bool gift = 2;
  repeated Line lines = 3;
  map<string, string> labels = 4;
  google.protobuf.Value note = 5;
  optional uint64 budget = 6;
  bytes logo = 7;
  Speed speed = 8;
  oneof to { string street = 9; string locker = 10; }
  google.protobuf.Timestamp due = 11;
  Order previous = 12;
}
enum Speed { SLOW = 0; FAST = 1; }
`;
const LINE = `syntax = "proto3"; package shop.v1; message Line { string sku = 1; int32 count = 2; }`;
const PLACE = "/shop.v1.Shop/Place";
const EMPTY = { buyerName: "", gift: false, lines: [], labels: {}, logo: "", speed: "SLOW" };

function newShop(options = {}, proto = PROTO) {
  const folder = folderWith({ "proto/shop/v1/shop.proto": proto, "proto/shop/v1/line.proto": LINE });
  return new Module({ id: "shop", version: "1.0.0", proto: join(folder, "proto/shop/v1/shop.proto"), ...options });
}

function shop(handler = (_ctx, order) => order, options = {}, tool = {}) {
  return newShop(options)
    .tool(PLACE, { effect: Effect.WRITE, ...tool }, handler)
    .inProcess();
}

describe("declaring", () => {
  test("comments become descriptions, and the declaration is plain JSON that passes its schema", () => {
    const options = {
      uses: ["post-cortex.memory"],
      events: { placed: "shop.v1.Order" },
      settings: { key: { type: "string", secret: true, required: true } },
    };
    const { declaration } = shop(undefined, options, { reach: ["buyerName"], required: ["lines"], idempotent: true });

    expect(parseDeclaration(JSON.parse(JSON.stringify(declaration)))).toEqual(declaration);
    expect(declaration).toMatchObject({
      concurrency: 8,
      tools: [{ name: "place", description: "Places an order.\nIt is paid later.", reach: ["buyerName"] }],
      events: [{ name: "placed", description: "An order was placed." }],
      settings: { properties: { key: { type: "string", writeOnly: true } }, required: ["key"] },
    });
    expect(declaration.tools[0].input).toMatchObject({
      required: ["lines"],
      properties: {
        buyerName: { type: "string", description: "Who buys." },
        lines: { type: "array", items: { properties: { count: { type: "integer" } } } },
        speed: { enum: ["SLOW", "FAST"] },
      },
    });
  });

  test("a proto saved with CRLF and a byte-order mark declares the same", () => {
    const saved = newShop({}, `\uFEFF${PROTO.replaceAll("\n", "\r\n")}`).tool(PLACE, { effect: "write" }, () => ({}));
    expect(saved.inProcess().declaration).toEqual(shop().declaration);
  });

  test("an author's mistake is named", () => {
    expect(() => newShop().tool("/shop.v1.Shop/Plaec", { effect: "read" }, () => ({}))).toThrow(`it has: ${PLACE}`);
    expect(() => shop(undefined, {}, { reach: ["buyer"] })).toThrow('no argument "buyer"');
    expect(() => newShop({}, 'syntax = "proto3";\nmessage {')).toThrow(/shop\.proto.*line 2/);
    expect(() => parseDeclaration(shop(undefined, {}, { effect: "harmless" }).declaration)).toThrow("tools[0].effect");
    expect(() => parseDeclaration(shop(undefined, { id: "a.b" }).declaration)).toThrow("at id");
  });

  test("grants that are asked for and not given are named", () => {
    const asked = { memory: true, files: [{ name: "docs", write: true }, { name: "*" }], processes: ["git", "*"] };
    const docs = { name: "docs", path: "/docs" };
    expect(missingGrants(asked, { files: [docs] })).toEqual(["memory", "files: docs (write)", "processes: git"]);
    expect(missingGrants(asked, { memory: true, files: [{ ...docs, write: true }], processes: ["/a/git"] })).toEqual(
      [],
    );
  });
});

describe("arguments and replies", () => {
  test("defaults are present, and fields that can be absent are absent", async () => {
    expect(await callTool(shop(), "place")).toEqual(EMPTY);
    expect(
      await callTool(
        shop(() => undefined),
        "place",
      ),
    ).toEqual(EMPTY);
  });

  test.each([null, false, 0, "", [1, { a: null }], { constructor: { b: [] } }])("any JSON passes: %j", async (note) => {
    expect(await callTool(shop(), "place", { note })).toEqual({ ...EMPTY, note });
  });

  test("a handler sees bytes, numbers and names, however the caller wrote them", async () => {
    let seen: unknown;
    const module = shop((_ctx, order) => {
      seen = order;
      return { ...order, due: new Date(0) };
    });
    const reply = await callTool(module, "place", {
      buyer_name: "Ada",
      budget: "12",
      logo: "aGk=",
      speed: 1,
      gift: null,
    });
    expect(seen).toEqual({ ...EMPTY, buyerName: "Ada", budget: 12, logo: Buffer.from("hi"), speed: "FAST" });
    expect(reply).toMatchObject({ logo: "aGk=", due: "1970-01-01T00:00:00.000Z" });
  });

  test.each([
    [{ buyer: "Ada" }, '"buyer" is not a field; the fields are: buyerName, gift'],
    [{ buyerName: 7 }, '"buyerName" must be a string, not a number'],
    [{ buyerName: "a", buyer_name: "b" }, '"buyerName" is also given as "buyer_name"'],
    [{ lines: [{}, { count: 1.5 }] }, '"lines[1].count" must be a whole number'],
    [{ lines: [{ colour: "red" }] }, '"lines[0].colour" is not a field'],
    [{ labels: { a: [] } }, '"labels.a" must be a string, not a list'],
    [{ budget: "18446744073709551616" }, '"budget" must be a whole number from 0 to 18446744073709551615'],
    [{ logo: "not base64!" }, '"logo" must be bytes in base64'],
    [{ speed: "WARP" }, '"speed" must be one of: SLOW, FAST'],
    [{ street: "a", locker: "b" }, '"locker" cannot be given with "street"'],
    [{ due: "tomorrow" }, '"due" must be a time'],
    [{ previous: { previous: { gift: 1 } } }, '"previous.previous.gift" must be true or false'],
    [[], "the arguments must be an object, not a list"],
  ])("%j is refused by name", async (input, detail) => {
    const refusal = { code: "invalid", message: expect.stringContaining(detail) };
    await expect(callTool(shop(), "place", input)).rejects.toMatchObject(refusal);
  });

  test("messages are nested 100 deep, and no deeper", async () => {
    const nested = (depth) => (depth === 0 ? {} : { previous: nested(depth - 1) });
    await callTool(shop(), "place", nested(100));
    await expect(callTool(shop(), "place", nested(101))).rejects.toThrow("nested more than 100 deep");
  });

  test("a required argument must be given, though it may be empty", async () => {
    const module = shop(undefined, {}, { required: ["buyerName"] });
    await expect(callTool(module, "place")).rejects.toThrow('shop.place: "buyerName" is required');
    expect(await callTool(module, "place", { buyerName: "" })).toEqual(EMPTY);
  });

  test("a failure keeps its kind; a bug or a wrong reply is internal", async () => {
    const outcome = (handler) => callTool(shop(handler), "place").catch(({ code, message }) => [code, message]);
    expect(await outcome(() => Promise.reject(new ModuleError("conflict", "sold")))).toEqual(["conflict", "sold"]);
    expect(await outcome(() => Promise.reject(new Error("oops")))).toEqual(["internal", "shop.place failed: oops"]);
    expect(await outcome(() => ({ gift: "yes" }))).toEqual(["internal", expect.stringContaining('"gift"')]);
  });
});

describe("the context", () => {
  test("reaches the host, events and the log while the call lasts, and not after", async () => {
    const seen = [];
    let kept: unknown;
    const handler = async (ctx) => {
      kept = ctx;
      ctx.log.warn("low stock", { left: 1 });
      await ctx.publish("placed", { gift: true });
      const refusal = await ctx.host.call("mail.send").catch((error) => error instanceof ModuleError && error.kind);
      return { note: [await ctx.host.call("memory.get", { key: "k" }), refusal, ctx.caller, ctx.settings] };
    };
    const settings = { tax: { type: "number", default: 0.2 }, key: { type: "string" } };
    const hooks = {
      call: async ({ tool, input }) => (tool === "memory.get" ? input : Promise.reject(new PcxError("denied", "no"))),
      publish: async (...event) => void seen.push(event),
      log: (line) => seen.push(line),
    };
    const module = shop(handler, { events: { placed: "Order" }, settings });

    const { note } = await callTool(module, "place", {}, { hooks, settings: { key: "s" } });
    expect(note).toEqual([{ key: "k" }, "denied", "tester", { tax: 0.2, key: "s" }]);
    await expect(kept.host.call("memory.get")).rejects.toThrow("the call has ended");
    kept.log("late");
    expect(seen).toEqual([
      { level: "warn", message: "low stock", fields: { left: 1 } },
      ["placed", { ...EMPTY, gift: true }],
    ]);
    await expect(callTool(module, "place", {}, { settings: { tax: "x" } })).rejects.toThrow('setting "tax" must be');
  });

  test("a deadline ends the call and aborts its signal", async () => {
    let aborted: Promise<unknown>;
    const module = shop((ctx) => {
      aborted = once(ctx.signal, "abort").then(() => ctx.signal.reason.kind);
      return new Promise(() => {});
    });
    await expect(callTool(module, "place", {}, { deadline: Date.now() + 200 })).rejects.toMatchObject({
      code: "timeout",
    });
    expect(await aborted).toBe("timeout");
  });

  test("calls past the concurrency wait, up to a bound, and one that never started says so", async () => {
    const finish = [];
    const module = shop(() => new Promise((resolve) => (finish.length < 2 ? finish.push(resolve) : resolve({}))), {
      concurrency: 2,
    });
    const leaving = new AbortController();
    const calls = Array.from({ length: MAX_WAITING_CALLS + 1 }, () => callTool(module, "place"));
    const left = callTool(module, "place", {}, { hooks: { signal: leaving.signal } });
    await expect(callTool(module, "place")).rejects.toMatchObject({ code: "overloaded" });
    leaving.abort();
    await expect(left).rejects.toBeInstanceOf(UndeliveredError);

    for (const resolve of finish) resolve({});
    expect(await Promise.all(calls)).toHaveLength(MAX_WAITING_CALLS + 1);
  });
});

test("a fake host sets members of ctx by their own names", async () => {
  const module = newShop({ settings: { zone: { type: "string" } } }).tool(PLACE, { effect: Effect.WRITE }, (ctx) => ({
    note: [ctx.caller, ctx.dry, ctx.settings.zone, ctx.timeLeftMs > 60_000],
  }));
  const given = { caller: "ada", dry: true, settings: { zone: "eu" }, timeLeftMs: 600_000 };
  expect((await new FakeHost(module).call("place", {}, given)).note).toEqual(["ada", true, "eu", true]);
});
