import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { checkWithoutHost } from "../../cli/check-workflows.ts";
import { runPcx } from "../../testkit/pcx.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { endOfSleep } from "./language/check-layout.ts";
import { beyond } from "./permissions/coverage.ts";

const MISTAKEN = `name: w
inputs: { n: { type: integer, default: one } }
steps:
  a: { tool: http.reqest }
  b: { tool: http.request, with: { conection: api, url: "https://a.test/" } }
  c: { needs: [bb], value: "\${{ steps.b.output.bdy }}" }
  d: { needs: [e], value: "\${{ input.n }}" }
  e: { value: "\${{ steps.d.output }}" }
  f: { tool: memory.get, with: { key: "\${{ inputs.n }}" } }
  g: { tool: http.request, with: { url: "https://\${{ inputs.n }}.test/" } }
  h: { if: "1 +", sleep: soon }
  i: { value: "\${{ sise([]) }}", retry: "2" }
on: { cron: "61 * * * *" }
`;

test("pcx workflow check tells each mistake with its line and a suggestion, however the file was saved", async () => {
  const cwd = scratchFolder();
  writeFileSync(join(cwd, "w.yaml"), `\uFEFF${MISTAKEN.replaceAll("\n", "\r\n")}`);
  const { code, stderr } = await runPcx(["workflow", "check", "w.yaml"], { cwd });
  expect(code).toBe(1);
  expect(stderr.trim().split("\n")).toEqual(
    [
      /w.yaml:2: inputs.n.default: must be a whole number/,
      /w.yaml:4: .*did you mean http.request\?/,
      /w.yaml:5: .*did you mean connection\?/,
      /w.yaml:6: .*there is no step bb; did you mean b\?/,
      /w.yaml:6: .*steps.b.output has no field bdy; did you mean body\?/,
      /w.yaml:7: .*cycle: d -> e -> d/,
      /w.yaml:7: .*did you mean inputs\?/,
      /w.yaml:9: .*must be text, and inputs.n is a whole number/,
      /w.yaml:10: .*list its choices or a pattern/,
      /w.yaml:11: .*`1 \+` is not valid CEL/,
      /w.yaml:11: .*must be a duration/,
      /w.yaml:12: .*did you mean size\?/,
      /w.yaml:12: .*retry: goes only with tool/,
      /w.yaml:13: .*is not a cron schedule/,
    ].map((line) => expect.stringMatching(line)),
  );

  writeFileSync(join(cwd, "pcx.yaml"), "workflows: [./w*.yaml]");
  expect(await runPcx(["check"], { cwd })).toMatchObject({ code: 1, stderr: expect.stringContaining("w.yaml:7: ") });
});

test("with no host, only an unknown module or workflow is said to need one", async () => {
  const errorOf = (a) =>
    checkWithoutHost([{ source: JSON.stringify({ name: "w", steps: { a } }) }]).catch(({ message }) => message);
  const caveat = /\nno host is running, so only the built-in modules and the files given are known$/;

  expect(await errorOf({ tool: "crm.find" })).toMatch(caveat);
  expect(await errorOf({ workflow: "other" })).toMatch(caveat);
  expect(await errorOf({ tool: "http.find" })).toMatch(/^[^\n]*there is no tool http.find[^\n]*$/);
});

