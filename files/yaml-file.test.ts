import { expect, test } from "vitest";
import { YamlFile } from "./yaml-file.ts";

const read = (text) => new YamlFile("f.yaml", text).value;

test.for([
  ["a closing bracket under its key", "a:\n  b: [\n    1,\n  ]\nc: {\n  d: 2\n}\n", { a: { b: [1] }, c: { d: 2 } }],
  ["brackets inside a text", "a: |- # json\n  ]\n\n  {\n  }\nb: [\n]\n", { a: "]\n\n{\n}", b: [] }],
  ["JSON with tabs", '{\n\t"a": {\n\t\t"b" : 1\n\t}\n}', { a: { b: 1 } }],
  [
    "keys that look like other things",
    "007: a\n1.10: b\nnull: c\nit's: d",
    { "007": "a", "1.10": "b", null: "c", "it's": "d" },
  ],
  ["a merge", "x: &x { a: 1, b: 2 }\ny: { <<: *x, a: 3 }", { x: { a: 1, b: 2 }, y: { a: 3, b: 2 } }],
  [
    "prose",
    "a: it’s “fine” at 5\u00a0km\nb: '“so”'\nc: |\n  \u00a0“d”\n",
    { a: "it’s “fine” at 5\u00a0km", b: "“so”", c: "\u00a0“d”\n" },
  ],
  ["only a comment", "# later\n", {}],
])("%s reads as it was meant", ([, text, value]) => {
  expect(read(text)).toEqual(value);
});

test.for([
  ["a: 1\nb: ‘c’\n", "typographic quotes"],
  ["a: 1\n„b“: c\n", "typographic quotes"],
  ["a: 1\nb: { c: “${D}” }\n", "typographic quotes"],
  ["a: 1\nb: “c: d”\n", "typographic quotes"],
  ["a:\n  -\u00a0b\n", "non-breaking"],
  ["a: 1\nb:\u00a0c\nd: 2\n", "non-breaking"],
  ["a: 1\nb: c\u00a0# d\n", "non-breaking"],
  ["a:\n\u00a0\u00a0b: 1\n  c: 2\n", "non-breaking"],
  ["a: 1\n\u00a0\nb: 2\n", "non-breaking"],
  ["a: 1\n\u200bb: 2\n", "invisible space"],
])("%j is refused for what only looks like a quote or a space", ([text, cause]) => {
  expect(() => read(text)).toThrow(new RegExp(`^f.yaml:(2: |3: .*the one above).*${cause}`));
});

test("aliases may repeat a value a million times, but not ten million, nor hold themselves", () => {
  const tenfold = (levels) =>
    Array.from({ length: levels }, (_, n) => `a${n}: &a${n} [${Array(10).fill(n ? `*a${n - 1}` : "x")}]`).join("\n");
  expect(read(tenfold(6))).toHaveProperty("a5.9.9.9.9.9.9", "x");
  expect(() => read(tenfold(7))).toThrow("f.yaml:7: aliases make this file over 5000000 values long");
  expect(() => read("a: &a [*a]")).toThrow("f.yaml:1: a value that starts with *");
});

test("a mistake is placed at its key, through an alias, or at the nearest thing above", () => {
  const file = new YamlFile("f.yaml", "x: &x\n  a: [\n    1,\n    2\n  ]\ny: *x\n");
  const paths = [["y", "a", 1], ["y", "missing"], ["x"]];
  const { message } = file.refusal(paths.map((path) => ({ path, message: "wrong" })));
  expect(message.match(/:\d+:/g)).toEqual([":1:", ":4:", ":6:"]);
});
