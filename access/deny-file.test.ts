import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { recordingLog } from "../testkit/mesh.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { DenyFile } from "./deny-file.ts";
import { digestToken } from "./tokens.ts";
import { entryIdOf, workloadId } from "./workloads/id.ts";

const LEAKED = "pcx_Leaked0123456789abcdef";
const { id } = digestToken(LEAKED);
const ci = { workspace: "shop", name: "ci" };

function denyFileOf(contents: string | Buffer) {
  const path = join(scratchFolder(), "deny.txt");
  writeFileSync(path, contents);
  const file = new DenyFile(path, recordingLog().log, () => {});
  onTestFinished(file.close);
  return { file, path };
}

test.for([
  "caller ci",
  "ci",
  "Caller: CI # leaked",
  "caller shop/ci",
  `token ${id}`,
  id,
  LEAKED,
  "app\rci\r",
  "caller:ci",
  'caller "ci"',
  "caller\u00a0“ci”",
  `token\t'${LEAKED}'`,
])("%j refuses its caller or token, and no other", (line) => {
  const { file } = denyFileOf(`\ufeff# incident\r\n\r\n${line}\r\n`);
  expect(file.refusalFor(ci, id)).toMatchObject({ code: "denied" });
  expect(file.refusalFor({ workspace: "shop", name: "other" }, "tok_0000000000000000")).toBeUndefined();
  expect(file.warnings).toEqual([]);
});

const SUBJECT = "repo:Acme/shop:ref:refs/heads/main";
const idOf = (subject) => workloadId(entryIdOf("entry"), subject);
const JWT = [{ alg: "ES256" }, { sub: SUBJECT }, "signature"]
  .map((part) => Buffer.from(JSON.stringify(part)).toString("base64url"))
  .join(".");

test.for([`subject ${SUBJECT}`, `Subject: "${SUBJECT}" # leaked`, `token ${idOf(SUBJECT)}`, JWT])(
  "%j refuses that subject and its runs, and no other",
  (line) => {
    const { file } = denyFileOf(line);
    expect(file.refusalFor(ci, idOf(SUBJECT))?.detail).toContain(`subject ${SUBJECT} is in the deny file`);
    expect(file.refusalFor(ci, id, { parentOf: () => idOf(SUBJECT) })).toBeDefined();
    expect(file.refusalFor(ci, idOf(`${SUBJECT}2`))).toBeUndefined();
    expect(file.warnings).toEqual([]);
  },
);

test("a line that means nothing is reported by its number, and the others hold", () => {
  const { file, path } = denyFileOf(`caller default/ci\nplease block ${LEAKED}\ncaller app\n`);
  expect(file.warnings).toEqual([`${path}:2 is ignored; write "caller NAME", "token ID" or "subject SUBJECT"`]);
  expect(file.refusalFor(ci, id)).toBeUndefined();
  expect(file.refusalFor({ ...ci, name: "app" })).toBeDefined();
});

test.for(["ci,app", "caller cí", "caller ci\u200b", "caller *"])("%j names nobody, and is reported", (line) => {
  expect(denyFileOf(line).file.warnings).toEqual([expect.stringContaining(":1 is ignored")]);
});

test("while the file cannot be read, everyone is refused", async () => {
  const { file, path } = denyFileOf(Buffer.from("\ufeffcaller ci\n", "utf16le"));
  expect(file.unreadable).toMatchObject({ code: "unavailable" });
  await expect.poll(() => writeFileSync(path, "caller ci\n") ?? file.unreadable, { interval: 300 }).toBeUndefined();
});

test("UTF-16 with no byte-order mark is not taken for a list of other names", () => {
  expect(denyFileOf(Buffer.from("ci\n", "utf16le")).file.unreadable).toBeDefined();
});
