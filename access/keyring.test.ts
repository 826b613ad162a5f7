import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { scratchFolder } from "../testkit/scratch.ts";
import { addKey, Keyring } from "./keyring.ts";

const CLEAN = `pcx-key-${"a1".repeat(32)}\npcx-key-${"b2".repeat(32)}\n`;

function saved(contents: string | Buffer) {
  const path = join(scratchFolder(), "fleet.key");
  writeFileSync(path, contents);
  return path;
}

test.for([
  ["CRLF and a byte-order mark", `\ufeff${CLEAN.replaceAll("\n", "\r\n")}`],
  ["old Mac line ends", CLEAN.replaceAll("\n", "\r")],
  ["no final newline", CLEAN.trimEnd()],
  ["blank lines, tabs and non-breaking spaces", `\n\t${CLEAN.replaceAll("\n", "\u00a0\n\n")}`],
  ["capitals", CLEAN.toUpperCase()],
])("a key file with %s holds the same keys, and can gain one", ([, contents]) => {
  const path = saved(contents);
  const added = addKey(path);
  expect(new Keyring(path).ids).toEqual([...new Keyring(saved(CLEAN)).ids, added]);
});

test.for([
  ["UTF-16", Buffer.from(`\ufeff${CLEAN}`, "utf16le"), "it may be UTF-16"],
  ["quotes", `\n“${CLEAN.slice(0, 72)}”`, "fleet.key:2 is not a key"],
  ["nothing", "\r\n", "holds no key"],
])("a key file with %s is refused by its cause", ([, contents, cause]) => {
  expect(() => new Keyring(saved(contents))).toThrow(cause);
});
