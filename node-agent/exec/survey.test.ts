import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { writeFiles } from "../../testkit/exec.ts";
import { scratchFolder } from "../../testkit/scratch.ts";
import { survey } from "./survey.ts";

test("a folder whose name is not UTF-8 is refused, and a plain file with such a name is not", () => {
  const root = scratchFolder();
  const inLatin1 = (name: string) => Buffer.concat([Buffer.from(`${root}/`), Buffer.from(name, "latin1")]);
  writeFiles(root, { "thé \ufffd/.env": "" });
  writeFileSync(inLatin1("café.txt"), "");
  expect(survey([root], new Set()).keys).toEqual([join(root, "thé \ufffd/.env")]);

  mkdirSync(inLatin1("café"));
  writeFileSync(inLatin1("café/.env"), "");
  expect(() => survey([root], new Set())).toThrow("its name is not UTF-8");
});
