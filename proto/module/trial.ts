import { hash } from "node:crypto";
import { z } from "zod";
import { stringifyJson } from "../json.ts";
import { KiB, SECOND } from "../units.ts";
import type { Declaration } from "./declaration.ts";
import { isObject } from "./json.ts";

/** For reading the declaration and running the tests, together. */
export const TRIAL_MS = 60 * SECOND;
export const MAX_TEST_OUTPUT_CHARACTERS = 64 * KiB;

export const TestRun = z.object({
  status: z.enum(["passed", "failed", "none"]),
  output: z.string().max(MAX_TEST_OUTPUT_CHARACTERS),
});
export type TestRun = z.infer<typeof TestRun>;

/** What a custom module's one locked-down run found. */
export interface Trial {
  readonly declaration: Declaration;
  readonly tests: TestRun;
}

/** The same whatever the order of keys. */
export function declarationHash(declaration: Declaration): string {
  const sorted = (_key: string, value: unknown): unknown =>
    isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return hash("sha256", JSON.stringify(JSON.parse(stringifyJson(declaration)), sorted));
}
