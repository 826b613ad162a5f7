import fc from "fast-check";
import { expect, test } from "vitest";
import { textFrom } from "../../testkit/fuzz.ts";
import { askingOf } from "./held-request.ts";

const connection = {
  ...{ name: "bank", document: {}, basePath: "", ownPath: "/", ownHeaders: new Set() },
  destination: { origin: "https://bank.test" },
};

function identityOf({ method = "POST", path = "/", query, headers = [], body = "" }) {
  const route = { kind: "connection", path, query };
  const context = { request: { method, headers }, route, headers, principal: {}, options: {}, permit: { connection } };
  return askingOf(context, {}, Buffer.from(body, "latin1"), false).identity;
}

/** Few and short, so that two requests often differ only in where one part ends and the next begins. */
const short = textFrom(["a", '"', ",", "\xe9", "\xe8"], 2);

test("two requests have one fingerprint only if they ask for the same", () => {
  const request = fc.record({
    method: fc.constantFrom("POST", "PUT"),
    path: short.map((text) => `/${text}`),
    query: fc.option(short, { nil: undefined }),
    headers: fc.array(short, { maxLength: 2 }).map((values) => values.flatMap((value) => ["x-account", value])),
    body: short,
  });
  const property = fc.property(fc.uniqueArray(request, { minLength: 100, selector: JSON.stringify }), (requests) => {
    expect(new Set(requests.map(identityOf)).size).toBe(requests.length);
  });
  fc.assert(property, { numRuns: 20 });
});

test("a form keeps its fingerprint under another boundary, unless a server could split it otherwise", () => {
  const fields = fc.array(textFrom(["\r\n", "\n", "--", "--one", "--two", "x"], 4), { minLength: 1, maxLength: 3 });
  const formOf = (parts, boundary) => ({
    headers: ["Content-Type", `multipart/form-data; boundary=${boundary}`, "X-Request-Id", boundary],
    body: `${parts.map((part) => `--${boundary}\r\n\r\n${part}\r\n`).join("")}--${boundary}--\r\n`,
  });
  const property = fc.property(fields, (parts) => {
    const isSame = identityOf(formOf(parts, "one")) === identityOf(formOf(parts, "two"));
    expect(isSame).toBe(!/--one|--two/.test(parts.join()));
  });
  fc.assert(property, { numRuns: 500 });
});
