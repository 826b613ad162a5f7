import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { ConfigFile, DEFAULT_CONFIG_FILE } from "../../config-file/config-file.ts";
import type { Survey } from "../../node-agent/exec/survey.ts";
import type { OwnPaths } from "../../node-agent/exec/view.ts";
import { ownCodePaths } from "../../node-agent/grants.ts";
import { trace } from "../../node-agent/paths.ts";
import { messageOf, PcxError } from "../../proto/failure.ts";
import { hasOwnerFile, type OwnerAccess, readOwnerFile } from "../../server/owner-file.ts";

const NOTHING: OwnPaths = { secrets: [], code: [] };

/** The files of the pcx in use, and of any other that was `found` in the granted folders. */
export function ownPathsOf(data: string, homes: string, found: Pick<Survey, "configs" | "dataFolders">): OwnPaths {
  const owner = ownerIn(data);
  const inUse = [resolve(DEFAULT_CONFIG_FILE), ...(owner.config ? [owner.config] : [])];
  // Any other may be a sample, and need not be valid.
  const others = found.configs.map((config) => unlessInvalid(() => namedBy(config), NOTHING));
  const otherHosts = found.dataFolders.map((folder) => unlessInvalid(() => ownerIn(folder), {}));
  const present = (paths: readonly string[]): string[] => paths.filter((path) => !trace(path).missing);
  const named = inUse.map(namedBy);
  const tokenFile = process.env.PCX_TOKEN_FILE && resolve(process.env.PCX_TOKEN_FILE);
  return {
    tokenFile,
    secrets: [
      ...[resolve(data), homes, ...inUse, ...found.dataFolders, ...(owner.protectedPaths ?? [])],
      ...(tokenFile ? [tokenFile] : []),
      ...named.flatMap(({ secrets }) => secrets),
      ...present([...others.flatMap(({ secrets }) => secrets), ...otherHosts.flatMap(pathsOfHost)]),
    ],
    code: [...ownCodePaths(), ...named.flatMap(({ code }) => code)],
  };
}

function pathsOfHost({ protectedPaths }: Partial<OwnerAccess>): string[] {
  return Array.isArray(protectedPaths) ? protectedPaths.map(String) : [];
}

function ownerIn(data: string): Partial<OwnerAccess> {
  return hasOwnerFile(data) ? readOwnerFile(data) : {};
}

function namedBy(config: string): OwnPaths {
  try {
    // Reading a named pipe would never end.
    return !statSync(config, { throwIfNoEntry: false })?.isFile() ? NOTHING : new ConfigFile(config).namedPaths();
  } catch (error) {
    throw new PcxError("invalid", `${messageOf(error)}\npcx exec must read that file, to hide the files that it names`);
  }
}

function unlessInvalid<T>(read: () => T, otherwise: T): T {
  try {
    return read() ?? otherwise;
  } catch {
    return otherwise;
  }
}

/** Holds a home for each caller. It is not in the data folder, which a remote pcx does not have here. */
export function homesFolder(userHome: string): string {
  return resolve(process.env.XDG_STATE_HOME || join(userHome, ".local/state"), "pcx/homes");
}
