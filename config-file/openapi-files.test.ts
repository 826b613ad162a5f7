import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stringifyJson } from "../proto/json.ts";
import { scratchFolder } from "../testkit/scratch.ts";
import { readOpenApiFiles } from "./openapi-files.ts";

const SCHEMA = '{"type":"integer","enum":[7615917337495251239],"default":7615917337495251239}';
const GET = `{"operationId":"list","parameters":[{"name":"shop","in":"query","schema":${SCHEMA}}]}`;
const DESCRIPTION = `{"openapi":"3.1.0","paths":{"/orders":{"get":${GET}}}}`;

test.for([
  ["JSON", DESCRIPTION],
  ["YAML", `# A comment is not JSON.\n${DESCRIPTION}`],
])("a 64-bit id in a description in %s keeps its digits", async ([, text]) => {
  const file = join(scratchFolder(), "api");
  writeFileSync(file, text);
  const manifest = { modules: { shop: { openapi: { connection: "shop", file, operations: ["list"] } } } };
  expect(await readOpenApiFiles(manifest)).toEqual([]);
  expect(stringifyJson(manifest.modules.shop.openapi.document)).toContain(SCHEMA);
});
