/** Looks through the granted folders for what a program must not have. */
import { type Dirent, existsSync, lstatSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { PcxError } from "../../proto/failure.ts";

export const MAX_SURVEYED_FOLDERS = 100_000;

/** Wherever they lie. */
const KEY_FOLDERS = /^\.(ssh|aws|azure|gnupg|kube|password-store)$/;
const KEY_FILES =
  /^(\.env(rc|\.(?!(example|sample|template|dist)$).*)?|\.(netrc|git-credentials|pgpass|pypirc|vault-token)|id_(rsa|dsa|ecdsa|ed25519)|\.?pcx\.yaml.*)$/;
/** An editor's copy, such as `.env~` or `#.env#`, holds what the file does. */
const BACKUP_SIGNS = /^#|[#~]$/g;
/** A project's `.npmrc` is needed to install it, and seldom holds a token. */
const NPM_TOKEN = /_(auth|authToken|password)\s*=\s*["']?[^\s"'$]/;
/** Large, and written by tools. What is hidden cannot be moved into them. */
const NOT_SEARCHED = new Set(["node_modules", ".git"]);
const STORES = new Set(["up", "host", "gateway", "mesh"]);

export interface Survey {
  /** The user's keys, and folders that cannot be searched. */
  readonly keys: string[];
  /** Unix sockets and named pipes, which lead to processes outside. */
  readonly channels: string[];
  readonly configs: string[];
  readonly dataFolders: string[];
  /** Each `.git`. */
  readonly repositories: string[];
}

export function isKeyFolder(name: string): boolean {
  return KEY_FOLDERS.test(name);
}

export function survey(roots: readonly string[], skipped: ReadonlySet<string>, most = MAX_SURVEYED_FOLDERS): Survey {
  const found: Survey = { keys: [], channels: [], configs: [], dataFolders: [], repositories: [] };
  walk(roots, most, (folder, entries) => {
    // Its owner could open it up from inside the sandbox.
    if (!entries && roots.includes(folder))
      throw new PcxError("denied", `${folder} cannot be searched for keys; check that you may read and enter it`);
    if (!entries) found.keys.push(folder);
    else if (isDataFolder(entries)) found.dataFolders.push(folder);
    else return entries.filter((entry) => !skipped.has(join(folder, entry.name)) && sort(folder, entry, found));
    return [];
  });
  // Node reads such a name as another, which no mount could cover.
  const misread = [...found.keys, ...found.channels].find((path) => path.includes("\ufffd") && !existsSync(path));
  if (misread)
    throw new PcxError(
      "denied",
      `${misread} may hold keys, and cannot be hidden, since its name is not UTF-8; rename it`,
    );
  return found;
}

/** Notes the entry, and says whether to search it. */
function sort(folder: string, entry: Dirent, found: Survey): boolean {
  const { name } = entry;
  const path = join(folder, name);
  if (name === "pcx.yaml" && (entry.isFile() || entry.isSymbolicLink())) found.configs.push(path);
  if (name === ".git" && entry.isDirectory()) (entriesOf(path) ? found.repositories : found.keys).push(path);
  if (name === ".git" && entry.isFile()) found.repositories.push(path);
  if (name === ".pcx") found.dataFolders.push(path);
  else if (entry.isSocket() || entry.isFIFO()) found.channels.push(path);
  else if (isKeyFolder(name) || (!entry.isDirectory() && KEY_FILES.test(name.replace(BACKUP_SIGNS, ""))))
    found.keys.push(path);
  else if (name === ".npmrc" && entry.isFile() && holdsNpmToken(path)) found.keys.push(path);
  else return !NOT_SEARCHED.has(name);
  return false;
}

function isDataFolder(entries: readonly Dirent[]): boolean {
  const hasStore = entries.some((entry) => entry.isDirectory() && STORES.has(entry.name));
  return hasStore && entries.some((entry) => entry.isFile() && ["key", "owner.json"].includes(entry.name));
}

/** Those that the kernel knows by a whole path, which may lie in a folder that is not searched. */
export function boundSockets(): string[] {
  const lines = readFileSync("/proc/net/unix", "utf8").split("\n");
  return [...new Set(lines.flatMap((line) => /^(?:\S+ +){7}(\/.*)/.exec(line)?.[1] ?? []))];
}

export function holdsNpmToken(path: string): boolean {
  try {
    return NPM_TOKEN.test(readFileSync(path, "utf8"));
  } catch {
    return true;
  }
}

/** Hard links, below `roots`, to these files or to those directly in these folders. */
export function otherNamesOf(hidden: readonly string[], roots: readonly string[]): string[] {
  const files = hidden.flatMap((path) => [path, ...(entriesOf(path) ?? []).map(({ name }) => join(path, name))]);
  const linked = new Set(files.flatMap((path) => linkedInodeOf(path) ?? []));
  const names: string[] = [];
  if (linked.size === 0) return names;
  walk(roots, MAX_SURVEYED_FOLDERS, (folder, entries = []) => {
    const paths = entries.map(({ name }) => join(folder, name));
    names.push(...paths.filter((path) => linked.has(linkedInodeOf(path) ?? "")));
    return entries.filter(({ name }) => !NOT_SEARCHED.has(name));
  });
  return names;
}

function linkedInodeOf(path: string): string | undefined {
  try {
    const stats = lstatSync(path, { bigint: true });
    return stats.isFile() && stats.nlink > 1 ? `${stats.dev}:${stats.ino}` : undefined;
  } catch {
    return undefined;
  }
}

/** `visit` returns the entries to go on into. Links are not followed. */
function walk(roots: readonly string[], most: number, visit: (folder: string, entries?: Dirent[]) => Dirent[]): void {
  const folders = new Set(roots.filter((root) => lstatSync(root).isDirectory()));
  for (const folder of folders) {
    for (const entry of visit(folder, entriesOf(folder)))
      if (entry.isDirectory()) folders.add(join(folder, entry.name));
    if (folders.size <= most) continue;
    const why = `${roots.join(", ")} hold over ${most} folders, which is too many to search for keys`;
    throw new PcxError("too_large", `${why}; run pcx exec in a smaller folder, or grant less`);
  }
}

export function entriesOf(folder: string): Dirent[] | undefined {
  try {
    // A folder that can be listed and not entered fails here too.
    return readdirSync(`${folder}/.`, { withFileTypes: true });
  } catch {
    return undefined;
  }
}
