import { hash } from "node:crypto";
import { readFileSync } from "node:fs";
import simd from "undici/lib/llhttp/llhttp_simd-wasm.js";
import portable from "undici/lib/llhttp/llhttp-wasm.js";
import { expect, test } from "vitest";

// When this fails, read what changed in llhttp, run request-parser.test.ts with several seeds, and renew the digests.
test("undici is pinned, and ships the llhttp that the listener was tested with", () => {
  const { dependencies } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  expect(dependencies.undici).toMatch(/^\d+\.\d+\.\d+$/);
  expect([simd, portable].map((binary) => hash("sha256", binary))).toEqual([
    "2434215e1f7fa0163f22ce895ddbeb83984fa0aa51e123164e053213e5aca028",
    "57184a16144b5bc880e29105fa35d75c93dd318563e1b743e110de845e2ab661",
  ]);
});
