import { PcxError } from "../failure.ts";

export interface DirectoryGrant {
  readonly name: string;
  /** Absolute, on the node that runs the module. */
  readonly path: string;
  readonly write?: boolean;
}

/** What a module's configuration gives it. */
export interface Grants {
  readonly memory?: boolean;
  readonly conversations?: boolean;
  readonly models?: boolean;
  readonly files?: readonly DirectoryGrant[];
  /** Programs, by name or absolute path. */
  readonly processes?: readonly string[];
  /** Hosts. */
  readonly network?: readonly string[];
}

/** What a module asks for. The name `*` asks for whatever the configuration gives, which may be nothing. */
export interface AskedGrants extends Omit<Grants, "files"> {
  readonly files?: readonly Omit<DirectoryGrant, "path">[];
}

const WHATEVER_IS_GIVEN = "*";

/** A program granted as `/opt/git/bin/git` is asked for, and run, as `git`. */
export function programName(granted: string): string {
  return granted.slice(granted.lastIndexOf("/") + 1);
}

/** Names each grant that is asked for and not given, such as `files: docs (write)`. */
export function missingGrants(asked: AskedGrants, given: Grants): string[] {
  const isNamed = (name: string): boolean => name !== WHATEVER_IS_GIVEN;
  const switches = (["memory", "conversations", "models"] as const).filter((kind) => asked[kind] && !given[kind]);
  const files = (asked.files ?? [])
    .filter(({ name }) => isNamed(name))
    .filter(({ name, write }) => !given.files?.some((grant) => grant.name === name && (grant.write || !write)))
    .map(({ name, write }) => `files: ${name}${write ? " (write)" : ""}`);
  const processes = (asked.processes ?? [])
    .filter((name) => isNamed(name) && !given.processes?.some((grant) => [grant, programName(grant)].includes(name)))
    .map((name) => `processes: ${name}`);
  const network = (asked.network ?? [])
    .filter((host) => isNamed(host) && !given.network?.includes(host))
    .map((host) => `network: ${host}`);
  return [...switches, ...files, ...processes, ...network];
}

/** Picks one of a call's directories. One that the sender may not see looks like one that does not exist. */
export function directoryNamed(
  directories: readonly DirectoryGrant[],
  name: string,
  { write = false } = {},
): DirectoryGrant {
  const directory = directories.find((each) => each.name === name);
  if (!directory) {
    const yours = directories.map((each) => each.name).join(", ") || "none";
    throw new PcxError("denied", `you have no directory ${JSON.stringify(name.slice(0, 100))}; yours are: ${yours}`);
  }
  if (write && !directory.write) throw new PcxError("denied", `the directory ${name} is granted for reading only`);
  return directory;
}
