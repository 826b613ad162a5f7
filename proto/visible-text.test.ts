import { expect, test } from "vitest";
import { escapeInvisible } from "./visible-text.ts";

test.for(["1b", "200b", "202e", "34f", "3164", "fe00", "fe0f", "e0041", "e0100"])("U+%s is spelled out", (hex) => {
  expect(escapeInvisible(`a${String.fromCodePoint(Number.parseInt(hex, 16))}b`)).toBe(`a\\u{${hex}}b`);
});

test("text that shows stays as it is, and an emoji keeps one selector", () => {
  const text = "e\u0301 한글 ❤\ufe0f 1\ufe0f\u20e3\ta\r\nb";
  expect(escapeInvisible(text)).toBe(text);
  expect(escapeInvisible("❤\ufe0f\ufe0f")).toBe("❤\ufe0f\\u{fe0f}");
});
