import { expect, test } from "vitest";
import { differenceOf } from "../../host/installer/review.ts";
import { parseDiff } from "./diff.ts";

const folder = (files: Record<string, string>) =>
  new Map(Object.entries(files).map(([path, text]) => [path, Buffer.from(text)]));

test("a difference is split into its files, even where code looks like a header", () => {
  const before = folder({ "a.ts": "same\n-- a/other.ts\nend", "gone.ts": "old\n" });
  const after = folder({ "a.ts": "same\n++ b/other.ts\nend\n", "logo.png": "\0" });
  const shown = parseDiff(differenceOf(before, after)).map(({ path, lines }) => [
    path,
    ...lines.map(({ kind, text }) => `${kind} ${text}`),
  ]);
  expect(shown).toEqual([
    ["a.ts", "same same", "removed -- a/other.ts", "removed end", "added ++ b/other.ts", "added end"],
    ["gone.ts (removed)", "removed old"],
    ["Binary files /dev/null and b/logo.png differ"],
  ]);
});
