import { expect, test } from "vitest";
import { many } from "../testkit/limits.ts";
import { decodeCommit } from "./decode-commit.ts";
import { encodeJson } from "./format.ts";

const LOOKALIKE = '"changes":[{"key":1},{"key":"é"}]';

function commitOf(count: number, value: unknown) {
  const changes = many(count, (at) => ({ key: `connection/${at}`, before: null, after: { value } }));
  return { author: LOOKALIKE, reason: "]", at: 1, changes, sequence: 1 };
}

test.for([
  ["no changes", commitOf(0, {}), false],
  ["a few changes", commitOf(3, {}), false],
  ["many changes, whose text looks like JSON", commitOf(10_000, LOOKALIKE), true],
  ["documents that hold lists like its own", commitOf(300, { changes: many(300, (key) => ({ key })) }), false],
])("a commit with %s reads back the same", async ([, commit, isSliced]) => {
  let hadTurn = false;
  setImmediate(() => (hadTurn = true));
  expect(JSON.stringify(await decodeCommit(encodeJson(commit)))).toBe(JSON.stringify(commit));
  expect(hadTurn).toBe(isSliced);
});
