import fc from "fast-check";
import { expect, test } from "vitest";
import { textFrom } from "../../testkit/fuzz.ts";
import { nextLink } from "./next-link.ts";

const ON_CONNECTION = { connection: "api", target: "/items", method: "GET", headers: [] };

test.each([
  [undefined, null],
  ['</items?page=1>; rel="prev", </items?page=9>; rel="last"', null],
  ['</items?page=1>; rel="prev", </items?page=3>; rel="next"', "/items?page=3"],
  ["</items?fields=a,b;c#top>;REL=Next", "/items?fields=a,b;c"],
  ['</a>; title="x, </b>; rel=next"; rel="prev", </c>; rel="last next"', "/c"],
  ['</a>; title="never closed, </b>; rel=next', null],
  ['</a>; rel="next', "/a"],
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

test("no URL or quoted title of another link hides the next page, or passes for it", () => {
  const title = textFrom(['"', "\\", ",", ";", " ", "</fake>", "rel=next", "<", ">"], 12).map((text) =>
    JSON.stringify(text),
  );
  const url = textFrom([",", ";", "rel=next", "a"], 6).map((query) => `/items?q=${query}`);
  const link = (rel) =>
    fc.tuple(url, title).map(([to, text]) => ({ to, written: `<${to}>; title=${text}; rel=${rel}` }));
  const others = fc.array(link("prev"), { maxLength: 3 });
  const property = fc.property(others, link('"next"'), others, (before, next, after) => {
    const nextAmong = (...links) => nextLink(ON_CONNECTION, links.map(({ written }) => written).join(", "));
    expect([nextAmong(...before, next, ...after), nextAmong(...before, ...after)]).toEqual([next.to, null]);
  });
  fc.assert(property);
});
