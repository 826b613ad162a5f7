import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { messageOf, PcxError } from "../proto/failure.ts";

/** What a running host leaves in its data folder, so that whoever can read that folder commands it. */
export interface OwnerAccess {
  readonly url: string;
  readonly token: string;
  /** The admin listener's certificate, if it has one. */
  readonly cert?: string | undefined;
  /** The file that the host was started on or would follow, and all else of its own that `pcx exec` must hide. */
  readonly config?: string;
  readonly protectedPaths?: readonly string[];
}

function pathIn(data: string): string {
  return join(data, "owner.json");
}

export function writeOwnerFile(data: string, access: OwnerAccess): void {
  const draft = `${pathIn(data)}.new`;
  writeFileSync(draft, `${JSON.stringify(access)}\n`, { mode: 0o600 });
  renameSync(draft, pathIn(data));
}

export function removeOwnerFile(data: string): void {
  rmSync(pathIn(data), { force: true });
}

export function hasOwnerFile(data: string): boolean {
  return existsSync(pathIn(data));
}

export function readOwnerFile(data: string): OwnerAccess {
  try {
    return JSON.parse(readFileSync(pathIn(data), "utf8"));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "ENOENT") {
      throw new PcxError(
        "unavailable",
        `no pcx is running on ${data}; start one with \`pcx up\`, give --data, or set PCX_URL and PCX_TOKEN`,
      );
    }
    throw new PcxError(
      "denied",
      `cannot read ${pathIn(data)} (${messageOf(error)}); run as its owner, or set PCX_URL and PCX_TOKEN`,
    );
  }
}
