import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { atEnd } from "./lifetime.ts";

/** A folder that is removed when the current test ends, after whatever was started later has stopped. */
export function scratchFolder(): string {
  const folder = mkdtempSync(join(tmpdir(), "pcx-test-"));
  atEnd(() => rmSync(folder, { recursive: true, force: true, maxRetries: 3 }));
  return folder;
}
