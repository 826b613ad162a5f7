/** What `pcx exec` and the first process of its sandbox say to each other. None of it is secret. */
import type { Endpoint } from "../../proto/http.ts";

/** In the sandbox, this holds the program's home and the files that pcx makes for it. */
export const OWN_FOLDER = "/run/pcx-exec";
export const HOME = `${OWN_FOLDER}/home`;
/** The sandbox's /etc/gitconfig includes this, which is written once git has said what it needs. */
export const GIT_SETTINGS = "/dev/shm/.pcx-exec/gitconfig";
/** Of Unix sockets that the program listens on, where the socket guard must remember them. */
export const MAX_SOCKET_FILES = 1000;

export interface Mount {
  /** Free of links. */
  readonly path: string;
  readonly access: "read" | "write" | "hide";
  /** What is shown there, if not the machine's own `path`. */
  readonly source?: string;
  /** Of a hidden folder: it cannot be entered. Git would take the files of an empty one for deleted. */
  readonly isClosed?: boolean;
}

/** The program's view of the files. It sees nothing that is not here. */
export interface View {
  /** Each comes after those that hold it. */
  readonly mounts: readonly Mount[];
  readonly links: readonly (readonly [path: string, target: string])[];
  /** Entries in writable folders that cannot be renamed or removed, since a protected path leads through them. */
  readonly pinned: readonly string[];
  /** Unix sockets of the machine that were granted by name. */
  readonly sockets: readonly string[];
  /** Those of git, in the granted folders. */
  readonly workTrees: readonly string[];
  /** Root may pass the owners and modes of what it sees, since some of what was granted is another user's. */
  readonly overrideModes: boolean;
}

export interface Plan {
  readonly argv: readonly string[];
  readonly env: Readonly<Record<string, string>>;
  readonly cwd: string;
  readonly view: View;
  /** Read-only, by path. */
  readonly files: Readonly<Record<string, string>>;
  /** Where the sandbox listens on behalf of `pcx exec`. */
  readonly listeners: readonly Endpoint[];
  /** The pseudo-terminal's path, and one of the standard descriptors that is open on it. */
  readonly terminal?: { readonly path: string; readonly descriptor: number } | undefined;
}

export type Order =
  | { readonly type: "plan"; readonly plan: Plan }
  | { readonly type: "signal"; readonly signal: NodeJS.Signals; readonly to: "program" | "group" | "all" };

/** For the socket guard: seccomp's listener, and the files of the sockets that were granted, all as descriptors. */
export interface GuardOrder {
  readonly listener: number;
  readonly granted: readonly number[];
}

export type Report =
  /** Comes with the listening socket. */
  | { readonly type: "listener"; readonly index: number }
  | { readonly type: "failed"; readonly why: string }
  | { readonly type: "stopped" }
  | ({ readonly type: "ended" } & Exit);

export interface Exit {
  /** As a shell gives it: 128 and the signal's number, if one ended the program. */
  readonly code: number;
  readonly signal?: number | undefined;
  /** Hidden files that git is still told to pass over. */
  readonly stillMarked?: readonly string[];
}
