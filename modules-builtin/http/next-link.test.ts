import { expect, test } from "vitest";
import { nextLink } from "./next-link.ts";

const ON_CONNECTION = { connection: "api", target: "/items", method: "GET", headers: [] };

test.each([
  [undefined, null],
  ['</items?page=1>; rel="prev", </items?page=9>; rel="last"', null],
  ['</items?page=1>; rel="prev", </items?page=3>; rel="next"', "/items?page=3"],
  ["</items?fields=a,b;c#top>;REL=Next", "/items?fields=a,b;c"],
  ['</a>; title="x, </b>; rel=next"; rel="prev", </c>; rel="last next"', "/c"],
  ['</a>; rel="next-archive"', null],
  ['<https://other.test/items?page=2>; rel="next"', "https://other.test/items?page=2"],
  ['<ftp://other.test/2>; rel="next"', "ftp://other.test/2"],
])("in %s, the next page is %s", (header, next) => {
  expect(nextLink(ON_CONNECTION, header)).toBe(next);
});

test("with no connection, a relative link becomes a whole URL", () => {
  const ask = { ...ON_CONNECTION, connection: undefined, target: "https://a.test/v1/items?page=1" };
  expect(nextLink(ask, '<?page=2>; rel="next"')).toBe("https://a.test/v1/items?page=2");
});
