import { expect, test } from "vitest";
import { historyOf } from "./history.ts";

test("an answer that was stored without its setup loses its signed reasoning, and nothing else", () => {
  const plain = { role: "assistant", content: "Hi", reasoning_content: "Hmm." };
  const message = { ...plain, thinking_blocks: [{ signature: "a" }], reasoning_details: [{ signature: "b" }] };
  expect(historyOf([{ message }, { message, setup: "now" }], "now")).toEqual([plain, message]);
});
