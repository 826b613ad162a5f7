import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { packFolder } from "../../files/module-package.ts";
import { openSubmission } from "../../host/installer/package.ts";
import { folderWith } from "../../testkit/module-calls.ts";
import { writeMessages } from "./types.ts";

test.each([
  ["module.py", "greet/v1/greet_pb2.py", "class Greeting("],
  ["module.ts", "proto/greet/v1/greet_pb.ts", "export interface Greeting {"],
])("message code is written beside %s, and changes nothing that is installed", async (entry, path, code) => {
  const folder = folderWith({ [entry]: "", "proto/greet/v1/greet.proto": 'syntax = "proto3"; message Greeting {}' });
  const installed = async () => (await openSubmission({ dir: "work" }, () => packFolder(folder))).packed;
  const before = await installed();

  expect(await writeMessages(folder)).toEqual([path]);
  expect(readFileSync(join(folder, path), "utf8")).toContain(code);
  expect(await installed()).toEqual(before);
});
