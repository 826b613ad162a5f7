import { expect, onTestFinished, test, vi } from "vitest";
import { Expression } from "./expression.ts";
import { ENVIRONMENT } from "./functions.ts";

const scope = { n: 2, zero: 0, half: 2.5, created: 1700000000, ts: 1700000000.000123 };
const evaluate = (text, more = {}) => new Expression(text).evaluate({ ...scope, ...more });

test.each([
  ["timestamp(1700000000)", "2023-11-14T22:13:20Z"],
  ["timestamp(created)", "2023-11-14T22:13:20Z"],
  ["timestamp(ts)", "2023-11-14T22:13:20.000123Z"],
  ["timestamp(-half)", "1969-12-31T23:59:57.500Z"],
  ["int(timestamp(created)) == created", true],
  ["timestamp('0001-01-01T00:00:00Z').getFullYear()", 1],
  ["timestamp('2023-12-31T23:59:59.999999999Z').getFullYear()", 2023],
  ["timestamp('2023-11-14T23:13:20.123456789+01:00')", "2023-11-14T22:13:20.123456789Z"],
  ["timestamp(created) + duration(n)", "2023-11-14T22:13:22Z"],
  ["[duration(half), duration(-90), duration('1ns'), duration('100s')]", ["2.5s", "-90s", "0.000000001s", "100s"]],
  ["['+11:00', '-02:30', '02:00', 'UTC'].map(zone, timestamp(created).getHours(zone))", [9, 19, 0, 22]],
  ["'hello'.substring(n)", "llo"],
  ["['hello'.substring(zero, n), 'hello'.substring(1, n), 'hello'.substring(n, 3)]", ["he", "e", "l"]],
  ["['hello'.charAt(n), 'hi'.charAt(n)]", ["l", ""]],
  ["['a.b.c'.indexOf('.', n), 'a.b.c'.lastIndexOf('.', n), 'ab'.indexOf('.', n)]", [3, 1, -1]],
  ["'a=b=c'.split('=', n)", ["a", "b=c"]],
  ["['a=b'.split('=', zero), 'a=b'.split('=', -1), ''.split('=')]", [[], ["a", "b"], [""]]],
  ["[n, zero, -1, 9].map(limit, 'aaa'.replace('a', '$&', limit))", ["$&$&a", "aaa", "$&$&$&", "$&$&$&"]],
  ["['ab'.replace('', '-'), 'ab'.replace('', '-', n)]", ["-a-b-", "-a-b"]],
  ["['😀ab'.substring(1), '😀ab'.charAt(0), '😀ab'.indexOf('b'), '😀a'.split('')]", ["ab", "😀", 2, ["😀", "a"]]],
  ["'%d'.format([n])", "2"],
  ["[base64.encode('é?>'), base64.encode(b'\\xff'), base64.encode('')]", ["w6k/Pg==", "/w==", ""]],
  ["['w6k/Pg==', 'w6k_Pg', 'w6k/\\nPg==\\n'].map(text, base64.decode(text))", Array(3).fill("é?>")],
  ["string(base64.decode('aGk='))", "hi"],
  ["[[1, [2]], [], 3, range(2).map(i, i)].flatten()", [1, [2], 3, 0, 1]],
  [
    "'%d%% %b %o %X %s %.1f %.1f %d'.format([n, n, created, 255.0, n, n, 3, half])",
    "2% 10 14524770400 FF 2 2.0 3.0 2.5",
  ],
  [
    "[['a', 'b', 'c'][n], {2: 'two'}[n], {n: 'two'}[2], range(3).map(i, i)[n], n in {2: 0}]",
    ["c", "two", "two", 2, true],
  ],
])("%s is %j", (text, value) => {
  expect(evaluate(text)).toEqual(value);
});

test.each([
  ["timestamp(created * 1000)", "timestamp takes seconds since 1970"],
  ["timestamp('2023-02-30T00:00:00Z')", "is not a time such as"],
  ["timestamp(created).getHours('Mars/Olympus')", "Mars/Olympus"],
  ["duration(created * 1000)", "out of range"],
  ["'hello'.substring(half)", "substring takes a whole number, and 2.5 is not one"],
  ["'hi'.substring(3)", "index 3 is outside a text of 2 characters"],
  ["'hello'.substring(3, n)", "after its end"],
  ["'%x'.format([half])", "only integers"],
  ["base64.decode('a=b!')", "the text is not base64"],
  ["base64.decode('/w==')", "not UTF-8 text"],
])("%s fails, and says why", (text, why) => {
  expect(() => evaluate(text)).toThrow(why);
});

test("whatever takes an int takes a double in its place", () => {
  const overloads = [...ENVIRONMENT.funcs];
  const ids = new Set(overloads.map(({ id }) => id));
  const takingInts = overloads.filter((each) => each.arguments.some(({ name }) => name === "int"));
  const wanted = takingInts
    .filter((each) => each.arguments.every(({ name }) => name !== "uint"))
    .map(({ id }) => id.replace(/(?<=[(,])int\b/g, "double"));
  expect(wanted).toContain("string.substring(double)");
  expect(wanted.filter((id) => !ids.has(id))).toEqual([]);
});

// Year, month, day of the year, date, day of the month, day of the week, hours, minutes, seconds.
const FIELDS = ["FullYear", "Month", "DayOfYear", "Date", "DayOfMonth", "DayOfWeek", "Hours", "Minutes", "Seconds"];
const WALL_CLOCKS = [
  // Berlin's clocks skip the first of these times, and New York's the second.
  ["2027-03-28T02:30:00Z", "", [2027, 2, 86, 28, 27, 0, 2, 30, 0]],
  ["2027-03-14T02:30:00Z", "UTC", [2027, 2, 72, 14, 13, 0, 2, 30, 0]],
  ["2027-07-01T00:30:00Z", "", [2027, 6, 181, 1, 0, 4, 0, 30, 0]],
  ["2027-06-30T22:30:00Z", "Europe/Berlin", [2027, 6, 181, 1, 0, 4, 0, 30, 0]],
  ["2027-01-01T04:59:59Z", "America/New_York", [2026, 11, 364, 31, 30, 4, 23, 59, 59]],
  ["2028-12-31T12:00:00Z", "Asia/Kathmandu", [2028, 11, 365, 31, 30, 0, 17, 45, 0]],
  ["1970-01-01T00:00:00Z", "Africa/Monrovia", [1969, 11, 364, 31, 30, 3, 23, 15, 30]],
];

test.each([
  ["UTC", 0],
  ["Europe/Berlin", -60],
  ["America/New_York", 300],
  ["Australia/Lord_Howe", -660],
])("a time's fields are the same on a machine in %s", (machine, offset) => {
  vi.stubEnv("TZ", machine);
  onTestFinished(() => void vi.unstubAllEnvs());
  expect(new Date("2027-01-01T00:00:00Z").getTimezoneOffset()).toBe(offset);
  for (const [time, zone, fields] of WALL_CLOCKS) {
    const calls = FIELDS.map((field) => `timestamp(time).get${field}(${zone && "zone"})`);
    expect(evaluate(`[${calls}]`, { time, zone }), `${time} in ${zone}`).toEqual(fields);
  }
});