test("a list of what there is, is whole or says that it is not", async () => {
  const check = (more) =>
    checkWithoutHost([{ source: JSON.stringify({ name: "w", steps: { a: { value: 1 } }, ...more }) }]);
  const calling = (text) => check({ steps: { a: { value: `\${{ ${text} }}` } } });

  await calling("[base64.decode(base64.encode('a')), strings.quote('a')].flatten()");
  await expect(calling("base64.encod('a')")).rejects.toThrow("did you mean base64.encode?");
  await expect(check({ on: { event: "http.received" } })).rejects.toThrow(
    /there is no event http.received; http has no events, and the events are .*board.taskChanged/,
  );
  await expect(check({ on: { event: "board.x" } })).rejects.toThrow(/the events of board are .*board.taskChanged/);
  await expect(calling("frobnicate(1)")).rejects.toThrow(/the functions are all, .* map, .* toJson, .* upperAscii$/);
  await expect(calling("quote('a')")).rejects.toThrow("there is no function quote");
  await expect(calling("[1].map(1)")).rejects.toThrow("map is written as in list.map(each, each.id)");
  expect(await calling("[strings.quote('a')].map(each, each.size())")).toEqual([{ name: "w", asks: [] }]);
  expect(await check({ on: { cron: "5/15 * * * *" } })).toMatchObject([
    { asks: [{ text: "start by itself on the schedule 5/15 * * * * (UTC)" }] },
  ]);

  const many = Object.fromEntries(Array.from({ length: 70 }, (_, at) => [`s${at}`, { value: 1 }]));
  await expect(check({ steps: { ...many, a: { value: 1, needs: ["missing"] } } })).rejects.toThrow("s59, and 11 more");
});

test("too many steps, too deep a nesting and a cycle of workflows are refused", async () => {
  const check = (...workflows) => checkWithoutHost(workflows.map((each) => ({ source: JSON.stringify(each) })));
  const calls = (name, workflow) => ({ name, steps: { a: workflow ? { workflow } : { value: 1 } } });
  const tower = (height) => Array.from({ length: height + 1 }, (_, at) => calls(`w${at}`, at > 0 && `w${at - 1}`));
  const steps = Object.fromEntries(Array.from({ length: 5001 }, (_, at) => [`s${at}`, { value: 1 }]));

  await expect(check({ name: "w", steps })).rejects.toThrow("a workflow has 1 to 5000");
  await expect(check({ name: "w", steps: { a: { toll: "x" } } })).rejects.toThrow("did you mean tool?");
  await expect(check(calls("a", "b"), calls("b", "a"))).rejects.toThrow("in a cycle");
  await expect(check(...tower(9))).rejects.toThrow("8 deep");
  expect(await check(...tower(8))).toHaveLength(9);
});

test.each([
  ["2027-01-31T09:00Z", Date.UTC(2027, 0, 31, 9)],
  ["2027-01-31 10:00:00.5+01:00", Date.UTC(2027, 0, 31, 9, 0, 0, 500)],
  ["2027-01-31T04:00:00-0500", Date.UTC(2027, 0, 31, 9)],
  ["2028-02-29T09:00:00Z", Date.UTC(2028, 1, 29, 9)],
  ["2027-02-29T09:00:00Z", undefined],
  ["2027-01-31T09:00:00", undefined],
])("a sleep until %s ends at %s", (text, end) => {
  expect(endOfSleep(text)).toBe(end);
});

test.each([
  [{ path: "/a/*" }, { path: "/a/b" }, true],
  [{ path: "/a/**" }, { path: "/a/*/c" }, true],
  [{ path: "/a/*" }, { path: "/a/**" }, false],
  [{ path: "/a/b*" }, { path: "/a/*" }, false],
  [{ connection: "shop-*" }, { connection: "shop-eu-*" }, true],
  [{ connection: "shop-*" }, { connection: "*" }, false],
  [{ url: "https://*.a.test/**" }, { url: "https://b.a.test/x" }, true],
  [{ url: "https://*.a.test/**" }, { url: "https://**.a.test/x" }, false],
  [{ url: "https://*.a.test/**" }, { url: "http://b.a.test/x" }, false],
  [{ url: "https://*.a.test/**" }, { url: "https://b.a.test:*/x" }, false],
])("an approval of %j holds %j: %s", (approved, asked, holds) => {
  const permission = (reach) => ({
    tool: "http.request",
    effect: "external" as const,
    reach: Object.fromEntries(Object.entries(reach).map(([name, pattern]) => [name, [pattern]])),
  });
  expect(beyond([permission(approved)], [permission(asked)]).length === 0).toBe(holds);
});
