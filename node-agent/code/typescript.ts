import { createRequire } from "node:module";
import type * as Sucrase from "sucrase";

const require = createRequire(import.meta.url);

/** Node 20 runs no TypeScript. Lines keep their numbers. */
export function stripTypes(source: string, filePath: string, { keepUnusedImports = false } = {}): string {
  // Loaded on first use: it is large, and built-ins come compiled.
  const { transform }: typeof Sucrase = require("sucrase");
  return transform(source, { filePath, transforms: ["typescript"], disableESTransforms: true, keepUnusedImports }).code;
}
