import fc from "fast-check";
import { expect, test } from "vitest";
import { HostRules } from "./host-rules.ts";
import { climbs, PathRules, segmentsOf } from "./path-rules.ts";
import { Rights, rightsOfCaller } from "./rights.ts";
import { matchesName } from "./wildcards.ts";

const parts = fc.array(fc.constantFrom("a", "b", "ab", "ba"), { minLength: 1, maxLength: 6 });
const patterns = fc.array(fc.constantFrom("a", "b", "a*", "*", "**"), { minLength: 1, maxLength: 5 });

/** The same question, put to a regular expression. */
function expectedMatch(pattern: string[], items: string[]): boolean {
  const source = pattern.map((part) => (part === "**" ? "(/\\w+)*" : `/${part.replace("*", "\\w*")}`)).join("");
  return new RegExp(`^${source}$`).test(`/${items.join("/")}`);
}

function allows(rule: string, method: string, path: string): boolean {
  return new PathRules([rule]).match(method, segmentsOf(path)) === rule;
}

test("in a path rule, * stays within one segment and ** is any number of them", () => {
  fc.assert(
    fc.property(patterns, parts, (pattern, segments) => {
      expect(allows(`GET /${pattern.join("/")}`, "GET", `/${segments.join("/")}`)).toBe(
        expectedMatch(pattern, segments),
      );
    }),
    { numRuns: 2000 },
  );
});

test.for([
  ["GET /a", "HEAD", "/a", true],
  ["HEAD /a", "GET", "/a", false],
  ["get /a", "GET", "/%61", true],
  ["* /a", "DELETE", "/a", true],
  ["GET /a", "GET", "/A", false],
  ["GET /a", "GET", "/a/", false],
  ["GET /a/**", "GET", "/a", true],
  ["GET /a/**", "GET", "/ab", false],
  ["GET /", "GET", "", true],
  ["GET /a/*", "GET", "/a/b%2Fc", true],
  ["GET /a/b", "GET", "/a%2Fb", false],
  ["GET /a/*/c", "GET", "/a//c", false],
  ["GET /a/*/c", "GET", "/a/%2e/c", false],
  ["GET /a/*/c", "GET", "/a/;x/c", false],
  ["GET /a/*", "GET", "/a/b\\c", false],
] as const)("the rule %s, asked for %s %s, says %s", ([rule, method, path, expected]) => {
  expect(allows(rule, method, path)).toBe(expected);
});

test("a .. step is found however its dots and slashes are encoded, and dots within a name are not", () => {
  const dot = fc.constantFrom(".", "%2e", "%2E", "%252e", "%25%32%65", "%c0%ae", "%e0%80%ae", "%u002e", "%ef%bc%8e");
  const slash = fc.constantFrom("/", "\\", "%2f", "%5C", "%252F", "%c0%af", "%c1%9c", "%u002f");
  const end = fc.oneof(slash, fc.constantFrom("", ";x", "%00", "%20/", "%3f"));
  const start = fc.constantFrom("/a", "/%zz", "/%ff", "/100%25");
  fc.assert(
    fc.property(start, slash, dot, dot, end, (before, opening, first, second, closing) => {
      expect(climbs(before + opening + first + second + closing)).toBe(true);
      expect(climbs(`${before}${opening}x${first}${second}x${closing}`)).toBe(false);
    }),
    { numRuns: 2000 },
  );
});

test("in a host pattern, * stays within one label and ** is any number of them", () => {
  fc.assert(
    fc.property(patterns, parts, (pattern, labels) => {
      const rules = new HostRules([`${pattern.join(".")}.test`], "web");
      expect(rules.match(`${labels.join(".")}.test`, 443) !== undefined).toBe(expectedMatch(pattern, labels));
    }),
    { numRuns: 2000 },
  );
});

test.for([
  ["*.example.org", "example.org", 443, false],
  ["*", "a.b.example.org", 80, true],
  ["*", "example.org", 8080, false],
  ["*:8080", "a.example.org", 8080, true],
  ["example.org:8443", "example.org", 443, false],
  ["example.org:*", "example.org", 22, true],
  ["Bücher.Example.", "xn--bcher-kva.example", 443, true],
  ["[2001:DB8:0::1]", "[2001:db8::1]", 443, true],
] as const)("the host pattern %s, asked for %s on port %i, says %s", ([pattern, host, port, expected]) => {
  expect(new HostRules([pattern], "web").match(host, port) === pattern).toBe(expected);
});

test("a pattern full of wildcards does not backtrack without end", () => {
  expect(matchesName(`${"*a".repeat(30)}b`, "a".repeat(10_000))).toBe(false);
  expect(allows(`GET ${"/**/a".repeat(30)}/b`, "GET", "/a".repeat(10_000))).toBe(false);
});

test("a list that is left out is empty, and an admin has all but what denyHosts names", () => {
  const none = new Rights(rightsOfCaller({}));
  expect([none.pathsOn("api"), none.hosts.match("a.test", 443), none.has("tools", "x")]).toEqual([
    undefined,
    undefined,
    false,
  ]);
  const admin = new Rights(rightsOfCaller({ kind: "person", role: "admin", denyHosts: ["a.test"] }));
  expect(admin.pathsOn("api")?.match("DELETE", ["x"])).toBeDefined();
  expect([admin.hosts.match("b.test", 22), admin.denyHosts.match("a.test", 22)]).toEqual(["*:*", "a.test"]);
});
