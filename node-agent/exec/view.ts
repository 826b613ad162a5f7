/** Works out which of the machine's files a program sees, and which of those it may change. */
import { lstatSync, readdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { PcxError } from "../../proto/failure.ts";
import { isWithin, overlaps, type Trace, trace } from "../paths.ts";
import { HOME, type Mount, OWN_FOLDER, type View } from "./plan.ts";
import { trustedByGit } from "./repositories.ts";
import { boundSockets, holdsNpmToken, isKeyFolder, otherNamesOf, type Survey, survey } from "./survey.ts";
import { installedPaths, systemPaths } from "./system.ts";

export const MAX_HIDDEN_PATHS = 2000;

const NEVER_GRANTED = ["/proc", "/sys", "/dev", OWN_FOLDER];
const KEYS_IN_HOME = [".ssh", ".aws", ".gnupg", ".netrc", ".git-credentials"];
const KEYS_IN_SYSTEM = ["/usr/local/etc", "/etc/ssl/private"];
const SYSTEM_NPMRC = "/usr/etc/npmrc";
/** A later `pcx` in the folder would trust these, and a later shell or login would run those in a home. */
const RESERVED = ["pcx.yaml", ".pcx"];
const RESERVED_IN_HOME = [
  ...[".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".zshenv", ".zprofile"],
  ...[".zshrc", ".zlogin", ".xprofile", ".xsessionrc", ".pam_environment", ".gitconfig", ".ssh", ".config", ".local"],
];

/** pcx's own files. */
export interface OwnPaths {
  /** No grant shows these. */
  readonly secrets: readonly string[];
  /** These are run outside the sandbox, so they are read-only unless they are granted by name. */
  readonly code: readonly string[];
  /** `PCX_TOKEN_FILE`. It is replaced as its token ages, and a mount would hide only the present file. */
  readonly tokenFile?: string | undefined;
}

export interface Grants {
  readonly cwd: string;
  readonly read: readonly string[];
  readonly write: readonly string[];
  /** The program's home, and the user's. */
  readonly home: string;
  readonly userHome: string;
  readonly searchPath: string;
  readonly program: string | undefined;
  ownPaths(found: Pick<Survey, "configs" | "dataFolders">): OwnPaths;
}

/** An entry that a mount protects only for as long as nobody outside replaces it. */
export interface Guarded {
  readonly path: string;
  /** pcx reads it, so that even its absence must last. */
  readonly isOwn: boolean;
  /** Git replaces it in everyday use, so only what it says counts. */
  readonly isGitConfig?: boolean;
}

/** Where several name one path, the first of these decides. */
const ACCESS_BY_REASON = {
  secret: "hide",
  write: "write",
  read: "read",
  key: "hide",
  code: "read",
  installed: "read",
} as const;
type Reason = keyof typeof ACCESS_BY_REASON;
/** By path, outermost first. */
type Mounts = Map<string, Mount["access"]>;

export interface PlannedView {
  readonly view: View;
  readonly guarded: readonly Guarded[];
  /** Searches the granted folders again, for each pcx.yaml and data folder that was not there before. */
  findNewOwnFiles(): string[];
}

export function planView(grants: Grants): PlannedView {
  const userHome = trace(grants.userHome).real;
  const write = [grants.cwd, ...grants.write].map(traceGrant);
  const read = grants.read.map(traceGrant);
  const granted = [...write, ...read];
  const roots = granted.map(({ real }) => real);
  const isWritable = (path: string): boolean => write.some(({ real }) => path !== real && isWithin(path, real));
  const isGranted = (path: string): boolean => roots.some((root) => isWithin(path, root));

  // A home's dot files are settings, history and keys, and too varied to tell apart.
  const inHome = (isGranted(userHome) ? dotFilesOf(userHome) : KEYS_IN_HOME).map((name) => join(userHome, name));
  const found = survey(roots, new Set(inHome));
  const own = grants.ownPaths(found);
  const secrets = own.secrets.map(trace);
  const keys = [...inHome, ...KEYS_IN_SYSTEM, ...[SYSTEM_NPMRC].filter(holdsNpmToken), ...found.keys].map(trace);
  const aliases = otherNamesOf(existing([...secrets, ...keys]), roots).map(trace);
  const code = own.code.map(trace);
  const hooks = found.repositories.flatMap(trustedByGit).map(trace);
  const workTrees = found.repositories.map((dotGit) => dirname(dotGit));

  /** A link that a program could have made, in this run's folders, and that leads out of them. */
  const isPlanted = ({ real, links }: Trace): boolean =>
    !write.some((grant) => grant.links.length === 0 && isWithin(real, grant.real)) &&
    links.some(([link]) => isWritable(link) && !inHome.some((hidden) => isWithin(link, hidden)));
  for (const grant of granted) checkGrant(grant, secrets, isPlanted(grant));
  if (isKeyFolder(basename(grants.cwd))) throw refusal(grants.cwd, "holds keys; run pcx exec in another folder");

  const programs = installedPaths(grants.searchPath, grants.program, userHome)
    .map(([path, ledBy]) => ({ ...trace(path), links: trace(ledBy).links }))
    .filter((path) => !isPlanted(path) && !secrets.some(({ real }) => isWithin(path.real, real)));
  const installed = [...systemPaths().map(trace), ...programs.filter(({ real }) => !isOffLimits(real))];
  const bound = boundSockets()
    .map(trace)
    .filter(
      ({ real, missing }) => !missing && isGranted(real) && lstatSync(real, { throwIfNoEntry: false })?.isSocket(),
    );
  const key = [...keys, ...aliases, ...found.channels.map(trace), ...bound];
  const mounts = mountsFor({ secret: secrets, write, read, key, code: [...code, ...hooks], installed });
  if ([...mounts.values()].filter((access) => access === "hide").length > MAX_HIDDEN_PATHS)
    throw refusal(
      grants.cwd,
      `has over ${MAX_HIDDEN_PATHS} keys and sockets to hide; run pcx exec in a smaller folder`,
    );

  const isProtected = ({ real }: Trace): boolean => !write.some((grant) => grant.real === real);
  const reserved = [
    ...write.flatMap(({ real }) => (lstatSync(real).isDirectory() ? RESERVED.map((name) => join(real, name)) : [])),
    ...RESERVED_IN_HOME.map((name) => join(userHome, name)),
  ].map(trace);
  const around = (path: string): Mount["access"] => accessAt(dirname(path), mounts);
  if (own.tokenFile && entriesOf(trace(own.tokenFile)).some((path) => around(path) !== "hide"))
    throw refusal(
      own.tokenFile,
      "is PCX_TOKEN_FILE, and lies in a folder where the program could read its next token; move it, or grant less",
    );
  const ownEntries = [...secrets, ...code, ...reserved].filter(isProtected).flatMap(entriesOf);
  const hiddenKeys = existing([...secrets, ...keys, ...aliases]).filter((path) => !roots.includes(path));
  const isExposed = (path: string): boolean => around(path) === "write";
  const ofGit = hooks.filter(isProtected).flatMap(entriesOf).filter(isExposed);
  const guarded: Guarded[] = [
    ...ofGit.map((path) => ({ path, isOwn: false, isGitConfig: basename(path) === "config" })),
    ...hiddenKeys.filter((path) => around(path) !== "hide").map((path) => ({ path, isOwn: false })),
    ...ownEntries.filter(isExposed).map((path) => ({ path, isOwn: true })),
  ];
  const links = [...new Map([...installed, ...granted].flatMap(({ links }) => links))].filter(
    ([at]) => !isOffLimits(at),
  );
  const places = [...mounts.keys(), ...links.map(([at]) => at)];
  // A search of the project would stumble on a closed `.pcx`, which nobody commits.
  const isClosed = (path: string): boolean =>
    basename(path) !== ".pcx" &&
    workTrees.some((workTree) => isWithin(path, workTree)) &&
    !places.some((place) => place !== path && isWithin(place, path));
  const pinned = [...secrets, ...keys, ...aliases, ...code, ...hooks, ...read].flatMap(({ steps }) => steps);
  return {
    view: {
      mounts: [
        ...Array.from(mounts, ([path, access]) => ({ path, access, isClosed: access === "hide" && isClosed(path) })),
        { path: HOME, access: "write", source: trace(grants.home).real },
      ],
      links,
      workTrees,
      pinned: [...new Set(pinned)].filter(isWritable),
      sockets: roots.filter((root) => lstatSync(root).isSocket()),
      overrideModes: roots.some((root) => lstatSync(root).uid !== 0),
    },
    guarded: [...new Map(guarded.map((entry) => [entry.path, entry])).values()],
    findNewOwnFiles() {
      const before = new Set([...found.configs, ...found.dataFolders]);
      const { configs, dataFolders } = survey(roots, new Set(inHome));
      return [...configs, ...dataFolders].filter((path) => !before.has(path) && isWritable(path));
    },
  };
}

/** Leaves out each mount that would change nothing. */
function mountsFor(wanted: Readonly<Record<Reason, readonly Trace[]>>): Mounts {
  const reasons = new Map<string, Reason>();
  for (const reason of Object.keys(ACCESS_BY_REASON) as Reason[])
    for (const path of existing(wanted[reason])) if (!reasons.has(path)) reasons.set(path, reason);
  const mounts: Mounts = new Map();
  for (const [path, reason] of [...reasons].sort(([one], [other]) => one.length - other.length)) {
    const [access, around] = [ACCESS_BY_REASON[reason], accessAt(path, mounts)];
    const isIdle = reason === "code" ? around !== "write" : reason === "installed" && around !== "hide";
    if (access !== around && !isIdle) mounts.set(path, access);
  }
  return mounts;
}

function accessAt(path: string, mounts: Mounts): Mount["access"] {
  return mounts.get(path) ?? (path === "/" ? "hide" : accessAt(dirname(path), mounts));
}

function entriesOf({ real, links, missing }: Trace): string[] {
  return [missing ?? real, ...links.map(([link]) => link)];
}

function existing(paths: readonly Trace[]): string[] {
  return paths.flatMap(({ real, missing }) => (missing ? [] : real));
}

function dotFilesOf(folder: string): string[] {
  return trace(folder).missing ? [] : readdirSync(folder).filter((name) => name.startsWith("."));
}

function isOffLimits(path: string): boolean {
  return NEVER_GRANTED.some((folder) => overlaps(path, folder));
}

function traceGrant(path: string): Trace {
  const traced = trace(path);
  if (traced.missing)
    throw new PcxError("not_found", `${path} cannot be granted, since it does not exist; make it first`);
  if (isOffLimits(traced.real))
    throw refusal(
      path,
      `overlaps one of ${NEVER_GRANTED.join(", ")}, which the sandbox has its own of; use another folder`,
    );
  return traced;
}

function checkGrant({ real, links }: Trace, secrets: readonly Trace[], isPlanted: boolean): void {
  const secret = secrets.find((each) => isWithin(real, each.real));
  if (secret)
    throw refusal(real, `is out of every program's reach, since ${secret.real} is pcx's own; use another path`);
  if (isPlanted)
    throw refusal(links[0]?.[0] as string, `is a link that a program could have made; if you mean ${real}, name that`);
}

function refusal(path: string, why: string): PcxError {
  return new PcxError("denied", `${path} ${why}`);
}
