import { closeSync, fstatSync, openSync, readlinkSync } from "node:fs";
import { call, O_PATH, words } from "../libc.ts";

export interface LandlockRule {
  /** Free of links. */
  readonly path: string;
  readonly access: keyof typeof RIGHTS;
}

export const SIGNALS_SCOPED_FROM_ABI = 6;
const UNIX_SOCKETS_JUDGED_FROM_ABI = 9;

const [CREATE_RULESET, ADD_RULE, RESTRICT_SELF] = [444, 445, 446];
const [ASK_VERSION, PATH_BENEATH] = [1, 1];
const [NET_PORT, CONNECT_TCP] = [2, 1 << 1];

const [EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE] = [1 << 0, 1 << 1, 1 << 2, 1 << 3, 1 << 14];
const [REMOVE_DIR, REMOVE_FILE, MAKE_DIR, MAKE_FILE, MAKE_LINK, MOVE] = [
  1 << 4,
  1 << 5,
  1 << 7,
  1 << 8,
  1 << 12,
  1 << 13,
];
const RESOLVE_UNIX = 1 << 16;
const FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE;
const RIGHTS = {
  read: READ_FILE | READ_DIR,
  execute: READ_FILE | EXECUTE,
  write:
    READ_FILE | READ_DIR | WRITE_FILE | TRUNCATE | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_FILE | MAKE_LINK | MOVE,
};

export function landlockAbi(): number {
  try {
    return call("syscall", CREATE_RULESET, 0, 0, ASK_VERSION);
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    throw new Error(`Landlock is not available (${code}); it needs Linux 5.13 or later, with landlock in lsm=`);
  }
}

/** Returns a ruleset's descriptor. Whatever no rule allows, it refuses, and TCP to any but `port`. */
export function createRuleset(rules: readonly LandlockRule[], port?: number): number {
  const abi = landlockAbi();
  const known = (1 << (abi >= 5 ? 16 : abi >= 3 ? 15 : 12 + abi)) - 1;
  const attributes = words(known, abi >= 4 ? 0b11 : 0, abi >= SIGNALS_SCOPED_FROM_ABI ? 0b11 : 0);
  const ruleset = call("syscall", CREATE_RULESET, attributes, attributes.byteLength, 0);
  for (const { path, access } of rules) {
    const opened = openSync(path, O_PATH);
    // The rule binds what was opened. This makes sure that it is what the agent checked.
    if (readlinkSync(`/proc/self/fd/${opened}`) !== path) throw new Error(`${path} became a link as it was opened`);
    const rights = RIGHTS[access] & known & (fstatSync(opened).isDirectory() ? known : FILE_RIGHTS);
    call("syscall", ADD_RULE, ruleset, PATH_BENEATH, words(rights, opened), 0);
    closeSync(opened);
  }
  if (port !== undefined && abi >= 4) call("syscall", ADD_RULE, ruleset, NET_PORT, words(CONNECT_TCP, port), 0);
  return ruleset;
}

/** From Linux 7.1. */
export function judgesUnixSockets(): boolean {
  try {
    return landlockAbi() >= UNIX_SOCKETS_JUDGED_FROM_ABI;
  } catch {
    return false;
  }
}

/** A ruleset that refuses only one thing: to connect by path to a Unix socket that was made outside it, bar these. */
export function createSocketRuleset(allowed: readonly string[]): number {
  // Every ruleset refuses moves between folders, unless a rule allows them.
  const attributes = words(RESOLVE_UNIX | MOVE, 0, 0);
  const ruleset = call("syscall", CREATE_RULESET, attributes, attributes.byteLength, 0);
  for (const [path, rights] of [["/", MOVE] as const, ...allowed.map((socket) => [socket, RESOLVE_UNIX] as const)]) {
    const opened = openSync(path, O_PATH);
    call("syscall", ADD_RULE, ruleset, PATH_BENEATH, words(rights, opened), 0);
    closeSync(opened);
  }
  return ruleset;
}

/** Binds the calling thread, and what it goes on to execute. */
export function enforceRuleset(ruleset: number): void {
  call("syscall", RESTRICT_SELF, ruleset, 0);
}
