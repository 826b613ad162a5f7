import fc from "fast-check";
import { expect, test } from "vitest";
import { DIALECTS, newReading } from "./dialects.ts";
import { errorIn, problemOf, usualStatusOf } from "./problems.ts";

const words = (text) => fc.constantFrom(...text.split(" "));
const COUNTS =
  "input_tokens output_tokens prompt_tokens completion_tokens total_tokens cached_tokens inputTokens outputTokens cache_read_input_tokens cache_creation_input_tokens";
const KEY = words(
  `${COUNTS} type usage message response choices delta content output error details metadata iterations cost timings model code status content_block server_tool_use finish_reason toString`,
);
const LEAF = fc.oneof(
  words("message_start message_delta content_block_start response.completed response.failed error fallback stop"),
  fc.constantFrom(null, true, -1, 0.5, 1e300),
  fc.nat(5000),
);
const { fields: FIELDS } = fc.letrec((tie) => ({
  fields: fc.dictionary(KEY, tie("value"), { maxKeys: 5, noNullPrototype: true }),
  value: fc.oneof({ maxDepth: 3 }, LEAF, tie("fields"), fc.array(tie("fields"), { maxLength: 2 })),
}));
const COUNTING = fc.tuple(FIELDS, fc.dictionary(words(COUNTS), LEAF), LEAF).map(([fields, usage, type]) => ({
  ...{ type, usage, message: { usage }, response: { usage }, metadata: { usage } },
  ...fields,
}));

test.each(Object.keys(DIALECTS))("whatever a provider of %s sends, no count is negative or not a number", (api) => {
  fc.assert(
    fc.property(fc.array(COUNTING, { minLength: 1, maxLength: 3 }), (events) => {
      const [streamed, whole] = [newReading(), newReading()];
      for (const event of events) DIALECTS[api].readEvent(streamed, event);
      DIALECTS[api].readWhole(whole, events[0]);
      const counts = [streamed, whole].flatMap(({ tokens, runs }) => [tokens ?? [], runs ?? []].flat());
      const amounts = counts.flatMap(Object.entries).filter(([key, n]) => key.endsWith("Tokens") && n !== undefined);
      expect(amounts.filter(([, n]) => !(n >= 0 && Number.isFinite(n)))).toEqual([]);
    }),
  );
});

test("any body of a refusal gives a problem with words, and stays a refusal", () => {
  fc.assert(
    fc.property(FIELDS, (body) => {
      const error = errorIn(body, JSON.stringify(body));
      expect(problemOf(error, 400).message).not.toBe("");
      expect(usualStatusOf(error, 400)).toBe(400);
    }),
    { examples: [[{ error: { code: { toString: 1 } } }]] },
  );
});
