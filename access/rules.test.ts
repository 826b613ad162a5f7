import fc from "fast-check";
import { expect, test } from "vitest";
import { parseHostRule, parsePathRule } from "../proto/config/rule-syntax.ts";
import { textFrom } from "../testkit/fuzz.ts";
import { Directory } from "./directory.ts";
import { HostRules } from "./host-rules.ts";
import { allowsModel, hasRight } from "./name-rules.ts";
import { climbs, PathRules, segmentsOf } from "./path-rules.ts";
import { Rights, rightsOfCaller } from "./rights.ts";
import { digestToken } from "./tokens.ts";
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
  ["GET /cafe\u0301", "GET", "/caf%C3%A9", true],
  ["GET /cafe%CC%81", "GET", "/caf%C3%A9", false],
  ["GET\u00a0/a", "GET", "/a", true],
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
  ["*.bu\u0308cher.example", "a.xn--bcher-kva.example", 443, true],
  ["＊.example.org", "a.example.org", 443, true],
  ["[2001:DB8:0::1]", "[2001:db8::1]", 443, true],
] as const)("the host pattern %s, asked for %s on port %i, says %s", ([pattern, host, port, expected]) => {
  expect(new HostRules([pattern], "web").match(host, port) === pattern).toBe(expected);
});

test("a host pattern is refused, or covers the host that a URL with the same words names", () => {
  const pieces = [..."aZ7-_..*üß。＊,“ :", "0x", "u\u0308", ":8"];
  fc.assert(
    fc.property(textFrom(pieces, 7), (text) => {
      const rule = parseHostRule(text);
      if (!rule) return;
      const url = URL.parse(
        `http://${text
          .trim()
          .replace(/:[*＊]$/, "")
          .replace(/[*＊]+/g, "w")}`,
      );
      // A last label of digits makes it an address, in which a letter cannot stand for the wildcard.
      if (!url && rule.host.includes("*")) return;
      const port = typeof rule.port === "number" ? rule.port : 443;
      expect(new HostRules([text], "any").match(url.hostname.replace(/\.$/, ""), port)).toBe(text);
    }),
    { numRuns: 3000 },
  );
});

test.for(["a.test,b.test", "“a.test”", "bü*.test", "a..test", "https://a.test", "a.test:0"])(
  "%s is refused as a host pattern",
  (text) => expect(parseHostRule(text)).toBeUndefined(),
);

test("a path rule is refused, or allows the path that it names, and only with wildcards any other", () => {
  const pieces = ["/", "/", "a", "é", "*", "%41", "%2F", "%", "%zz", "a;", ".", "+", "?", "#", " ", "\\"];
  fc.assert(
    fc.property(fc.constantFrom("GET", "get", "*", "GOT", ""), textFrom(pieces, 8), (method, rest) => {
      const text = `${method} /${rest}`;
      const path = parsePathRule(text)?.path.replace(/\*+/g, "w");
      if (path === undefined) return;
      expect(allows(text, "GET", path)).toBe(true);
      if (text.includes("**")) return;
      expect(allows(text, "GET", `${path}/more`)).toBe(false);
      if (!text.includes("*")) expect(allows(text, "GET", `${path}z`)).toBe(false);
    }),
    { numRuns: 2000 },
  );
});

test("a right covers the names that its * can stand for, and no other sign is special", () => {
  const names = textFrom(["a", "b", ".", "-"], 6);
  fc.assert(
    fc.property(fc.array(textFrom(["a", "b", ".", "-", "*", "*"], 5), { maxLength: 3 }), names, (list, name) => {
      const covered = list.some((each) =>
        new RegExp(`^${each.replaceAll(".", "\\.").replaceAll("*", ".*")}$`).test(name),
      );
      const rights = new Rights({ tools: list, connections: list });
      expect([hasRight(rights.spec, "tools", name), rights.pathsOn(name) !== undefined]).toEqual([covered, covered]);
      expect(hasRight(rights.spec, "dirs", name)).toBe(false);
    }),
    { numRuns: 1000 },
  );
});

test("a pattern full of wildcards does not backtrack without end", () => {
  expect(matchesName(`${"*a".repeat(30)}b`, "a".repeat(10_000))).toBe(false);
  expect(allows(`GET ${"/**/a".repeat(30)}/b`, "GET", "/a".repeat(10_000))).toBe(false);
});

test("a list that is left out is empty, and an admin has all but what denyHosts names", () => {
  const none = new Rights(rightsOfCaller({}));
  expect([none.pathsOn("api"), none.hosts.match("a.test", 443), hasRight(none.spec, "tools", "x")]).toEqual([
    undefined,
    undefined,
    false,
  ]);
  const admin = new Rights(rightsOfCaller({ kind: "person", role: "admin", denyHosts: ["a.test"] }));
  expect(admin.pathsOn("api")?.match("DELETE", ["x"])).toBeDefined();
  expect([admin.hosts.match("b.test", 22), admin.denyHosts.match("a.test", 22)]).toEqual(["*:*", "a.test"]);
});

test("100,000 tokens are kept, and one that was forgotten is looked up again", () => {
  let digest = {};
  const stored = { token: () => ({ ...digest, caller: digest.id }), caller: (name) => ({ name }) };
  const directory = new Directory({ get: (kind, _, name) => stored[kind]?.(name) });
  function identify(number) {
    digest = digestToken(`token ${number}`);
    return directory.identify(`token ${number}`);
  }
  const [first, second] = [identify(0), identify(1)];
  for (let number = 2; number <= 100_000; number++) identify(number);
  expect(identify(1)).toBe(second);
  expect(identify(0)).not.toBe(first);
  expect(identify(0)).toEqual({ ...first, caller: { name: digestToken("token 0").id } });
});

test("a right to a tool may name its module by the full id, and no other right is read that way", () => {
  const rights = { tools: ["post-cortex.files.*"], dirs: ["post-cortex.files"] };
  expect(hasRight(rights, "tools", "files.read")).toBe(true);
  expect(hasRight(rights, "tools", "git.log")).toBe(false);
  expect(hasRight(rights, "dirs", "files")).toBe(false);
});

test.each([
  [undefined, "a", "m", true],
  [[], "a", "m", false],
  [["m*"], "a", "mini", true],
  [["m*"], "mine", "large", false],
  [["a/*"], "a", "vendor/m", true],
  [["a/*"], "b", "a/m", false],
])("with the models %j, connection %s and model %s are allowed: %s", (patterns, connection, model, allowed) => {
  expect(allowsModel(patterns, connection, model)).toBe(allowed);
});
