import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { folderWith } from "../../testkit/module-calls.ts";
import { needs } from "../../testkit/needs.ts";
import { findTool } from "../../testkit/runtimes.ts";
import { generateMessages } from "./index.ts";

const fromRoot = (path) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const PROTOS = new Map(
  ["proto/shop/v1/shop.proto", "proto/shop/v1/line.proto"].map((path) => [
    path,
    readFileSync(fromRoot(`testkit/conformance/${path}`)),
  ]),
);

function run(program, args, runtime, files) {
  const cwd = folderWith({ ...Object.fromEntries(generateMessages(PROTOS, runtime)), ...files });
  const env = { PYTHONPATH: fromRoot("bindings/python"), DENO_DIR: "/dev/null" };
  return execFileSync(findTool(program), args, { cwd, env, encoding: "utf8" });
}

test("TypeScript's types take what a handler sees, and nothing else", () => {
  needs("deno");
  const uses = `import type { Order } from "./proto/shop/v1/shop_pb.ts";
    export const fits: Partial<Order> = { lines: [{ sku: "a", count: 1, unit: "KILO" }], words: [], logo: new Uint8Array() };
    export const always: (order: Order) => string = (order) => order.buyerName;
    // @ts-expect-error
    export const absent: (order: Order) => number = (order) => order.budget;
    // @ts-expect-error
    export const unknown: Partial<Order> = { speed: "WARP" };
    console.log("checked");`;
  expect(run("deno", ["run", "--quiet", "--check", "uses.ts"], "deno", { "uses.ts": uses })).toBe("checked\n");
});

test("Python's messages read and write as protobuf's do", () => {
  needs("python3.14t");
  const uses = `
from shop.v1 import line_pb2, shop_pb2 as pb

order = pb.Order(street="High", from_="here")
assert (order.budget, order.previous.gift, order.speed) == (0, False, pb.SLOW)
assert not order.HasField("budget") and not order.HasField("previous")
order.locker = "7"
assert (order.WhichOneof("to"), order.street) == ("locker", "")
order.previous.gift = True
order.lines.add(sku="a", unit=line_pb2.Line.KILO)
assert order.HasField("previous") and pb.Speed.Name(pb.FAST) == "FAST"
assert pb.Order(gift=False) == pb.Order() != pb.Order(budget=0)
try:
    pb.Order(buyer="Ada")
except AttributeError as error:
    print(str(error)[:44])
print(order.lines)`;
  expect(run("python3.14t", ["-B", "uses.py"], "python", { "uses.py": uses })).toBe(
    "Order has no field buyer; it has: buyer_name\n[Line(sku='a', unit=<Unit.KILO: 1>)]\n",
  );
});

test("a mistake names its file and line, and too much is refused", () => {
  const generate = (text) => () => generateMessages(new Map([["proto/a.proto", Buffer.from(text)]]), "python");
  expect(generate('syntax = "proto3";\nmessage {')).toThrow(/a\.proto.*line 2/);
  expect(generate(" ".repeat(2 ** 21))).not.toThrow();
  expect(generate(" ".repeat(2 ** 21 + 1))).toThrow("past the limit of 2 MB");
});
