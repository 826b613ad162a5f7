/** `pcx exec` as the tests run it: with a user's home and a project folder of their own. */
import { execFileSync } from "node:child_process";
import { chmodSync, mkdirSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { ROOT } from "./manual.ts";
import { has, needs } from "./needs.ts";
import { launch, PCX, type Running, type RunOptions } from "./pcx.ts";
import { scratchFolder } from "./scratch.ts";

export const PLAIN_USER = "64123";
export const SYSTEM_PATH = `${dirname(process.execPath)}:/usr/bin:/bin`;

export const USERS = ["root", "a plain user"] as const;
export type User = (typeof USERS)[number];

export interface Shell {
  /** Makes these folders the user's own. */
  own(...folders: string[]): void;
  launch(command: readonly string[], options: RunOptions): Running;
  /** The command that runs the built `pcx`. */
  readonly pcx: readonly string[];
}

export function needsExec(): void {
  needs("the namespaces of pcx exec");
}

/** Runs commands as that user. Only root can become another, so anyone else is the plain user already. */
export function shellOf(user: User): Shell {
  needs(user === "root" ? "root" : "user namespaces");
  needsExec();
  const start = (command: readonly string[], options: RunOptions): Running =>
    launch(command[0] as string, command.slice(1), { ...options, env: { PATH: SYSTEM_PATH, ...options.env } });
  if (user === "root" || !has("root")) return { own() {}, launch: start, pcx: [process.execPath, PCX] };

  // The checkout and Node may lie below a home that is closed to others.
  const open = scratchFolder();
  chmodSync(open, 0o755);
  const [checkout, node] = [join(open, "checkout"), join(open, "node")];
  for (const folder of [checkout, node]) mkdirSync(folder);
  const script = 'mount --rbind "$1" "$2" && mount --rbind "$3" "$4" && shift 4 && exec "$@"';
  const via = [
    ...["unshare", "--mount", "sh", "-c", script, "sh", ROOT, checkout, join(process.execPath, "../.."), node],
    ...["setpriv", "--reuid", PLAIN_USER, "--regid", PLAIN_USER, "--clear-groups"],
  ];
  const bin = join(node, basename(dirname(process.execPath)));
  return {
    own: (...folders) => void execFileSync("chown", ["-hR", `${PLAIN_USER}:${PLAIN_USER}`, ...folders]),
    launch: (command, options) =>
      start([...via, ...command], { ...options, env: { PATH: `${bin}:/usr/bin:/bin`, ...options.env } }),
    pcx: [join(bin, basename(process.execPath)), join(checkout, "dist/cli/main.js")],
  };
}

export function writeFiles(folder: string, files: Readonly<Record<string, string>>): void {
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
}
