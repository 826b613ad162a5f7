import { expect, test } from "vitest";
import { parseJson, stringifyJson } from "../../../proto/json.ts";
import { readDraft } from "../versions/compile.ts";
import { Expression } from "./expression.ts";

const scope = parseJson(`{
  "id": 7615917337495251239, "next": 7615917337495251240, "top": 18446744073709551615, "wei": 123456789012345678901234,
  "price": 19.989999999999998, "rate": 0.1234567890123456789, "same": 0.12345678901234567890, "one": 1,
  "at": 1700000000.50000000001, "huge": 1e400
}`);
const evaluate = (text) => stringifyJson(new Expression(text).evaluate(scope));

test.each([
  [
    "[id, top, wei, rate, huge]",
    "[7615917337495251239,18446744073709551615,123456789012345678901234,0.1234567890123456789,1e400]",
  ],
  ["[{'a': rate}].map(each, each.a)", "[0.1234567890123456789]"],
  [
    "[id == next, id == 7615917337495251239, id < next, id in [next], top > id, wei > top]",
    "[false,true,true,false,true,true]",
  ],
  [
    "[rate == same, rate != same, rate == 0.12345678901234568, rate == null, rate == 'a']",
    "[true,false,false,false,false]",
  ],
  ["[price > 19, price < 19.99, 20 >= price, -price < 0]", "[true,true,true,true]"],
  [
    "[id + 1, id + one, sum([id, one]), next - id, id % 10.0]",
    "[7615917337495251240,7615917337495251240,7615917337495251240,1,9]",
  ],
  ["[top + 1, wei - one, -wei]", "[18446744073709551616,123456789012345678901233,-123456789012345678901234]"],
  ["[price * 2, wei / 1e18, double(price), int(price), one + 0.5]", "[39.98,123456.78901234569,19.99,19,1.5]"],
  [
    "string(id) + ' ' + string(top) + ' ' + string(rate)",
    '"7615917337495251239 18446744073709551615 0.1234567890123456789"',
  ],
  [
    "'%d %d %s %.2f'.format([id, wei, rate, price])",
    '"7615917337495251239 123456789012345678901234 0.1234567890123456789 19.99"',
  ],
  ["fromJson(toJson([id, rate]))", "[7615917337495251239,0.1234567890123456789]"],
  ["timestamp(at)", '"2023-11-14T22:13:20.500Z"'],
])("%s is %s", (text, json) => {
  expect(evaluate(text)).toBe(json);
});

test.each([
  ["id * 2", "overflow"],
  ["int(wei)", "int"],
  ["huge * 2", "Infinity cannot be kept as a JSON number"],
])("%s fails, and does not round", (text, why) => {
  expect(() => evaluate(text)).toThrow(why);
});

const read = (yaml) => readDraft({ source: `name: a\n${yaml}` }).file;
const requestWith = (more) => `steps:\n  a: { tool: http.request, with: { ${more} } }`;

test("a query and a form are sent as they were typed", () => {
  const fields = "{ zip: 08989, version: 3.10, phone: +4930123, commit: 1234e56, all: [0x1F, 1.0], page: 2 }";
  const typed = { zip: "08989", version: "3.10", phone: "+4930123", commit: "1234e56", all: ["0x1F", "1.0"], page: 2 };
  expect(read(requestWith(`query: ${fields}, form: ${fields}`)).steps.a.with).toEqual({ query: typed, form: typed });
});

test("where a number is plainly meant, any spelling of it is one, with all its digits", () => {
  const file = read(`inputs: { rate: { type: number, default: 0.10 } }
${requestWith("body: [2.50, .5, 7615917337495251239, 0.1234567890123456789]").replace("tool:", "retry: { attempts: 2, backoff: 2.0 }, tool:")}`);
  expect([file.inputs.rate.default, file.steps.a.retry.backoff]).toEqual([0.1, 2]);
  expect(stringifyJson(file.steps.a.with.body)).toBe("[2.5,0.5,7615917337495251239,0.1234567890123456789]");
});

test.each([
  [requestWith("body: { zip: 08989 }"), ":3: steps.a.with.body.zip: 08989 would become 8989; put it in quotes"],
  [requestWith("body: [+4930123]"), "+4930123 would become 4930123"],
  [requestWith("body: [.inf]"), ".inf would become Infinity"],
  [
    "steps: { a: { forEach: [3.9, 3.10], value: 1 } }",
    "3.10 would become 3.1; put it in quotes, or write the number as 3.1",
  ],
  ["steps: { a: { value: { version: 1.0 } } }", "1.0 would become 1;"],
  ["inputs: { v: { type: any, default: 3.10 } }\nsteps: { a: { value: 1 } }", "inputs.v.default: 3.10 would"],
])("%j is refused, and is taken once it is quoted", (yaml, words) => {
  expect(() => read(yaml)).toThrow(words);
  const typed = /08989|\+4930123|\.inf|3\.10|1\.0/;
  expect(JSON.stringify(read(yaml.replace(typed, '"$&"')))).toContain(`"${typed.exec(yaml)[0]}"`);
});
